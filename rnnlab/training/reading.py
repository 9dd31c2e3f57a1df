"""A language model's text: read, tokenized, split, and given its vocabulary."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from rnnlab.checkpoint.format import unpacking
from rnnlab.errors import UserError
from rnnlab.system.user_code import InMemory
from rnnlab.text.choice import choose_tokenizer
from rnnlab.text.corpus import Corpus, tokenized
from rnnlab.text.cutoffs import in_order_of_count
from rnnlab.text.formats.readers import RAW, Record, read_records
from rnnlab.text.held_out import MOST_HELD_OUT
from rnnlab.text.spool import Spool
from rnnlab.text.tokenizers import Tokenizer, tokenizer_class
from rnnlab.text.vocabulary import MARKERS, UNKNOWN, Vocabulary
from rnnlab.training.plan import Plan
from rnnlab.training.resolving import TextSize
from rnnlab.training.settings import DataSettings, Settings

log = logging.getLogger(__name__)

MOST_UNKNOWN = 0.9  # of the words
RESUME_NEEDS_SAME_TEXT = (
    "--resume needs the text to read as it did; to go on with any other, use --init-from."
)
MAY_BE_LEARNT = (
    "%s was trained with another held-out split. If it has seen any of this text, the held-out "
    "text may already have been learnt, and its loss will be too low. --valid takes unseen text."
)


@dataclass(frozen=True)
class Text:
    tokenizer: Tokenizer
    train: Corpus
    held_out: Corpus | None
    words: Vocabulary | None  # where a checkpoint, --vocabulary or the tokenizer has settled them
    test: Corpus | None
    unseen_below: float = 1.0  # no document with a lower hash was learnt before this run

    @property
    def size(self) -> TextSize:
        """A word is worth learning if it comes three times, or if nearly all the words do."""
        counts = self.train.counts.values()
        common = sum(count >= 3 for count in counts)
        words = len(MARKERS) + (len(counts) if common > 0.9 * len(counts) else common)
        tokens, sentences = sum(counts) + len(self.train), len(self.train)
        words = len(self.words) if self.words else words
        return TextSize(tokens, sentences, bool(self.held_out), words, bool(self.words))


def read_and_tokenize(plan: Plan) -> Text:
    settings, tokenizer, words = plan.draft.data, plan.saved_tokenizer, None
    if plan.checkpoint and tokenizer:
        words = plan.checkpoint.vocabulary(plan.source)
        tokenizer.check_library(plan.source)
        try:
            train, held_out = read_data(settings, tokenizer)
        except UserError as error:
            if not plan.resumes:
                raise
            raise UserError(f"{error} {RESUME_NEEDS_SAME_TEXT}") from None
        unseen_below = lowest_hash_learnt(plan)
        is_new_split = not (plan.resumes or settings.valid)
        if is_new_split and held_out and held_out.hash_range[1] >= unseen_below:
            log.warning(MAY_BE_LEARNT, plan.source)
        return Text(tokenizer, train, held_out, words, read_test(settings, tokenizer), unseen_below)
    if settings.vocabulary:  # first, as the text may take minutes
        words = Vocabulary.read_list(settings.vocabulary, settings.encoding)
    with spooled(settings.data, settings) as spool:
        tokenizer = settings.make_tokenizer(settings.tokenizer or choose_tokenizer(spool.sample))
        tokenizer = tokenizer.fit_to_sample(spool.sample)
        train, held_out = training_and_validation(spool, settings, tokenizer)
    if words and tokenizer.lowercase:
        lowered = (tokenizer.lower(word) if word in words else word for word in words.words)
        words = Vocabulary(dict.fromkeys(lowered))
    tokenizer = tokenizer.fit_to_counts(train.counts, settings.vocabulary_size)
    if pieces := tokenizer.pieces:
        train, held_out = train.in_pieces(pieces), held_out.in_pieces(pieces) if held_out else None
    words = tokenizer.fixed_vocabulary() or words
    return Text(tokenizer, train, held_out, words, read_test(settings, tokenizer))


def lowest_hash_learnt(plan: Plan) -> float:
    """Among all the documents that the checkpoint's model was trained on, or 0 if that is unknown.

    Under other tokenizing rules, a document may have had another hash.
    """
    assert plan.checkpoint
    if plan.saved_tokenizer != plan.checkpoint.tokenizer(plan.source):
        return 0.0
    with unpacking(plan.source):
        return float((plan.checkpoint.training or {}).get("provenance", {}).get("unseen_below", 0))


def read_test(settings: DataSettings, tokenizer: Tokenizer) -> Corpus | None:
    """Every sentence, as score.py reads it. This comes first, so that a bad file costs no run."""
    if not settings.test:
        return None
    with spooled([settings.test], settings) as spool:
        return tokenized(spool, tokenizer.keeping_all(), settings.test)


def choose_vocabulary(text: Text, settings: Settings, plan: Plan) -> Vocabulary:
    """The commonest words of the training part, unless they are settled already."""
    train, size = text.train, settings.data.vocabulary_size
    vocabulary = text.words or train.vocabulary(size)
    if plan.resumes:
        return vocabulary
    if plan.checkpoint:
        vocabulary = extended(vocabulary, train, size, is_total="vocabulary_size" in plan.given)
    else:
        vocabulary = Vocabulary(vocabulary.words, len(train.lacking(vocabulary)))
        if settings.model.softmax == "adaptive":
            vocabulary = in_order_of_count(vocabulary, train.encode(vocabulary).ids)
    if (share := unknown_share(train, vocabulary)) > MOST_UNKNOWN:
        raise UserError(
            f"{share:.0%} of the words are unknown, so there is little to learn. "
            "Give a larger --vocabulary-size, another --vocabulary, or another --tokenizer."
        )
    return vocabulary


def extended(old: Vocabulary, train: Corpus, size: int, *, is_total: bool) -> Vocabulary:
    """With those of the text's `size` commonest words that it lacks, or up to that total."""
    lacking, commonest = train.lacking(old), train.vocabulary(size).words[::-1]
    new = [word for word in commonest if word in lacking and word not in MARKERS]
    new = new[: size - len(old)] if is_total else new
    if not new:
        return old
    log.info("%s new words join the model's %s.", f"{len(new):,}", f"{len(old):,}")
    return Vocabulary([*old.words, *new], len(lacking) - len(new))


def unknown_share(corpus: Corpus, vocabulary: Vocabulary) -> float:
    """Among the words: punctuation is known in any language, and <unk> is meant."""
    counts = corpus.counts.items()
    words = {w: n for w, n in counts if w != UNKNOWN and any(map(str.isalnum, w))}
    return sum(n for w, n in words.items() if w not in vocabulary) / max(1, sum(words.values()))


def spooled(paths: Sequence[str], settings: DataSettings) -> Spool:
    is_raw = bool(settings.tokenizer and tokenizer_class(settings.tokenizer).reads_bytes)
    if isinstance(name := paths[0], InMemory):
        texts = (text.removesuffix("\n") + "\n" if is_raw else text for text in name.value)
        numbered = enumerate(texts, 1)
        return Spool(((name, Record(n, text)) for n, text in numbered), is_cached=False)
    records = read_records(
        paths,
        format=RAW if is_raw else settings.format,
        column=settings.column,
        encoding=settings.encoding,
        long_lines=settings.stream,
    )
    return Spool(records)


def read_data(settings: DataSettings, tokenizer: Tokenizer) -> tuple[Corpus, Corpus | None]:
    with spooled(settings.data, settings) as spool:
        return training_and_validation(spool, settings, tokenizer)


def training_and_validation(
    spool: Spool, settings: DataSettings, tokenizer: Tokenizer
) -> tuple[Corpus, Corpus | None]:
    corpus = tokenized(spool, tokenizer, ", ".join(settings.data))
    if not settings.valid:
        return corpus.split(
            settings.held_out,
            MOST_HELD_OUT,
            by_hash=settings.split_by_hash,
            copies_together=settings.copies_together,
        )
    with spooled([settings.valid], settings) as valid:
        return corpus, tokenized(valid, tokenizer, settings.valid)
