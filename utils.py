"""The functions of WildML's utils.py, and `train`, `load` and `save` for text."""

import math
import runpy
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from gru_theano import GRUTheano as GRUTheano
from lstm_theano import LSTM_Theano as LSTM_Theano
from model_table import MODELS as MODELS
from rnnlab import checks, cli
from rnnlab.checkpoint import language_model as files
from rnnlab.errors import UserError
from rnnlab.graph.table import CellChoice
from rnnlab.inference.sampling import Rules, Sampler, sample
from rnnlab.inference.text_model import TextModel
from rnnlab.system.terminal import visible
from rnnlab.text.batches import Ids, group_by_length
from rnnlab.text.corpus import read_corpus
from rnnlab.text.formats.readers import BY_NAME
from rnnlab.text.tokenizers import BLOG_RULES, NltkTokenizer
from rnnlab.text.vocabulary import END, MASK, START, UNKNOWN
from rnnlab.training import keywords
from rnnlab.training.gradient_check import gradient_errors
from rnnlab.training.launch import Launch
from rnnlab.training.python_result import as_python_stops, without_training_state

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
    return files.load(MODELS, path, vocabulary, encoding, cell)


def train(
    texts: keywords.Texts | None = None,
    *,
    on_report: Callable[[dict[str, Any]], object] | None = None,
    **flags: Any,
) -> TextModel:
    """Train on a list of strings, or of paths. The keywords are the flags of train.py.

    `cell` and `optimizer` may be Python objects. Nothing is written unless `output` is given.
    The result is the best model on held-out text. Ctrl-C raises KeyboardInterrupt, whose `model`
    is the model so far, or None if training had not begun.
    `on_report` is called with each report's figures, and ends the run by returning True.
    """
    if on_report is not None and not callable(on_report):
        raise checks.refusal("on_report", "a function", on_report)
    # Not `import train`, which would find the calling program if that has the same name.
    script = runpy.run_path(str(Path(__file__).with_name("train.py")))
    args = keywords.as_arguments(MODELS, texts, flags)
    launch = Launch(args, from_python=True, on_report=on_report)
    with as_python_stops(launch), cli.console(), launch:
        model = script["train"](launch)
    return without_training_state(model)


def save(model: TextModel, path: str | Path) -> None:
    """Save a model to hand on: its weights and words, without what only training needs."""
    checks.instance("model", model, TextModel, "one from `load`")
    files.save_network(MODELS, model.network, path, model.text_json(), state=False)


def load_data(
    filename: str | Path = "data/reddit-comments-2015-08.csv",
    vocabulary_size: int = 2000,
    min_sent_characters: int = 0,
) -> tuple[np.ndarray, np.ndarray, dict[str, int], list[str]]:
    """(X, y, word_to_index, index_to_word), prepared as in the blog. X[n] is a list of ids."""
    size = checks.whole_number("vocabulary_size", vocabulary_size)
    shortest = checks.whole_number("min_sent_characters", min_sent_characters)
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
    """RMSprop on shuffled sentences. `np.random.seed` makes it repeatable.

    `callback(model, sentences_seen)` is called at each multiple of `callback_every` sentences.
    """
    lengths, seen = np.array(checks.paired_lengths(X, y)), 0
    checks.real_number("learning_rate", learning_rate)
    checks.real_number("decay", decay, 0, 1)
    batch_size = checks.whole_number("batch_size", batch_size, 1)
    callback_every = checks.whole_number("callback_every", callback_every or 0)
    if callback and not callable(callback):
        raise checks.refusal("callback", "a function", callback)
    train_batch, rng = _network(model).train_batch, _fresh_rng()
    for _ in range(checks.whole_number("nepoch", nepoch)):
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
    """The model in any checkpoint of ours, or in one of WildML's own .npz files."""
    checkpoint = files.read_checkpoint(path)
    return cast(LSTM_Theano, files.restore_network(MODELS, checkpoint, path, modelClass))


def generate_sentence(
    model: LSTM_Theano,
    index_to_word: Sequence[str],
    word_to_index: Mapping[str, int],
    min_length: int = 5,
) -> list[int] | None:
    """One draw, with both markers. None if that is under `min_length` ids or runs past 100."""
    min_length = checks.whole_number("min_length", min_length)
    (ids,) = _draw_sentences(model, 1, word_to_index, min_words=0)
    return ids if len(ids) >= min_length and ids[-1] == word_to_index[END] else None


def generate_sentences(
    model: LSTM_Theano, n: int, index_to_word: Sequence[str], word_to_index: Mapping[str, int]
) -> None:
    """Print n sentences of at least three words. One that runs past 100 is cut there."""
    for ids in _draw_sentences(model, checks.whole_number("n", n), word_to_index, min_words=3):
        end = word_to_index[END]
        print_sentence(ids if ids[-1] == end else [*ids, end], index_to_word)


def print_sentence(ids: Ids, index_to_word: Sequence[str]) -> None:
    try:
        sentence = " ".join(index_to_word[index] for index in ids)
    except (LookupError, TypeError):
        raise checks.refusal("ids", "a list of indices of index_to_word", ids) from None
    print(visible(sentence), flush=True)


def gradient_check_theano(
    model: LSTM_Theano, x: Ids, y: Ids, h: float = 0.001, error_threshold: float = 0.01
) -> bool:
    """Compare `bptt` with finite differences, entry by entry. Print and return the verdict."""
    error_threshold = checks.real_number("error_threshold", error_threshold)
    if not (h := checks.real_number("h", h)):
        raise UserError("h must be above 0.")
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
    N = _network(model).word_dim
    checks.instance("word_to_index", word_to_index, Mapping, "a dict")
    if not (START in word_to_index and END in word_to_index and len(word_to_index) <= N):
        raise UserError(f"word_to_index must hold {START} and {END}, and at most {N:,} words.")
    start = word_to_index[START]
    never = [word_to_index[word] for word in (START, MASK) if word in word_to_index]
    never += range(len(word_to_index), N)  # a small corpus may have fewer words than N
    rules = Rules(word_to_index[END], never, min_words, max_length=99)
    return [[start, *ids] for ids in sample(model, [start], n, rules, Sampler(), _fresh_rng())]


def _network(model: LSTM_Theano) -> LSTM_Theano:
    checks.instance("model", model, LSTM_Theano, "a network, such as `load(...).network`")
    return model


def _fresh_rng() -> np.random.Generator:
    """Seeded from NumPy's global generator, which WildML's programs seed."""
    return np.random.default_rng(np.random.randint(2**31))
