"""Dynamic evaluation: the model keeps training on the test text, after scoring each batch of it."""

import re

import numpy as np

from rnnlab.backend import Function, T, Tensor, theano
from rnnlab.errors import UserError
from rnnlab.graph.interfaces import Network, clone_model
from rnnlab.graph.optimizer_state import Gradients, State, UpdateRule, Updates
from rnnlab.graph.optimizers import Optimizer
from rnnlab.graph.parameters import Parameters
from rnnlab.inference.cross_entropy import cross_entropy
from rnnlab.text.batches import Batch

# Dynamic evaluation's constants, all tuned on the Penn Treebank's validation text.
EPSILON, PULL, DECAY = 0.005, 0.05, 0.1
WORD_RATE_FACTORS, OTHER_RATE_FACTOR = {"E": 1.0, "V": 1.0, "c": 10.0}, 0.06


def rate_factor(name: str) -> float:
    """Return the named parameter's learning rate, as a multiple of --dynamic-rate.

    A new topic mostly changes which words occur, so the embedding and the output layer adapt
    fastest. At their learning rate, the recurrent layers would forget their training.
    """
    return WORD_RATE_FACTORS.get(re.sub(r"^tail\d+_", "", name), OTHER_RATE_FACTOR)


def dynamic_rule(parameters: Parameters, tokens: Tensor, seen: Tensor) -> UpdateRule:
    """Return the update rule of dynamic evaluation, after Krause et al. (2017).

    With g the gradient of the loss on a batch of n `tokens`, and θ₀ the trained weights:

        θ ← θ − η·g / (√m + ε) + min(n·(pull·√m + decay·η), 1)·(θ₀ − θ)

    m is the mean of g² per token. The paper measures it on the training text. Here it is the mean
    over the tokens `seen` so far, so the training text is not needed.
    """
    trained = {
        theta: theano.shared(np.array(theta.get_value(borrow=True)), borrow=True)
        for theta in parameters.values()
    }

    def rule(gradients: Gradients, state: State, learning_rate: Tensor, decay: Tensor) -> Updates:
        updates: Updates = []
        for theta, g in gradients.items():
            m = state("m", like=theta)
            m_next = m + (g**2 - tokens * m) / seen
            rms, eta = T.sqrt(m_next), learning_rate * rate_factor(theta.name)
            pull = T.minimum(tokens * (PULL * rms + DECAY * eta), 1) * (trained[theta] - theta)
            updates += [(theta, theta - eta * g / (rms + EPSILON) + pull), (m, m_next)]
        return updates

    return rule


class DynamicEvaluator:
    """Scores batches with a copy of the model, which takes a training step on each afterwards."""

    def __init__(self, model: Network, learning_rate: float) -> None:
        with theano.change_flags(floatX=model.dtype):
            self.model = clone_model(model)
        self.model.parameters.assign(model.parameters.weights())
        self.learning_rate, self.seen = learning_rate, 0

    def __call__(self, batch: Batch, start: np.ndarray) -> list[np.ndarray]:
        """Score a batch from the hidden state `start`, and then train on it.

        Returns the losses (time, batch), the top layer's outputs and the final hidden state, all
        computed before the weights change.
        """
        tokens = int(batch["mask"].sum())
        self.seen += tokens
        values = *self.model.functions.feed(batch), start, tokens, self.seen, self.learning_rate, 0
        results = self.model.functions.call(self.compile, *values)
        if not np.isfinite(results[0]).all():
            raise UserError(
                f"The loss became NaN or infinite within {self.seen:,} tokens. "
                "Try a lower --dynamic-rate."
            )
        return results

    def compile(self) -> Function:
        model, start = self.model, T.tensor4("start")
        x, y, mask = model.functions.symbols().values()
        tokens, seen = T.scalars("tokens", "seen")
        s, final = model.forward(x, mask, start)
        cost, *results = model.backend.fuse(
            [model.output.cost(s, y, mask), cross_entropy(model.output, s, y, mask), s, final]
        )
        gradients = T.grad(cost, list(model.parameters.values()))
        model.optimizer = Optimizer(dynamic_rule(model.parameters, tokens, seen))
        return model.compile_update([x, y, mask, start, tokens, seen], results, gradients, tokens)
