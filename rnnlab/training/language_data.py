"""A language model's text: read, split, and given its vocabulary."""

from collections.abc import Sequence
from dataclasses import replace

from rnnlab.system.user_code import InMemory
from rnnlab.text import subwords
from rnnlab.text.choice import choose_tokenizer
from rnnlab.text.corpus import Corpus, tokenized
from rnnlab.text.formats.readers import Record, read_records
from rnnlab.text.held_out import MOST_HELD_OUT
from rnnlab.text.joining import learn_spacing
from rnnlab.text.spool import Spool
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.text.vocabulary import MARKERS, Vocabulary
from rnnlab.training.settings import DataSettings


def spooled(paths: Sequence[str], settings: DataSettings) -> Spool:
    if isinstance(name := paths[0], InMemory):
        numbered = enumerate(name.value, 1)
        return Spool(((name, Record(n, text)) for n, text in numbered), is_cached=False)
    records = read_records(
        paths,
        format=settings.format,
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
        return corpus.split(settings.held_out, MOST_HELD_OUT, settings.copies_together)
    with spooled([settings.valid], settings) as valid:
        return corpus, tokenized(valid, tokenizer, settings.valid)


def new_data(settings: DataSettings) -> tuple[Corpus, Corpus | None, Tokenizer, Vocabulary]:
    """For a new model, whose words or pieces come from the training part alone."""
    listed = None
    if settings.vocabulary:  # first, as the text may take minutes
        listed = Vocabulary.read_list(settings.vocabulary, settings.encoding)
    with spooled(settings.data, settings) as spool:
        tokenizer = settings.make_tokenizer(settings.tokenizer or choose_tokenizer(spool.sample))
        if tokenizer.name == "nltk" and tokenizer.any_script:
            spacing = learn_spacing(list(map(tokenizer.unmarked, spool.sample)))
            tokenizer = replace(tokenizer, spacing=spacing)
        train, valid = training_and_validation(spool, settings, tokenizer)
    if listed and tokenizer.lowercase:
        listed = Vocabulary(dict.fromkeys(w.lower() if w in listed else w for w in listed.words))
    if tokenizer.name == "bpe":
        pieces = subwords.fit(train.counts, settings.vocabulary_size)
        tokenizer = replace(tokenizer, pieces=pieces)
        train, valid = train.in_pieces(pieces), valid.in_pieces(pieces) if valid else None
        vocabulary = Vocabulary([*MARKERS, *subwords.all_pieces(pieces)])
    else:
        vocabulary = listed or train.vocabulary(settings.vocabulary_size)
    vocabulary.unknown_words = len(train.lacking(vocabulary))
    return train, valid, tokenizer, vocabulary
