"""The bridge from a Python function that launches work on the GPU to a Theano Op."""

from collections.abc import Callable

import numpy as np

from rnnlab.backend import Node, Tensor, theano
from rnnlab.compiler.calls import Call, Kernel, MakeOp, Tensors
from rnnlab.compiler.gpu import device
from rnnlab.compiler.gpu.device import Array

OF_THE_BATCH = ("ids", "y", "weights")


class GpuKernel(Kernel):
    """To the rest of the graph its arrays are the host's. Theano then drops the transfers."""

    def __init__(self, call: Call, sibling: MakeOp, run: Callable[..., list[Array]]) -> None:
        super().__init__(call)
        self.key, self.sibling, self.run = str(id(self)), sibling, run

    def make_node(self, *values: Tensor) -> Node:
        node = super().make_node(*values)
        given = dict(zip(self.call.inputs, node.inputs, strict=True))
        sources = {k: set(theano.gof.graph.inputs([given[k]])) for k in given.keys() & OF_THE_BATCH}
        for source in set().union(*sources.values()):
            source.tag.target = "cpu"  # or Theano would send it up, and fetch a part of it back
        on_host = ("y", "weights") if depends_on_targets(sources) else ()
        inputs = [v if name in on_host else to_gpu(v) for name, v in given.items()]
        outputs = [theano.gpuarray.GpuArrayType(v.dtype, v.broadcastable)() for v in node.outputs]
        return theano.Apply(self, inputs, outputs)

    def __call__(self, *values: Tensor, **options: object) -> Tensors:
        return [output.transfer("cpu") for output in super().__call__(*values)]

    def L_op(self, inputs: Tensors, outputs: Tensors, d: Tensors) -> Tensors:
        sent = theano.gpuarray.GpuFromHost
        d = [v.owner.inputs[0] if v.owner and isinstance(v.owner.op, sent) else v for v in d]
        gradients = super().L_op(inputs, outputs, d)
        return [to_gpu(g) if hasattr(g, "dtype") else g for g in gradients]

    def perform(self, node: Node, inputs: list[Array], outputs: list[list[object]]) -> None:
        with device.context():
            results = self.run(*(a if a.flags.c_contiguous else a.copy("C") for a in inputs))
        for output, result in zip(outputs, results, strict=True):
            output[0] = result


def depends_on_targets(sources: dict[str, set[Tensor]]) -> bool:
    """Whether a softmax's weights do, in which case most of them may be 0."""
    shared = sources.get("y", set()) & sources.get("weights", set())
    return any(not isinstance(source, theano.Constant) for source in shared)


def to_gpu(variable: Tensor) -> Tensor:
    return theano.gpuarray.as_gpuarray_variable(variable, None)


class GpuScalar:
    """A number that the GPU may not have computed yet. `float` waits for it."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def __float__(self) -> float:
        return float(np.asarray(self.array))


class DeferFetch(theano.Op):
    __props__ = ()

    def make_node(self, number: Tensor) -> Node:
        return theano.Apply(self, [to_gpu(number)], [theano.gof.generic()])

    def perform(self, node: Node, inputs: list[Array], outputs: list[list[object]]) -> None:
        outputs[0][0] = GpuScalar(inputs[0].copy())  # Theano may use the array again
