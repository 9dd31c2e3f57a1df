"""Dynamic evaluation: a model that goes on learning from the text that it has scored."""

import re

import numpy as np

from rnnlab.backend import Function, T, Tensor, theano
from rnnlab.compiler.functions import FUNCTION_OPTIONS
from rnnlab.errors import UserError
from rnnlab.graph.interfaces import Network, another
from rnnlab.graph.parameters import Parameters
from rnnlab.graph.rule_state import Updates
from rnnlab.text.batches import Batch

# All chosen on Penn Treebank's validation text.
EPSILON, PULL, DECAY = 0.005, 0.05, 0.1
WORD_SPEEDS, OTHER_SPEED = {"E": 1.0, "V": 1.0, "c": 10.0}, 0.06


def speed(name: str) -> float:
    """A parameter's rate, as a multiple of --dynamic-rate.

    What changes with the topic is the words. At a rate that suits their vectors, the cells unlearn.
    """
    return WORD_SPEEDS.get(re.sub(r"^tail\d+_", "", name), OTHER_SPEED)


def dynamic_rule(
    parameters: Parameters, gradients: list[Tensor], rate: Tensor, tokens: Tensor, seen: Tensor
) -> Updates:
    """After Krause, Kahembwe, Murray and Renals (2017), with g the gradient of n tokens' loss:

        θ ← θ − η·g / (√m + ε) + min(n·(pull·√m + decay·η), 1)·(θ₀ − θ)

    m is g² per token. The paper takes it from the training text. This is the mean over the text
    that has been `seen`, so the model's file is all that is needed.
    """
    updates: Updates = []
    for (name, theta), g in zip(parameters.items(), gradients, strict=True):
        trained = theano.shared(np.array(theta.get_value(borrow=True)), borrow=True)  # θ₀
        m = parameters.state("m", like=theta)
        m_next = m + (g**2 - tokens * m) / seen
        rms, eta = T.sqrt(m_next), rate * speed(name)
        back = T.minimum(tokens * (PULL * rms + DECAY * eta), 1) * (trained - theta)
        updates += [(theta, theta - eta * g / (rms + EPSILON) + back), (m, m_next)]
    return updates


class Learner:
    """Scores with a copy of the model, which takes a step down each batch's loss afterwards."""

    def __init__(self, model: Network, rate: float) -> None:
        with theano.change_flags(floatX=model.dtype):
            self.model = another(model)
        self.model.parameters.assign(model.parameters.weights())
        self.rate, self.seen = rate, 0

    def __call__(self, batch: Batch, start: np.ndarray) -> list[np.ndarray]:
        """From before the step: the losses (T, B), the top outputs (T, B, H), the final states."""
        tokens = int(batch["mask"].sum())
        self.seen += tokens
        values = *self.model.functions.feed(batch), start, self.rate, tokens, self.seen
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
        rate, tokens, seen = T.scalars("rate", "tokens", "seen")
        s, final = model.forward(x, mask, start)
        cost, *results = model.backend.fuse(
            [model.output.cost(s, y, mask), model.output.losses(s, y, mask), s, final]
        )
        gradients = T.grad(cost, list(model.parameters.values()))
        updates = dynamic_rule(model.parameters, gradients, rate, tokens, seen)
        updates = model.backend.fuse_updates(updates, gradients)
        inputs = [x, y, mask, start, rate, tokens, seen]
        return theano.function(inputs, results, updates=updates, **FUNCTION_OPTIONS)
