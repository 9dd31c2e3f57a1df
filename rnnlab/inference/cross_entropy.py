"""The graph of a model's cross-entropy, for scores that are true log-probabilities."""

from rnnlab.backend import T, Tensor, theano
from rnnlab.graph.adaptive import AdaptiveSoftmax
from rnnlab.graph.interfaces import Network, OutputLayer


def cross_entropy(
    output: OutputLayer, states: Tensor, y: Tensor, mask: Tensor, *, summed: bool = False
) -> Tensor:
    """Return the graph of each target's −log p (T, B), or of their sum, from the layer's logits.

    The layer's own `losses` may be something else, such as a focal or a label-smoothed loss.
    """
    if type(output) is AdaptiveSoftmax:
        parts = output.choices(states, y, mask)
        return sum(cross_entropy(*part, summed=summed) for part in parts)
    logits = output.logits(states).reshape((y.size, -1))
    losses = T.nnet.crossentropy_softmax_1hot(logits, y.flatten())[0].reshape(y.shape) * mask
    return losses.sum() if summed else losses


def cross_entropy_graph(
    model: Network, x: Tensor, y: Tensor, mask: Tensor, start: Tensor
) -> list[Tensor]:
    states, final = model.forward(x, mask, start)
    return [cross_entropy(model.output, states, y, mask), final]


def has_stock_losses(model: Network) -> bool:
    """Return whether the output layer's `losses` build the graph of the plain cross-entropy."""

    def compare() -> bool:
        symbols = model.functions.symbols()
        arguments = T.tensor3(dtype=model.dtype), symbols["y"], symbols["mask"]
        graphs = [model.output.losses(*arguments)], [cross_entropy(model.output, *arguments)]
        return theano.scan_module.scan_utils.equal_computations(*graphs)

    return model.functions.cached(compare, key=has_stock_losses)
