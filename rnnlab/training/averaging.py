"""The mean of the weights over the steps since validation stalled (Polyak and Juditsky 1992)."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rnnlab.backend import Function, T, Tensor, theano
from rnnlab.compiler.functions import FUNCTION_OPTIONS
from rnnlab.graph.interfaces import Network
from rnnlab.graph.parameters import LIVE


class Average:
    """Each weight has a twin among the buffers. While training, the twin holds the mean.

    For a report or a checkpoint the two change places, which is how a resumed run finds them.
    """

    def __init__(self, network: Network) -> None:
        self.network, self.parameters = network, network.parameters
        self.exchange()

    def add(self, count: int) -> None:
        """Take in the present weights, as the last of `count`."""
        self.network.functions.call(self.compile, 1 / count)

    def compile(self) -> Function:
        share, updates = T.scalar("share"), []
        for name, theta in self.parameters.items():
            mean = self.parameters.buffer(LIVE + name, self.parameters.shapes[name])
            updates.append((mean, mean + share * (theta - mean)))
        return theano.function([share], updates=updates, **FUNCTION_OPTIONS)

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Meanwhile the model has the mean for its weights, if there is one yet."""
        self.exchange()
        try:
            yield
        finally:
            self.exchange()

    def forget(self) -> None:
        for name in self.parameters:
            self.parameters.buffers.pop(LIVE + name, None)

    def exchange(self) -> None:
        for name, theta in self.parameters.items():
            if (twin := self.parameters.buffers.get(LIVE + name)) is not None:
                ours, theirs = in_place(theta), in_place(twin)
                theta.set_value(theirs, borrow=True)
                twin.set_value(ours, borrow=True)


def in_place(variable: Tensor) -> Any:
    """Its array, which may be on a GPU."""
    return variable.get_value(borrow=True, return_internal_type=True)
