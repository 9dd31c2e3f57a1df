"""What a network computes, as a few numbers: its losses on fixed batches, under fixed weights.

Comments, names and the float type leave them as they are, and so does training. A change to the
equations does not.
"""

import zlib
from collections.abc import Sequence

import numpy as np

from lstm_theano import LSTM_Theano
from rnnlab.backend import Tensor
from rnnlab.checkpoint.format import Json
from rnnlab.compiler.numeric import NumPyFunction
from rnnlab.text.batches import Batch

# Checkpoints hold what these lead to, so none may ever change.
PERIOD = 4093  # a prime, so that no two rows of a matrix are alike
EMBEDDING_SCALE, MATRIX_SCALE = 2.0, 3.0  # large enough to reach a hard sigmoid's flat ends

TOLERANCE = 2e-5  # of the largest loss
NUDGE = 1e-6  # of each weight: ten times float32's rounding


def fingerprint(network: LSTM_Theano, batches: Sequence[Batch]) -> Json:
    """The tolerance is wider for equations that magnify rounding errors."""
    exact, nudged = (losses(network, batches, nudge) for nudge in (0, NUDGE))
    tolerance = TOLERANCE * abs(exact).max() + 30 * abs(exact - nudged).max()
    return {"losses": exact.tolist(), "tolerance": float(tolerance)}


def matches(network: LSTM_Theano, batches: Sequence[Batch], saved: Json) -> bool:
    found = losses(network, batches)
    return len(found) == len(saved["losses"]) and bool(
        abs(found - saved["losses"]).max() <= saved["tolerance"]
    )


def fixed_sentences(model: LSTM_Theano) -> list[Batch]:
    """A language model's batches: two sentences, with words from all over the vocabulary."""
    ids = np.linspace(0, model.word_dim - 1, 9).astype(int)[[8, 1, 7, 3, 8, 0, 5, 2, 6]]
    return [model.batch([ids[:6], ids[6:8]], [ids[1:7], ids[7:]])]


def losses(network: LSTM_Theano, batches: Sequence[Batch], nudge: float = 0) -> np.ndarray:
    def graph() -> tuple[list[Tensor], list[Tensor]]:
        symbols = network.functions.symbols()
        return list(symbols.values()), network.loss_graph(**symbols)[:1]

    weights = {
        network.parameters[name]: fixed_weights(name, shape, nudge, network.dtype)
        for name, shape in network.parameters.shapes.items()
    }
    inputs, outputs = network.functions.cached(graph, key=fingerprint)
    with np.errstate(all="ignore"):
        run = NumPyFunction(inputs, outputs, weights)
        values = np.concatenate(
            [run(*network.functions.feed(batch))[0].ravel() for batch in batches]
        )
    return np.nan_to_num(values.astype(float), posinf=0, neginf=0)


def fixed_weights(name: str, shape: tuple[int, ...], nudge: float, dtype: str) -> np.ndarray:
    values, noise = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, (2, PERIOD))
    is_embedding = name == "E" or name.startswith("E_")
    scale = EMBEDDING_SCALE if is_embedding else MATRIX_SCALE / max(shape[-1], 1) ** 0.5
    return np.resize((scale * values * (1 + nudge * noise)).astype(dtype), shape)
