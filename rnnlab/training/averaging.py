"""Weight averaging for --average: the mean of the weights over all steps since validation stalled.

This is the method of Polyak and Juditsky (1992). Each weight has a buffer of the same shape, which
holds its mean during training. For evaluating and saving, the two are swapped. A checkpoint
therefore has the mean as its weights, and the weights being trained in buffers named "live_...".
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from rnnlab.backend import Function
from rnnlab.graph.interfaces import Network
from rnnlab.training.state import TrainingState


def update_average(network: Network, state: TrainingState) -> None:
    """After a step, add the current weights to the running mean, if averaging has begun."""
    if state.averaged_since is not None:
        weight = 1 / (state.steps - state.averaged_since)
        network.functions.call(partial(compile_update, network), weight, key=compile_update)


def compile_update(network: Network) -> Function:
    """Compile a function that moves each weight's running mean towards it, by a given fraction."""
    from rnnlab.backend import T, theano
    from rnnlab.compiler.functions import FUNCTION_OPTIONS

    parameters, fraction, updates = network.parameters, T.scalar("fraction"), []
    for name, theta in parameters.items():
        mean = parameters.buffer(buffer_name(name), parameters.shapes[name])
        updates.append((mean, mean + fraction * (theta - mean)))
    return theano.function([fraction], updates=updates, **FUNCTION_OPTIONS)


@contextmanager
def use_averaged_weights(network: Network) -> Iterator[None]:
    """Give the network its averaged weights within the `with` block, if averaging has begun."""
    swap_with_average(network)
    try:
        yield
    finally:
        swap_with_average(network)


def swap_with_average(network: Network) -> None:
    """Swap each weight with its averaging buffer, if it has one, without copying either."""
    for name, theta in network.parameters.items():
        if (buffer := network.parameters.buffers.get(buffer_name(name))) is not None:
            values = [v.get_value(borrow=True, return_internal_type=True) for v in (buffer, theta)]
            theta.set_value(values[0], borrow=True)
            buffer.set_value(values[1], borrow=True)


def discard_average(network: Network, state: TrainingState) -> None:
    """Drop the running mean of the weights, for a run that is resumed with --no-average."""
    state.averaged_since = None
    for name in network.parameters:
        network.parameters.buffers.pop(buffer_name(name), None)


def buffer_name(weight_name: str) -> str:
    """Return the name of a weight's averaging buffer."""
    from rnnlab.graph.parameters import LIVE  # This import needs Theano to have started.

    return LIVE + weight_name
