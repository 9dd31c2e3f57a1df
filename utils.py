"""The tutorial's functions, the table of models, and `load` and `save` for text."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from gru_theano import GRUTheano as GRUTheano
from lstm_theano import LSTM_Theano as LSTM_Theano
from rnnlab.decoding.sampling import Rules, Sampler, sample
from rnnlab.decoding.text_model import TextModel
from rnnlab.graph.gradient_check import gradient_errors
from rnnlab.graph.language_model import Ids, LanguageModel
from rnnlab.store import language as files
from rnnlab.store.cells import MODELS as MODELS
from rnnlab.store.cells import CellChoice
from rnnlab.text.batches import group_by_length
from rnnlab.text.corpus import read_corpus
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.text.vocabulary import END, MASK, START, UNKNOWN, Vocabulary

SENTENCE_START_TOKEN, SENTENCE_END_TOKEN, UNKNOWN_TOKEN = START, END, UNKNOWN


def load(
    path: str | Path | None = None,
    vocabulary: str | Path | None = None,
    *,
    encoding: str = "utf-8",
    cell: CellChoice | None = None,
) -> TextModel:
    """A saved model that can generate, score and list next words: by default, generate.py's.

    `vocabulary` names a file with a word a line, for a model file that holds only weights.
    `cell` is needed for a cell of your own: its class, or "FILE.py:CLASS".
    """
    path = files.default_model() if path is None else path
    checkpoint = files.read_checkpoint(path)
    network = files.restore_network(checkpoint, path, cell, caches=False)
    words = None if vocabulary is None else Vocabulary.read(vocabulary, encoding)
    return files.restore_text_model(checkpoint, path, network, words)


def save(model: TextModel, path: str | Path) -> None:
    """Save a model to hand on: its weights and words, without what only training needs."""
    files.save_network(model.network, path, files.describe_text(model), caches=False)


def load_data(
    filename: str | Path = "data/reddit-comments-2015-08.csv",
    vocabulary_size: int = 2000,
    min_sent_characters: int = 0,
) -> tuple[np.ndarray, np.ndarray, dict[str, int], list[str]]:
    """(X, y, word_to_index, index_to_word), prepared as in the blog. X[n] is a list of ids."""
    corpus = read_corpus([filename], Tokenizer(clean=False, min_characters=min_sent_characters))
    vocabulary = corpus.vocabulary(vocabulary_size)
    X, y = np.empty(len(corpus), object), np.empty(len(corpus), object)
    for n, sentence in enumerate(corpus.encode(vocabulary)):
        X[n], y[n] = sentence[:-1].tolist(), sentence[1:].tolist()
    return X, y, {word: n for n, word in enumerate(vocabulary.words)}, vocabulary.words


def train_with_sgd(
    model: LanguageModel,
    X: Sequence[Ids],
    y: Sequence[Ids],
    learning_rate: float = 0.001,
    nepoch: int = 20,
    decay: float = 0.9,
    callback_every: int = 10000,
    callback: Callable[[LanguageModel, int], object] | None = None,
    *,
    batch_size: int = 1,
) -> LanguageModel:
    """RMSprop on shuffled sentences. `np.random.seed` makes it repeatable.

    `callback(model, sentences_seen)` is called at each multiple of `callback_every` sentences.
    """
    if len(X) != len(y) or batch_size < 1:
        raise ValueError("X and y must be equally long, and batch_size at least 1")
    rng, lengths, seen = _fresh_rng(), np.array([len(x) for x in X]), 0
    for _ in range(nepoch):
        for group in group_by_length(lengths, batch_size, rng):
            model.train_batch([X[n] for n in group], [y[n] for n in group], learning_rate, decay)
            seen += len(group)
            if callback and callback_every and seen % callback_every < len(group):
                callback(model, seen)
    return model


def save_model_parameters_theano(model: LanguageModel, outfile: str | Path) -> None:
    """Save the weights and caches under exactly this name. The file has no vocabulary."""
    files.save_network(model, outfile, None, caches=True)


def load_model_parameters_theano(
    path: str | Path, modelClass: type[LanguageModel] | None = None
) -> LanguageModel:
    """The model in any checkpoint of ours, or in one of the tutorial's own .npz files."""
    return files.restore_network(files.read_checkpoint(path), path, modelClass)


def generate_sentence(
    model: LanguageModel,
    index_to_word: Sequence[str],
    word_to_index: Mapping[str, int],
    min_length: int = 5,
) -> list[int] | None:
    """One draw, with both markers. None if that is under `min_length` ids or runs past 100."""
    (ids,) = _draw_sentences(model, 1, word_to_index, min_words=0)
    return ids if len(ids) >= min_length and ids[-1] == word_to_index[END] else None


def generate_sentences(
    model: LanguageModel, n: int, index_to_word: Sequence[str], word_to_index: Mapping[str, int]
) -> None:
    """Print n sentences of at least three words. One that runs past 100 is cut there."""
    end = word_to_index[END]
    for ids in _draw_sentences(model, n, word_to_index, min_words=3):
        print_sentence(ids if ids[-1] == end else [*ids, end], index_to_word)


def print_sentence(ids: Ids, index_to_word: Sequence[str]) -> None:
    print(" ".join(index_to_word[index] for index in ids), flush=True)


def gradient_check_theano(
    model: LanguageModel, x: Ids, y: Ids, h: float = 0.001, error_threshold: float = 0.01
) -> bool:
    """Compare `bptt` with finite differences, entry by entry. Print and return the verdict."""
    for name, errors in gradient_errors(model, x, y, h):
        if not errors.max() <= error_threshold:
            worst = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
            print(
                f"Gradient check failed for {name}{list(worst)}: relative error {errors.max():.3g}"
            )
            return False
        print(f"Gradient check passed for {name} ({errors.size} entries).")
    return True


def _draw_sentences(
    model: LanguageModel, n: int, word_to_index: Mapping[str, int], min_words: int
) -> list[list[int]]:
    start = word_to_index[START]
    never = [word_to_index[word] for word in (START, MASK) if word in word_to_index]
    never += range(len(word_to_index), model.word_dim)  # a small corpus may have fewer words than N
    rules = Rules(word_to_index[END], never, min_words, max_length=99)
    return [[start, *ids] for ids in sample(model, [start], n, rules, Sampler(), _fresh_rng())]


def _fresh_rng() -> np.random.Generator:
    """Seeded from NumPy's global generator, which the tutorial's programs seed."""
    return np.random.default_rng(np.random.randint(2**31))
