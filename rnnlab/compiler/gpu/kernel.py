"""The fused kernels as Theano ops that the GPU's linker can run."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from rnnlab.backend import Node, Tensor, theano
from rnnlab.compiler.calls import Call, Kernel, MakeOp
from rnnlab.cuda import launch
from rnnlab.cuda.array import DeviceArray
from rnnlab.cuda.elementwise import C_TYPES, contiguous
from rnnlab.cuda.registry import FACTORIES, Implementation

Launcher = Callable[..., list[DeviceArray]]  # maps a kernel's input arrays to its outputs


@cache
def read_source(name: str) -> str:
    return Path(__file__).with_name(f"{name}.cu").read_text(encoding="utf-8")


@cache
def compile_kernel(
    code: str, name: str, dtype: np.dtype, shared_bytes: int = 0
) -> Callable[..., None]:
    """Compile a CUDA kernel and return its launcher, with common.cu included and `real` = dtype."""
    source = f"typedef {C_TYPES[dtype.name]} real;\n{read_source('common')}\n{code}"
    return launch.kernel(source, name, shared_bytes)


class GpuKernel(Kernel):
    def __init__(self, call: Call, sibling: MakeOp, launcher: Launcher) -> None:
        super().__init__(call)
        self.key, self.sibling, self.launcher = str(id(self)), sibling, launcher

    def do_constant_folding(self, node: Node) -> bool:
        return False

    def run(self, *inputs: DeviceArray | np.ndarray) -> list[DeviceArray]:
        return self.launcher(*(contiguous(a) if isinstance(a, DeviceArray) else a for a in inputs))


def implement_kernel(node: Node) -> Implementation:
    names = list(node.op.call.inputs)
    given = dict(zip(names, node.inputs, strict=True))
    is_sparse = "weights" in given and share_an_input(given["y"], given["weights"])
    host_inputs = [names.index("y"), names.index("weights")] if is_sparse else []
    return Implementation(node.op.run, host_inputs, is_gpu_only=True)


def share_an_input(targets: Tensor, weights: Tensor) -> bool:
    """Return whether a softmax's targets and loss weights are computed from a common input.

    If so, as in an adaptive softmax's tail, most weights may be 0, and the host picks out the
    positions that count.
    """
    return not data_inputs(targets).isdisjoint(data_inputs(weights))


def data_inputs(variable: Tensor) -> set[Tensor]:
    """Return the graph's inputs whose values, and not just shapes, the variable depends on."""
    graph, shape_ops = theano.gof.graph, (theano.compile.Shape, theano.compile.Shape_i)
    ancestors = graph.ancestors([variable])
    shapes = [v for v in ancestors if v.owner and isinstance(v.owner.op, shape_ops)]
    found = graph.inputs([variable], blockers=shapes)
    return {v for v in found if not isinstance(v, theano.Constant)}


FACTORIES[GpuKernel] = implement_kernel
