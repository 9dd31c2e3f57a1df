"""Checks that a language model predicts the same from a whole batch as one word at a time.

Training and scoring run whole batches, while sampling and export feed one word and the states.
If the two differ, the model either sees the words that it is to predict, or is not the model that
is sampled. They are compared in NumPy, from the ids to the logits and the losses.
"""

from typing import NamedTuple

import numpy as np

from rnnlab.backend import T, Tensor, theano
from rnnlab.errors import UserError
from rnnlab.graph.interfaces import Network
from rnnlab.graph.numpy_function import NumPyFunction
from rnnlab.graph.time_dependence import reaches_only_through_states

SHORT_LENGTH, LONG_LENGTH = 4, 128  # the lengths of the random sentences that test causality
SENTENCES = 3
TOLERANCE = 1e-4  # how far a whole-batch log-probability may differ from the word-by-word one
NUDGE = 1e-6  # a relative change to the weights, to measure how rounding errors grow in a model
# The causality test adds no noise to larger weight arrays, unless their first row is all zeros.
MAX_PERTURBED_SIZE = 2**20

ADVICE = (
    "Pass information between time steps only through a cell's states, or through layer.attention, "
    "layer.window, layer.scan and layer.run in a subclass of BlocksTheano. docs/extending.md shows "
    "an LSTM with layer.attention."
)
SEES_THE_FUTURE = f"sees the future: its predictions change with later words. {ADVICE}"
MIXES_SENTENCES = (
    "reaches across sentences: its predictions change with the rest of the batch. "
    "Take sums, means and norms along the last axis only."
)
DIFFERS_STEPWISE = (
    "gives other predictions a word at a time than over a whole sentence, so sampling and export "
    f"would run another model. {ADVICE}"
)
OTHER_LOSSES = (
    f"gives other losses a word at a time, from zero_state, than over a whole sentence. {ADVICE}"
)
READS_PADDING = (
    "gives a sentence other losses when it is padded. Pass the mask on to whatever runs along time."
)


class CausalityCheck:
    """Refuses a model that sees future words, mixes sentences, or depends on padding.

    Call it with the length of the sentences that the model is about to get. It raises a UserError
    if the model fails at that length, and remembers the lengths that have passed.
    """

    def __init__(self, model: Network) -> None:
        self.model = model
        self.checked: float = 0  # the longest sentence length at which the model has passed

    def __call__(self, length: int = 1) -> None:
        if not self.checked:
            self.test(SHORT_LENGTH)
            if self.reaches_only_through_states():
                self.checked = np.inf
        if length > self.checked:
            # Test longer sentences than needed, so that few later batches need another test.
            longer = max(LONG_LENGTH, length + length // 2)
            self.test(longer)
            self.checked = longer

    def reaches_only_through_states(self) -> bool:
        """Return whether the graph shows that only recurrent states carry information over time."""
        (words, start), (logits, _) = whole_graph(self.model)
        batch, (losses, *_) = self.model.functions.symbolic(self.model.loss_graph)
        is_local = reaches_only_through_states
        return is_local(logits, [words], start) and is_local(losses, batch)

    def test(self, length: int) -> None:
        """Test causality on random sentences of this length, and raise a UserError on failure.

        A failure must repeat under a second seed, since rounding can flip a hard threshold once.
        """
        model, name = self.model, type(self.model).__name__
        whole_graph(model)  # built outside the `try`, so that an error there keeps its traceback
        try:
            with np.errstate(all="ignore"):
                fault = find_fault(model, length, seed=0) and find_fault(model, length, seed=1)
        except (ValueError, IndexError) as error:
            cause = str(error).partition("\n")[0]
            raise UserError(
                f"{name} must run on {length} words as it does a word at a time, from states "
                f"to states of the same shape, but: {cause}. {ADVICE}"
            ) from error
        if fault:
            raise UserError(f"{name} {fault}")


class Results(NamedTuple):
    """What a model computes on the test sentences, either all at once or word by word."""

    logprobs: np.ndarray  # (time, 2 sentences, vocabulary size)
    final: np.ndarray  # the final hidden state, (1, layers, states, 2 sentences, hidden units)
    losses: np.ndarray  # the loss of each word of the first sentence
    padded_losses: np.ndarray  # the loss of each word of the second sentence, which is padded


def find_fault(model: Network, length: int, seed: int) -> str | None:
    """Return a message on how the model fails the causality test, or None if it passes."""
    rng = np.random.RandomState(seed)
    x, y = rng.randint(model.word_dim, size=(2, length, SENTENCES))
    weights = perturbed_weights(model, rng)
    whole, stepped = all_at_once(model, weights, x, y), word_by_word(model, weights, x, y)
    if not any(map(differ, whole, stepped)):
        return None

    # A custom output layer's losses may not be the cross-entropy of its logits, so compare again
    # with the losses that it computes itself.
    losses = losses_word_by_word(model, weights, x, y)
    stepped = stepped._replace(losses=losses[:, 0], padded_losses=losses[:-2, 1])

    # A chaotic cell magnifies rounding errors. Perturbing the weights slightly shows by how much.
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
            else DIFFERS_STEPWISE
        )
    return OTHER_LOSSES if in_losses else READS_PADDING if under_padding else None


def differ(a: np.ndarray, b: np.ndarray, rounding: np.ndarray | None = None) -> bool:
    """Return whether two results differ by more than the tolerance.

    `rounding` estimates the rounding error at each time step (axis 0). The largest error so far
    widens the tolerance for all later steps.
    """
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
    """Return the model's results when it gets whole sentences, as in training.

    The batch is fed in reverse order, so that a model that depends on a sentence's position in the
    batch differs from the word-by-word run.
    """
    run = NumPyFunction(*whole_graph(model), weights)
    logits, final = run(x[:, ::-1], model.zero_state(x.shape[1]))
    logits, final = logits[:, ::-1], final[:, :, ::-1]
    batch = model.batch([x[:, 0], x[:-2, 1]], [y[:, 0], y[:-2, 1]])
    symbols, outputs = model.functions.symbolic(model.loss_graph)
    (losses,) = NumPyFunction(symbols, outputs[:1], weights)(*(batch[s.name] for s in symbols))
    first, second = (losses[batch["mask"][:, n] > 0, n] for n in range(2))
    return Results(log_softmax(logits[:, :2]), final[None, :, :, :2], first, second)


def word_by_word(model: Network, weights: Weights, x: np.ndarray, y: np.ndarray) -> Results:
    """Return the model's results when it gets one word at a time, as in sampling."""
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
    """Return the output layer's own losses (T, 2), computed one word at a time."""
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


def perturbed_weights(model: Network, rng: np.random.RandomState) -> Weights:
    """Return noisy weights for the causality test, so that no zero or closed gate hides a leak.

    Each weight keeps its sign and stays below 1, so that its log or root stays finite. A large
    array is left unchanged unless it starts at zero. A model that overrides `zero_state` keeps all
    its weights, since that method may read them.
    """
    if sum("zero_state" in vars(kind) for kind in type(model).__mro__) > 1:
        return {model.E: np.asarray(model.E.get_value(borrow=True))}
    perturbed = {}
    for name, value in model.parameters.weights().items():
        if value.size <= MAX_PERTURBED_SIZE or not value[0].any():
            is_matrix = name != "E" and name not in model.parameters.vectors
            least = 0.3 / value.shape[-1] ** 0.5 if is_matrix else 0.3
            noise = noise_like(value, rng)
            sizes = abs(value).clip(least, 0.8) * (0.8 + 0.4 * abs(noise))
            perturbed[model.parameters[name]] = np.copysign(sizes, np.where(value, value, noise))
    return perturbed


def noise_like(value: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Return uniform noise in ±1 with the shape of `value`. A short draw is tiled, for speed."""
    return np.resize(rng.uniform(-1, 1, 4093).astype(value.dtype), value.shape)
