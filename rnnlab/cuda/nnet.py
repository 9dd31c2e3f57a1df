"""Theano's softmax and cross-entropy ops on the GPU. Each works along the rows of a matrix."""

from theano.tensor.nnet import nnet

from rnnlab.cuda.array import DeviceArray, empty
from rnnlab.cuda.elementwise import copy, elementwise
from rnnlab.cuda.indexing import Selection
from rnnlab.cuda.reduction import MAX, SUM, argmax, reduce
from rnnlab.cuda.registry import Node, implements


def result_like(x: DeviceArray, node: Node) -> DeviceArray:
    return empty(x.shape, node.outputs[0].dtype)


def log_softmax(logits: DeviceArray) -> DeviceArray:
    """Replace each row of logits with its log-probabilities, in place and without overflow."""
    top = reduce(MAX, logits, [1])
    total = reduce(SUM, logits, [1], term="exp(x - top)", top=top, accumulator="float64")
    return elementwise("out = out - top - log(total);", logits, top=top, total=total)


def at_targets(matrix: DeviceArray, targets: DeviceArray) -> DeviceArray:
    """Return matrix[n, targets[n]] for each row n."""
    rows = elementwise("out = i;", empty(matrix.shape[:1], "int64"))
    return Selection(matrix, [rows, targets]).read()


def add_bias(node: Node, x: DeviceArray, bias: DeviceArray) -> DeviceArray:
    return elementwise("out = x + bias;", result_like(x, node), x=x, bias=bias)


@implements(nnet.LogSoftmax)
def run_log_softmax(node: Node, x: DeviceArray) -> DeviceArray:
    return log_softmax(copy(x))


@implements(nnet.Softmax, nnet.SoftmaxWithBias)
def softmax(node: Node, x: DeviceArray, *bias: DeviceArray) -> DeviceArray:
    logits = add_bias(node, x, *bias) if bias else copy(x)
    return elementwise("out = exp(out);", log_softmax(logits))


@implements(nnet.SoftmaxGrad)
def softmax_gradient(node: Node, dp: DeviceArray, p: DeviceArray) -> DeviceArray:
    mean = reduce(SUM, p, [1], term="x * dp", dp=dp, accumulator="float64")
    return elementwise("out = (dp - mean) * p;", result_like(p, node), dp=dp, p=p, mean=mean)


@implements(nnet.CrossentropySoftmaxArgmax1HotWithBias)
def softmax_cross_entropy(
    node: Node, x: DeviceArray, bias: DeviceArray, targets: DeviceArray
) -> list[DeviceArray]:
    """Return the cross-entropy, the probabilities, and the likeliest class of each row."""
    logits = add_bias(node, x, bias)
    likeliest = argmax(logits, reduce(MAX, logits, [1]), [1])[:, 0]
    logprobs = log_softmax(logits)
    losses = elementwise("out = -out;", at_targets(logprobs, targets))
    probabilities = elementwise("out = exp(out);", logprobs)
    return [losses, probabilities, copy(likeliest, node.outputs[2].dtype)]


def per_target(
    body: str, node: Node, dloss: DeviceArray, p: DeviceArray, targets: DeviceArray
) -> DeviceArray:
    """Return a loss's gradient, computed by the C in `body` for each of the probabilities p.

    `body` sets `out`, and may read `dloss`, `p` and `is_target`.
    """
    return elementwise(
        f"const bool is_target = i % classes == target;\n{body}",
        result_like(p, node),
        dloss=dloss[:, None] if dloss.ndim else dloss,
        p=p,
        target=targets[:, None],
        classes=p.shape[1],
    )


@implements(nnet.CrossentropySoftmax1HotWithBiasDx)
def softmax_cross_entropy_gradient(node: Node, *inputs: DeviceArray) -> DeviceArray:
    return per_target("out = dloss * (p - is_target);", node, *inputs)


@implements(nnet.CrossentropyCategorical1Hot)
def cross_entropy(node: Node, p: DeviceArray, targets: DeviceArray) -> DeviceArray:
    return elementwise("out = -log(out);", at_targets(p, targets))


@implements(nnet.CrossentropyCategorical1HotGrad)
def cross_entropy_gradient(node: Node, *inputs: DeviceArray) -> DeviceArray:
    return per_target("out = is_target ? -dloss / p : 0;", node, *inputs)
