"""Reading a language model's text, tokenizing and splitting it, and choosing its vocabulary."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rnnlab.checkpoint.format import Checkpoint, reporting_damage
from rnnlab.errors import UserError
from rnnlab.system.user_code import InMemory
from rnnlab.text.corpus import Corpus, tokenized
from rnnlab.text.cutoffs import sort_by_frequency
from rnnlab.text.formats.readers import RAW, Record, read_records
from rnnlab.text.held_out import MAX_HELD_OUT
from rnnlab.text.prompts import extend_labels
from rnnlab.text.spool import Spool
from rnnlab.text.tokenizer_choice import choose_tokenizer
from rnnlab.text.tokenizers import Tokenizer, tokenizer_class
from rnnlab.text.vocabulary import MARKERS, UNKNOWN, Vocabulary
from rnnlab.training.config import Config
from rnnlab.training.fitted_defaults import TextSize
from rnnlab.training.settings import DataSettings

log = logging.getLogger(__name__)

# A training text is refused if over this fraction of its words are not in the vocabulary.
MAX_UNKNOWN_FRACTION = 0.9
RESUME_NEEDS_SAME_TEXT = (
    "--resume needs the text to read as it did; to go on with any other, use --init-from."
)
MAY_BE_LEARNT = (
    "%s was trained with another held-out split. If it has seen any of this text, the held-out "
    "text may already have been learnt, and its loss will be too low. --valid takes unseen text."
)


@dataclass(frozen=True)
class Text:
    """The tokenized training, held-out and test texts, before their words become ids."""

    tokenizer: Tokenizer
    train: Corpus
    held_out: Corpus | None
    # The vocabulary, if a checkpoint, --vocabulary or the tokenizer fixes it.
    words: Vocabulary | None
    test: Corpus | None
    # Documents are held out by content hash. No earlier run trained on one with a hash below this.
    unseen_below: float = 1.0

    @property
    def size(self) -> TextSize:
        """The training text's size, from which the default epochs and batch size are computed.

        Its `words` counts the words that occur at least three times, or all words if over 90% do.
        A fixed vocabulary gives its own size instead.
        """
        counts = self.train.counts.values()
        frequent = sum(count >= 3 for count in counts)
        words = len(MARKERS) + (len(counts) if frequent > 0.9 * len(counts) else frequent)
        tokens, sentences = sum(counts) + len(self.train), len(self.train)
        words = len(self.words) if self.words else words
        return TextSize(tokens, sentences, bool(self.held_out), words, bool(self.words))


def read_and_tokenize(config: Config) -> Text:
    """Read and tokenize the data, and split it into training and held-out text."""
    settings, words = config.data, None
    if config.checkpoint:
        return read_with_saved_tokenizer(config, config.checkpoint)
    # Read --vocabulary first, so that a bad file fails before the text is tokenized.
    if settings.vocabulary:
        words = Vocabulary.read_list(settings.vocabulary, settings.encoding)
    with open_spool(settings.data, settings) as spool:
        tokenizer = settings.make_tokenizer(settings.tokenizer or choose_tokenizer(spool.sample))
        tokenizer = tokenizer.fit_to_sample(spool.sample)
        train, held_out = tokenize_and_split(spool, settings, tokenizer)
    if words and tokenizer.lowercase:
        lowered = (tokenizer.lower(word) if word in words else word for word in words.words)
        words = Vocabulary(dict.fromkeys(lowered))
    tokenizer = tokenizer.fit_to_counts(train.counts, settings.vocabulary_size)
    if pieces := tokenizer.pieces:
        train, held_out = (
            train.split_into_subwords(pieces),
            held_out.split_into_subwords(pieces) if held_out else None,
        )
    words = tokenizer.fixed_vocabulary() or words
    return Text(tokenizer, train, held_out, words, read_test(settings, tokenizer, train.labels))


def read_with_saved_tokenizer(config: Config, checkpoint: Checkpoint) -> Text:
    """Read the text for --resume or --init-from, with the checkpoint's tokenizer and vocabulary."""
    settings, path, tokenizer = config.data, config.checkpoint_path, config.saved_tokenizer()
    words = checkpoint.vocabulary(path)
    tokenizer.check_library(path)
    try:
        with open_spool(settings.data, settings) as spool:
            labels = saved_labels(config, checkpoint, spool)
            train, held_out = tokenize_and_split(spool, settings, tokenizer, labels)
    except UserError as error:
        if not config.resumed:
            raise
        raise UserError(f"{error} {RESUME_NEEDS_SAME_TEXT}") from None

    # Documents with a low hash are held out. Other tokenizer options would give other hashes.
    with reporting_damage(path):
        provenance = (checkpoint.training or {}).get("provenance", {})
        has_same_hashes = tokenizer == checkpoint.tokenizer(path)
        unseen_below = float(provenance.get("unseen_below", 0)) if has_same_hashes else 0.0
    is_new_split = not (config.resumed or settings.valid)
    if is_new_split and held_out and held_out.hash_range[1] >= unseen_below:
        log.warning(MAY_BE_LEARNT, path)
    test = read_test(settings, tokenizer, train.labels)
    return Text(tokenizer, train, held_out, words, test, unseen_below)


def saved_labels(config: Config, checkpoint: Checkpoint, spool: Spool) -> Sequence[str] | None:
    """Return the class labels that a checkpoint takes as prompts, or None if it takes no prompts.

    They are empty if its prompts were free text. Fine-tuning adds the new data's labels.
    """
    text = checkpoint.text or {}
    if not text.get("has_prompts"):
        return None
    with reporting_damage(config.checkpoint_path):
        labels = tuple(text["labels"])
    return extend_labels(labels, spool.prompt_counts) if labels and not config.resumed else labels


def read_test(settings: DataSettings, tokenizer: Tokenizer, labels: Sequence[str]) -> Corpus | None:
    """Return the text of --test, or None. As in score.py, no sentence is filtered out.

    It is read before training, so that a bad file is found before any time is spent.
    """
    if not settings.test:
        return None
    with open_spool([settings.test], settings) as spool:
        return tokenized(spool, tokenizer.keeping_all(), settings.test, labels)


def choose_vocabulary(text: Text, config: Config) -> Vocabulary:
    """Return the most common words of the training text, unless the vocabulary is already fixed.

    Fine-tuning extends the checkpoint's vocabulary with the new text's words.
    """
    train, size = text.train, config.data.vocabulary_size
    vocabulary = text.words or train.vocabulary(size)
    if config.resumed:
        return vocabulary
    vocabulary = vocabulary.including(train.reserved_tokens)
    if config.checkpoint:
        vocabulary = extend_vocabulary(
            vocabulary, train, size, is_total="vocabulary_size" in config.explicit
        )
    else:
        vocabulary = Vocabulary(vocabulary.words, len(train.oov_counts(vocabulary)))
        if config.model.softmax == "adaptive":
            vocabulary = sort_by_frequency(vocabulary, train.encode(vocabulary).ids)
    if (share := unknown_share(train, vocabulary)) > MAX_UNKNOWN_FRACTION:
        raise UserError(
            f"{share:.0%} of the words are unknown, so there is little to learn. "
            "Give a larger --vocabulary-size, another --vocabulary, or another --tokenizer."
        )
    return vocabulary


def extend_vocabulary(old: Vocabulary, train: Corpus, size: int, *, is_total: bool) -> Vocabulary:
    """Return the old vocabulary, plus those of the text's `size` most common words that it lacks.

    If `is_total`, the result has at most `size` words in all.
    """
    oov_counts, most_common = train.oov_counts(old), train.vocabulary(size).words[::-1]
    new = [word for word in most_common if word in oov_counts and word not in MARKERS]
    new = new[: max(0, size - len(old))] if is_total else new
    if not new:
        return old
    log.info("%s new words join the model's %s.", f"{len(new):,}", f"{len(old):,}")
    return Vocabulary([*old.words, *new], len(oov_counts) - len(new))


def unknown_share(corpus: Corpus, vocabulary: Vocabulary) -> float:
    """Return the fraction of the text's words that are not in the vocabulary.

    Punctuation is not counted, and neither is an <unk> that the text itself contains.
    """
    counts = corpus.counts.items()
    words = {w: n for w, n in counts if w != UNKNOWN and any(map(str.isalnum, w))}
    return sum(n for w, n in words.items() if w not in vocabulary) / max(1, sum(words.values()))


def open_spool(paths: Sequence[str], settings: DataSettings) -> Spool:
    """Return a temporary copy of the records in these files or strings, to read more than once."""
    is_raw = bool(settings.tokenizer and tokenizer_class(settings.tokenizer).reads_bytes)
    if isinstance(name := paths[0], InMemory):
        return Spool(records_from_python(name, settings, is_raw), is_cached=False)
    records = read_records(
        paths,
        format=RAW if is_raw and settings.prompt_column is None else settings.format,
        column=settings.column,
        encoding=settings.encoding,
        long_lines=settings.stream,
        prompt_column=settings.prompt_column,
    )
    return Spool(records)


def records_from_python(
    name: InMemory, settings: DataSettings, is_raw: bool
) -> Iterator[tuple[str, Record]]:
    """Yield a record for each string, or each (prompt, text) pair, that `utils.train` was given."""
    for number, item in enumerate(name.value, 1):
        if isinstance(item, str) != (settings.prompt_column is None):
            raise UserError(f"{name}: give either (prompt, text) pairs or plain texts throughout.")
        if isinstance(item, str):
            yield name, Record(number, item.removesuffix("\n") + "\n" if is_raw else item)
        else:
            yield name, Record(number, item[1], prompt=item[0].strip())


def tokenize_and_split(
    spool: Spool, settings: DataSettings, tokenizer: Tokenizer, labels: Sequence[str] | None = None
) -> tuple[Corpus, Corpus | None]:
    """Tokenize the records. Return the training text, and --valid or else a held-out part.

    `labels` lists the possible prompts, as for `tokenized`. By default they are detected.
    """
    corpus = tokenized(spool, tokenizer, ", ".join(settings.data), labels)
    if not settings.valid:
        return corpus.split(
            settings.held_out,
            MAX_HELD_OUT,
            by_hash=settings.split_by_hash,
            copies_together=settings.copies_together,
        )
    with open_spool([settings.valid], settings) as valid:
        return corpus, tokenized(valid, tokenizer, settings.valid, corpus.labels)
