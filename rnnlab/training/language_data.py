"""A language model's text: read, split, and given its vocabulary."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from rnnlab.text import subwords
from rnnlab.text.corpus import Corpus, read_corpus
from rnnlab.text.readers import BY_NAME_BUT_SUBTITLES, format_of
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.text.vocabulary import MARKERS, Vocabulary
from rnnlab.training.settings import Settings

log = logging.getLogger(__name__)

MOST_HELD_OUT = 2_000  # sentences


def read_data(settings: Settings, tokenizer: Tokenizer) -> tuple[Corpus, Corpus | None]:
    def read(paths: Sequence[str]) -> Corpus:
        return read_corpus(
            paths,
            tokenizer,
            format=settings.format,
            column=settings.column,
            encoding=settings.encoding,
        )

    corpus = read(settings.data)
    if settings.valid:
        return corpus, read([settings.valid])
    return corpus.split(settings.held_out, MOST_HELD_OUT)


def new_data(settings: Settings) -> tuple[Corpus, Corpus | None, Tokenizer, Vocabulary]:
    """For a new model, whose words or pieces come from the training part alone."""
    tokenizer = settings.make_tokenizer()
    listed = listed_vocabulary(settings, tokenizer)  # first, as the text may take minutes
    train, valid = read_data(settings, tokenizer)
    if tokenizer.name == "bpe":
        pieces = subwords.fit(train.counts, settings.vocabulary_size)
        tokenizer = replace(tokenizer, pieces=pieces)
        train, valid = train.in_pieces(pieces), valid.in_pieces(pieces) if valid else None
        vocabulary = Vocabulary([*MARKERS, *subwords.all_pieces(pieces)])
    else:
        vocabulary = listed or train.vocabulary(settings.vocabulary_size)
    vocabulary.unknown_words = train.unknown_words(vocabulary)
    return train, valid, tokenizer, vocabulary


def listed_vocabulary(settings: Settings, tokenizer: Tokenizer) -> Vocabulary | None:
    """The words of `--vocabulary`."""
    if not settings.vocabulary:
        return None
    vocabulary = Vocabulary.read_list(settings.vocabulary, settings.encoding)
    capitals = [word for word in vocabulary.words if word in vocabulary and word != word.lower()]
    if capitals and tokenizer.lowercase:
        log.warning(
            "%s has words with capitals, such as %r, which lower-cased text never uses (%d such "
            "words). Lower-case them, or give --keep-case.",
            *(settings.vocabulary, capitals[0], len(capitals)),
        )
    return vocabulary


def as_version_1_read(settings: Settings) -> Settings:
    """For resuming a run from before `--format`, which must find the text that it began with."""
    if not settings.format and "srt" in map(format_of, settings.data_paths):
        return replace(settings, format=BY_NAME_BUT_SUBTITLES)
    return settings
