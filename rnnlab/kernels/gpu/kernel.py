"""The bridge from a Python function that launches work on the card to a Theano Op."""

from typing import Any

from rnnlab.backend import Tensor, theano
from rnnlab.kernels.calls import Call, Kernel
from rnnlab.kernels.gpu import device, layer


class GpuKernel(Kernel):
    """To the rest of the graph its arrays are the host's. Theano then drops the transfers."""

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self.key = str(id(call))

    def make_node(self, *values: Any) -> Any:
        node, gpuarray = super().make_node(*values), theano.gpuarray
        outputs = [gpuarray.GpuArrayType(v.dtype, v.broadcastable)() for v in node.outputs]
        return theano.Apply(self, list(map(to_card, node.inputs)), outputs)

    def __call__(self, *values: Any, **options: Any) -> Any:
        return [output.transfer("cpu") for output in super().__call__(*values)]

    def L_op(self, inputs: list[Tensor], outputs: list[Tensor], d: list[Tensor]) -> list[Tensor]:
        gradients = super().L_op(inputs, outputs, d)
        return [to_card(g) if hasattr(g, "dtype") else g for g in gradients]

    def perform(self, node: Any, inputs: list[Any], outputs: list[list[Any]]) -> None:
        arrays = dict(
            zip(self.call.inputs, map(device.pygpu().ascontiguousarray, inputs), strict=True)
        )
        with device.context():
            layer.run(self.call, arrays)
        for name, output in zip(self.call.outputs, outputs, strict=True):
            output[0] = arrays[name]


def to_card(variable: Tensor) -> Tensor:
    return theano.gpuarray.as_gpuarray_variable(variable, None)
