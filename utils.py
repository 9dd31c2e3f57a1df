"""The Python API: `train`, `load` and `save`, and the WildML tutorial's utility functions."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import numpy as np

from gru_theano import GRUTheano as GRUTheano
from lstm_theano import LSTM_Theano as LSTM_Theano
from model_table import MODELS as MODELS
from rnnlab import checks
from rnnlab.checkpoint import language_model as files
from rnnlab.errors import UserError
from rnnlab.graph.table import CellChoice
from rnnlab.inference.constraints import DecodingConstraints
from rnnlab.inference.sampler import Sampler
from rnnlab.inference.sampling import sample
from rnnlab.inference.text_model import TextModel
from rnnlab.system.terminal import escape_controls
from rnnlab.text.batches import Ids, group_by_length
from rnnlab.text.corpus import read_corpus
from rnnlab.text.formats.readers import BY_NAME
from rnnlab.text.tokenizers import BLOG_RULES, NltkTokenizer
from rnnlab.text.vocabulary import END, MASK, START, UNKNOWN
from rnnlab.training.gradient_check import gradient_errors
from rnnlab.training.python_api import train_from_python
from rnnlab.training.python_arguments import Texts, parse_keywords
from rnnlab.training.runtime import Runtime

SENTENCE_START_TOKEN, SENTENCE_END_TOKEN, UNKNOWN_TOKEN = START, END, UNKNOWN


def load(
    path: str | Path | None = None,
    vocabulary: str | Path | None = None,
    *,
    encoding: str = "utf-8",
    cell: CellChoice | None = None,
) -> TextModel:
    """Load a model that can generate and score text. The default is the one generate.py uses.

    `vocabulary` names a file with one word per line, for a model file that holds only weights.
    `cell` is needed for a cell of your own: its class, or "FILE.py:CLASS".
    """
    path = files.default_model() if path is None else path
    return files.load(MODELS, path, vocabulary, encoding, cell)


def train(
    texts: Texts | None = None,
    *,
    on_report: Callable[[dict[str, Any]], object] | None = None,
    **flags: Any,
) -> TextModel:
    """Train on a list of strings, paths or (prompt, text) pairs, with train.py's flags as keywords.

    `cell` and `optimizer` may be Python objects. Nothing is written unless `output` is given.
    Returns the best model on held-out text. Ctrl-C raises KeyboardInterrupt, whose `model`
    is the model so far, or None if training had not begun.
    `on_report` is called with each report's metrics, and ends the run by returning True.
    """
    if on_report is not None and not callable(on_report):
        raise checks.refusal("on_report", "a function", on_report)
    args = parse_keywords(MODELS, texts, flags)
    runtime = Runtime(args, from_python=True, on_report=on_report)
    return train_from_python(_import_train_script(), runtime)


def _import_train_script() -> ModuleType:
    """Import this project's train.py, even if the calling script is also named train.py."""
    folder = Path(__file__).parent
    sys.path.insert(0, str(folder))
    try:
        import train as script
    finally:
        sys.path.remove(str(folder))
    if not hasattr(script, "Runtime"):
        raise UserError(f"{script.__file__} hides the train.py in {folder}. Rename your module.")
    return script


def save(model: TextModel, path: str | Path) -> None:
    """Save a model for sharing: its weights and vocabulary, without the optimizer's state."""
    checks.instance("model", model, TextModel, "one from `load`")
    files.save_network(MODELS, model.network, path, model.text_json(), state=False)


def load_data(
    filename: str | Path = "data/reddit-comments-2015-08.csv",
    vocabulary_size: int = 2000,
    min_sent_characters: int = 0,
) -> tuple[np.ndarray, np.ndarray, dict[str, int], list[str]]:
    """Read and tokenize a text file, and return (X, y, word_to_index, index_to_word).

    As in the WildML tutorial, X[n] lists sentence n's word ids, and y[n] the ids that follow them.
    """
    size = checks.non_negative_int.check("vocabulary_size", vocabulary_size)
    shortest = checks.non_negative_int.check("min_sent_characters", min_sent_characters)
    tokenizer = NltkTokenizer(clean=False, rules=BLOG_RULES, min_characters=shortest)
    corpus = read_corpus([checks.file_name(filename)], tokenizer, format=BY_NAME)
    vocabulary = corpus.vocabulary(size)
    X, y = np.empty(len(corpus), object), np.empty(len(corpus), object)
    for n, sentence in enumerate(corpus.encode(vocabulary)):
        X[n], y[n] = sentence[:-1].tolist(), sentence[1:].tolist()
    return X, y, {word: n for n, word in enumerate(vocabulary.words)}, vocabulary.words


def train_with_sgd(
    model: LSTM_Theano,
    X: Sequence[Ids],
    y: Sequence[Ids],
    learning_rate: float = 0.001,
    nepoch: int = 20,
    decay: float = 0.9,
    callback_every: int = 10000,
    callback: Callable[[LSTM_Theano, int], object] | None = None,
    *,
    batch_size: int = 1,
) -> LSTM_Theano:
    """Train the model on shuffled sentences, and return it. `np.random.seed` makes this repeatable.

    `callback(model, sentences_seen)` is called at each multiple of `callback_every` sentences.
    """
    lengths, seen = np.array(checks.paired_lengths(X, y)), 0
    checks.non_negative_float.check("learning_rate", learning_rate)
    checks.probability.check("decay", decay)
    batch_size = checks.positive_int.check("batch_size", batch_size)
    callback_every = checks.non_negative_int.check("callback_every", callback_every or 0)
    if callback and not callable(callback):
        raise checks.refusal("callback", "a function", callback)
    train_batch, rng = _network(model).train_batch, _fresh_rng()
    for _ in range(checks.non_negative_int.check("nepoch", nepoch)):
        for group in group_by_length(lengths, batch_size, rng):
            loss = train_batch([X[n] for n in group], [y[n] for n in group], learning_rate, decay)
            if not math.isfinite(loss):
                raise UserError(
                    f"The loss became NaN or infinite after {seen:,} sentences. "
                    "Start again with a lower learning_rate."
                )
            seen += len(group)
            if callback and callback_every and seen % callback_every < len(group):
                callback(model, seen)
    return model


def save_model_parameters_theano(model: LSTM_Theano, outfile: str | Path) -> None:
    """Save the weights and the optimizer's state, but no vocabulary, under exactly this name."""
    files.save_network(MODELS, _network(model), outfile, None, state=True)


def load_model_parameters_theano(
    path: str | Path, modelClass: type[LSTM_Theano] | None = None
) -> LSTM_Theano:
    """Load and return the network in a checkpoint, or in an .npz file of the WildML tutorial."""
    checkpoint = files.read_checkpoint(path)
    return cast(LSTM_Theano, files.restore_network(MODELS, checkpoint, path, modelClass))


def generate_sentence(
    model: LSTM_Theano,
    index_to_word: Sequence[str],
    word_to_index: Mapping[str, int],
    min_length: int = 5,
) -> list[int] | None:
    """Sample one sentence, and return its ids with the start and end tokens.

    Returns None if it has fewer than `min_length` ids, or has not ended after 100.
    """
    min_length = checks.non_negative_int.check("min_length", min_length)
    (ids,) = _draw_sentences(model, 1, word_to_index, min_words=0)
    return ids if len(ids) >= min_length and ids[-1] == word_to_index[END] else None


def generate_sentences(
    model: LSTM_Theano, n: int, index_to_word: Sequence[str], word_to_index: Mapping[str, int]
) -> None:
    """Print n sampled sentences of at least three words, each cut off after 100 tokens."""
    for ids in _draw_sentences(
        model, checks.non_negative_int.check("n", n), word_to_index, min_words=3
    ):
        end = word_to_index[END]
        print_sentence(ids if ids[-1] == end else [*ids, end], index_to_word)


def print_sentence(ids: Ids, index_to_word: Sequence[str]) -> None:
    """Print the words that these ids stand for, separated by spaces."""
    try:
        sentence = " ".join(index_to_word[index] for index in ids)
    except (LookupError, TypeError):
        raise checks.refusal("ids", "a list of indices of index_to_word", ids) from None
    print(escape_controls(sentence), flush=True)


def gradient_check_theano(
    model: LSTM_Theano, x: Ids, y: Ids, h: float = 0.001, error_threshold: float = 0.01
) -> bool:
    """Compare each entry of the gradient with a finite difference. Return whether all agree."""
    error_threshold = checks.non_negative_float.check("error_threshold", error_threshold)
    h = checks.positive_float.check("h", h)
    for name, errors in gradient_errors(_network(model), x, y, h):
        if not errors.max() <= error_threshold:
            worst = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
            print(
                f"Gradient check failed for {name}{list(worst)}: relative error {errors.max():.3g}"
            )
            return False
        print(f"Gradient check passed for {name} ({errors.size} entries).")
    return True


def _draw_sentences(
    model: LSTM_Theano, n: int, word_to_index: Mapping[str, int], min_words: int
) -> list[list[int]]:
    """Sample n sentences, and return the ids of each, beginning with the start token."""
    N = _network(model).word_dim
    checks.instance("word_to_index", word_to_index, Mapping, "a dict")
    if not (START in word_to_index and END in word_to_index and len(word_to_index) <= N):
        raise UserError(f"word_to_index must hold {START} and {END}, and at most {N:,} words.")
    start = word_to_index[START]
    never = [word_to_index[word] for word in (START, MASK) if word in word_to_index]
    never += range(len(word_to_index), N)  # A small corpus may have fewer than N words.
    rules = DecodingConstraints(word_to_index[END], never, min_words, max_length=99)
    return [[start, *ids] for ids in sample(model, [start], n, rules, Sampler(), _fresh_rng())]


def _network(model: LSTM_Theano) -> LSTM_Theano:
    """Return `model` if it is a network, and otherwise raise a UserError."""
    checks.instance("model", model, LSTM_Theano, "a network, such as `load(...).network`")
    return model


def _fresh_rng() -> np.random.Generator:
    """Return a random generator seeded from NumPy's global one, so `np.random.seed` controls it."""
    return np.random.default_rng(np.random.randint(2**31))
