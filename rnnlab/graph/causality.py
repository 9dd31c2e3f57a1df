"""A language model must predict the same from a whole batch as it does one word at a time.

Training and scoring run whole batches, while sampling and export feed one word and the states.
If the two differ, the model either sees the words that it is to predict, or is not the model that
is sampled. They are compared in NumPy, from the ids to the logits and the losses.
"""

from typing import NamedTuple

import numpy as np

from rnnlab.backend import T, Tensor, theano
from rnnlab.errors import UserError
from rnnlab.graph.interfaces import Network
from rnnlab.graph.numeric import NumPyFunction
from rnnlab.graph.reach import reaches_only_through_states

SHORT, LONG = 4, 128  # words in a sentence of the test
SENTENCES = 3
TOLERANCE = 1e-4  # in nats
NUDGE = 1e-6  # of each weight: ten times float32's rounding
LARGE = 2**20  # weights in one array

WHAT_TO_USE = (
    "Reach along time only through a cell's states, or through layer.attention, layer.window, "
    "layer.scan and layer.run in a subclass of BlocksTheano. docs/extending.md shows an LSTM with "
    "layer.attention."
)
SEES_THE_FUTURE = f"sees the future: its predictions change with later words. {WHAT_TO_USE}"
MIXES_SENTENCES = (
    "reaches across sentences: its predictions change with the rest of the batch. "
    "Take sums, means and norms along the last axis only."
)
FORGETS = (
    "gives other predictions a word at a time than over a whole sentence, so sampling and export "
    f"would run another model. {WHAT_TO_USE}"
)
OTHER_LOSSES = (
    "gives other losses a word at a time, from zero_state, than over a whole sentence. "
    f"{WHAT_TO_USE}"
)
READS_PADDING = (
    "gives a sentence other losses when it is padded. Pass the mask on to whatever runs along time."
)


class CausalityCheck:
    """Call it with the length of the sentences that the model is about to be given."""

    def __init__(self, model: Network) -> None:
        self.model = model
        self.checked: float = 0  # the longest length that is known to be safe

    def __call__(self, length: int = 1) -> None:
        if not self.checked:
            self.test(SHORT)
            if self.reaches_only_through_states():
                self.checked = np.inf
        if length > self.checked:
            longer = max(LONG, length + length // 2)  # so that few batches need a test
            self.test(longer)
            self.checked = longer

    def reaches_only_through_states(self) -> bool:
        (words, start), (logits, _) = whole_graph(self.model)
        batch, (losses, *_) = self.model.functions.symbolic(self.model.loss_graph)
        is_local = reaches_only_through_states
        return is_local(logits, [words], start) and is_local(losses, batch)

    def test(self, length: int) -> None:
        """Rounding can tip a hard threshold once. A real fault shows under a second seed too."""
        model, name = self.model, type(self.model).__name__
        whole_graph(model)  # so that a mistake in building it keeps its traceback
        try:
            with np.errstate(all="ignore"):
                fault = find_fault(model, length, seed=0) and find_fault(model, length, seed=1)
        except (ValueError, IndexError) as error:
            cause = str(error).partition("\n")[0]
            raise UserError(
                f"{name} must run on {length} words as it does a word at a time, from states "
                f"to states of the same shape, but: {cause}. {WHAT_TO_USE}"
            ) from error
        if fault:
            raise UserError(f"{name} {fault}")


class Results(NamedTuple):
    logprobs: np.ndarray  # (T, 2, N), for two sentences
    final: np.ndarray  # (1, layers, S, 2, H)
    losses: np.ndarray  # (T), for the first
    padded_losses: np.ndarray  # (T - 2), for the second, which is cut short


def find_fault(model: Network, length: int, seed: int) -> str | None:
    rng = np.random.RandomState(seed)
    x, y = rng.randint(model.word_dim, size=(2, length, SENTENCES))
    weights = moved_weights(model, rng)
    whole, stepped = all_at_once(model, weights, x, y), word_by_word(model, weights, x, y)
    if not any(map(differ, whole, stepped)):
        return None

    # An output layer may have losses of its own, in place of the cross-entropy of its logits.
    losses = losses_word_by_word(model, weights, x, y)
    stepped = stepped._replace(losses=losses[:, 0], padded_losses=losses[:-2, 1])

    # A chaotic cell magnifies rounding errors. A nudge to the weights shows by how much.
    nudged = {
        variable: value * (1 + NUDGE * noise_like(value, rng))
        for variable, value in weights.items()
    }
    rounding = Results(*map(np.subtract, all_at_once(model, nudged, x, y), whole))
    in_logits, in_states, in_losses, under_padding = map(differ, whole, stepped, rounding)
    if in_logits or in_states:
        half, other = length // 2, x.copy()
        other[half:] = (x[half:] + 1) % model.word_dim
        if differ(all_at_once(model, weights, other, y).logprobs[:half], whole.logprobs[:half]):
            return SEES_THE_FUTURE
        fewer = all_at_once(model, weights, x[:, :2], y[:, :2])
        return (
            MIXES_SENTENCES
            if differ(fewer.logprobs, whole.logprobs, rounding.logprobs)
            else FORGETS
        )
    return OTHER_LOSSES if in_losses else READS_PADDING if under_padding else None


def differ(a: np.ndarray, b: np.ndarray, rounding: np.ndarray | None = None) -> bool:
    """Along axis 0, a rounding error that has once appeared is allowed for from then on."""
    allowed = TOLERANCE * (1 + 0.1 * abs(a))
    if rounding is not None:
        errors = np.nan_to_num(abs(rounding)).reshape(len(a), -1).max(axis=1)
        allowed = allowed + 30 * np.maximum.accumulate(errors).reshape(-1, *[1] * (a.ndim - 1))
    return bool((abs(a - b) > allowed).any())


Weights = dict[Tensor, np.ndarray]


def whole_graph(model: Network) -> tuple[list[Tensor], list[Tensor]]:
    def graph() -> tuple[list[Tensor], list[Tensor]]:
        words, start = T.imatrix("words"), T.tensor4("start")
        return [words, start], model.word_graph(words, start)

    return model.functions.cached(graph, key=whole_graph)


def all_at_once(model: Network, weights: Weights, x: np.ndarray, y: np.ndarray) -> Results:
    """The sentences go in backwards, so that each has another place than it has word by word."""
    run = NumPyFunction(*whole_graph(model), weights)
    logits, final = run(x[:, ::-1], model.zero_state(x.shape[1]))
    logits, final = logits[:, ::-1], final[:, :, ::-1]
    batch = model.batch([x[:, 0], x[:-2, 1]], [y[:, 0], y[:-2, 1]])
    symbols, outputs = model.functions.symbolic(model.loss_graph)
    (losses,) = NumPyFunction(symbols, outputs[:1], weights)(*(batch[s.name] for s in symbols))
    first, second = (losses[batch["mask"][:, n] > 0, n] for n in range(2))
    return Results(log_softmax(logits[:, :2]), final[None, :, :, :2], first, second)


def word_by_word(model: Network, weights: Weights, x: np.ndarray, y: np.ndarray) -> Results:
    advance = NumPyFunction(*model.functions.word_step(model.word_graph), weights)
    states, steps = model.zero_state(2), []
    for words in x[:, :2]:
        logits, states = advance(words, states)
        steps.append(log_softmax(logits))
    logprobs = np.array(steps)
    losses = -np.take_along_axis(logprobs, y[:, :2, None], axis=2)[:, :, 0]
    return Results(logprobs, states[None], losses[:, 0], losses[:-2, 1])


def losses_word_by_word(
    model: Network, weights: Weights, x: np.ndarray, y: np.ndarray
) -> np.ndarray:
    with theano.change_flags(floatX=model.dtype):
        symbols, start = model.functions.symbols(), T.tensor4("start")
        outputs = model.loss_graph(start=start, **symbols)
    advance = NumPyFunction([*symbols.values(), start], outputs, weights)
    states, steps = model.zero_state(2), []
    for words, targets in zip(x[:, :2, None], y[:, :2, None], strict=True):
        batch = model.batch(list(words), list(targets))
        losses, states = advance(*(batch[name] for name in symbols), states)
        steps.append(losses[-1].copy())
    return np.array(steps)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def moved_weights(model: Network, rng: np.random.RandomState) -> Weights:
    """Weights under which no path is shut, as it is by a gain of 0 or a gate's bias of -20.

    Each keeps its sign and stays below 1, so that a log or a root of it stays finite. A large array
    is left as it is, unless it starts at zero. So are all the weights of a model that has its own
    `zero_state`, which may read them.
    """
    if sum("zero_state" in vars(kind) for kind in type(model).__mro__) > 1:
        return {model.E: np.asarray(model.E.get_value(borrow=True))}
    moved = {}
    for name, value in model.parameters.weights().items():
        if value.size <= LARGE or not value[0].any():
            is_matrix = name != "E" and name not in model.parameters.vectors
            least = 0.3 / value.shape[-1] ** 0.5 if is_matrix else 0.3
            noise = noise_like(value, rng)
            sizes = abs(value).clip(least, 0.8) * (0.8 + 0.4 * abs(noise))
            moved[model.parameters[name]] = np.copysign(sizes, np.where(value, value, noise))
    return moved


def noise_like(value: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Uniform in ±1. A short draw is repeated, which is much faster."""
    return np.resize(rng.uniform(-1, 1, 4093).astype(value.dtype), value.shape)
