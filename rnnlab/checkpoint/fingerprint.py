"""Computes a model's fingerprint: its outputs on fixed inputs, with fixed pseudo-random weights.

A checkpoint stores the fingerprint, so that loading can detect an edit to the model's equations.
Training, renaming variables, editing comments and changing the float type all leave it unchanged.
"""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rnnlab.backend import T, Tensor
from rnnlab.checkpoint.agreement import agrees
from rnnlab.checkpoint.format import Json
from rnnlab.graph.interfaces import Network
from rnnlab.graph.numpy_function import NumPyFunction, unroll_one_step
from rnnlab.graph.parameters import Parameters
from rnnlab.text.batches import Batch

# Saved fingerprints depend on these constants, so they must never change.
# The fingerprint's pseudo-random weights repeat with this period. It is prime, so that rows differ.
PERIOD = 4093
# The fingerprint's weights are scaled up by these, enough to saturate a hard sigmoid.
EMBEDDING_SCALE, MATRIX_SCALE = 2.0, 3.0
TRAINED_BIAS = 20.0  # an output bias this large spreads the logits as widely as training does
# To imitate a long text, `long_text` multiplies 12 sentences' hidden states by these factors,
# and any other states, such as an LSTM's cell state, by their squares.
GROWTH = 2.0 ** (np.arange(12) // 2)
MIN_LOGPROB = -60.0  # a floor on log-probabilities, well above where float32 underflows

TOLERANCE = 2e-5  # the allowed difference between fingerprints, relative to the largest value
NUDGE = 1e-6  # weights are perturbed by this fraction, to measure sensitivity to rounding

Weights = dict[Tensor, np.ndarray]


def fingerprint(network: Network, batches: Sequence[Batch]) -> Json:
    """Return the network's outputs on fixed inputs and weights, with tolerances, as JSON.

    A checkpoint stores this fingerprint, so that loading can detect an edit to the equations.
    """
    probes = {name: measure(network, batches, probe) for name, probe in PROBES.items()}
    main = measure(network, batches, losses)
    return {"losses": main["values"], "tolerance": main["tolerance"], "probes": probes}


def measure(network: Network, batches: Sequence[Batch], probe: Callable[..., np.ndarray]) -> Json:
    """Run `probe`, one test of the model's equations, and return its values and their tolerance.

    The probe runs again with slightly perturbed weights. The more that moves its values, the more
    the equations magnify rounding errors, and the wider the tolerance is.
    """
    exact, perturbed = (probe(network, batches, nudge) for nudge in (0, NUDGE))
    exact[np.isnan(perturbed)] = np.nan
    size, change = (np.nanmax(abs(a), initial=0) for a in (exact, exact - perturbed))
    values = [None if np.isnan(value) else value for value in exact.tolist()]
    return {"values": values, "tolerance": float(TOLERANCE * size + 30 * change)}


def matches(network: Network, batches: Sequence[Batch], saved: Json) -> bool:
    """Return whether the network still gives the outputs on fixed inputs that a checkpoint saved.

    Fingerprints of checkpoint formats 1 to 3 have only the losses, and no other probes.
    """
    return agrees(losses(network, batches), saved["losses"], saved["tolerance"]) and all(
        agrees(PROBES[name](network, batches), probe["values"], probe["tolerance"])
        for name, probe in saved.get("probes", {}).items()
    )


def fixed_sentences(model: Network) -> list[Batch]:
    """Return a batch of two fixed sentences, whose losses identify a language model's equations."""
    ids = np.linspace(0, model.word_dim - 1, 9).astype(int)[[8, 1, 7, 3, 8, 0, 5, 2, 6]]
    return [model.batch([ids[:6], ids[6:8]], [ids[1:7], ids[7:]])]


def losses(
    network: Network, batches: Sequence[Batch], nudge: float = 0, *, trained: bool = False
) -> np.ndarray:
    """Return the network's losses on these batches, with fixed weights in place of its own."""
    inputs, outputs = network.functions.symbolic(network.loss_graph)
    with np.errstate(all="ignore"):
        run = NumPyFunction(inputs, outputs[:1], weights_for(network.parameters, nudge, trained))
        arrays = ([batch[symbol.name] for symbol in inputs] for batch in batches)
        values = np.concatenate([run(*batch)[0].ravel() for batch in arrays])
    return np.nan_to_num(values.astype(float), posinf=0, neginf=0)


def confident_losses(network: Network, batches: Sequence[Batch], nudge: float = 0) -> np.ndarray:
    """Return the first batch's losses, with logits spread as widely as a trained model's."""
    return losses(network, batches[:1], nudge, trained=True)


def long_text(network: Network, batches: Sequence[Batch], nudge: float = 0) -> np.ndarray:
    """Return numbers that identify the model's equations at the large hidden states of a long text.

    It takes a step from states that were scaled up. Really reading a long text would be slower, and
    in a chaotic cell rounding errors would swamp the result. Each sentence gives two numbers: one
    for its log-probabilities and one for its next states.
    """
    B, summaries = len(GROWTH), []
    with np.errstate(all="ignore"):
        advance, x, zero = (word_step if "word_dim" in network.keywords() else cell_step)(
            network, B, nudge
        )
        states = advance(x[::-1], zero)[1] * GROWTH[:, None]  # (layers, states, batch, hidden)
        states[:, 1:] *= GROWTH[:, None]
        logits, states = (a.astype(float) for a in advance(x, states))
        logits -= logits.max(axis=1, keepdims=True)
        logprobs = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
        sizes = np.arcsinh(states.transpose(2, 0, 1, 3).reshape(B, -1))
        for rows in (np.maximum(logprobs, MIN_LOGPROB), sizes):
            summaries.append(rows @ fixed_weights("summary", rows.shape[1:], 0, "float64"))
    return np.nan_to_num(np.concatenate(summaries), nan=np.nan, posinf=np.nan, neginf=np.nan)


PROBES = {"confident_losses": confident_losses, "long_text": long_text}

Step = tuple[NumPyFunction, np.ndarray, np.ndarray]  # (one-step function, inputs, zero states)


def word_step(model: Network, B: int, nudge: float) -> Step:
    """Return a language model's one-step function with fixed weights, B word ids and zero states.

    This avoids `in_numpy`, whose numerical stabilizations would change the fingerprints of older
    checkpoints.
    """
    inputs, outputs = model.functions.word_step(model.word_graph)
    weights = weights_for(model.parameters, nudge, trained=True)
    words = np.linspace(0, model.word_dim - 1, B).astype(int)
    return NumPyFunction(inputs, outputs, weights), words, model.zero_state(B)


def cell_step(network: Any, B: int, nudge: float) -> Step:
    """Return a task model's one-step function with fixed weights, B input vectors and zero states.

    A task's network cannot be run one word at a time, so a separate one-layer stack is built.
    """

    def graph() -> tuple[Parameters, tuple[int, int, int], list[Tensor], list[Tensor]]:
        layer = network.make_stack(parameters := Parameters(0), H, layers=1)
        vectors, start = T.matrix(), T.tensor4()
        x = T.unbroadcast(T.shape_padleft(vectors), 0)
        outputs, final = layer(x, T.ones_like(x[:, :, 0]), start)
        return parameters, layer.state_shape, [vectors, start], unroll_one_step([outputs[0], final])

    H = network.hidden_dim
    parameters, (layers, S, width), inputs, outputs = network.functions.cached(graph, key=cell_step)
    advance = NumPyFunction(inputs, outputs, weights_for(parameters, nudge))
    zero_state = np.zeros((layers, S, B, width))
    return advance, fixed_weights("E", (B, H), nudge, network.dtype), zero_state


def weights_for(parameters: Parameters, nudge: float, trained: bool = False) -> Weights:
    return {
        parameters[name]: fixed_weights(name, shape, nudge, parameters.dtype, trained)
        for name, shape in parameters.shapes.items()
    }


def fixed_weights(
    name: str, shape: tuple[int, ...], nudge: float, dtype: str, trained: bool = False
) -> np.ndarray:
    """Return pseudo-random weights that depend only on the parameter's name and shape.

    `nudge` perturbs each by up to that fraction. `trained` makes an output bias large.
    """
    values, noise = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, (2, PERIOD))
    is_embedding = name == "E" or name.startswith("E_")
    scale = EMBEDDING_SCALE if is_embedding else MATRIX_SCALE / max(shape[-1], 1) ** 0.5
    if trained and (name == "c" or name.endswith("_c")) and len(shape) == 1:
        scale = TRAINED_BIAS
    return np.resize((scale * values * (1 + nudge * noise)).astype(dtype), shape)
