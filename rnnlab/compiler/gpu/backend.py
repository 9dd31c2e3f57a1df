"""The back end for a CUDA GPU."""

import os
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from rnnlab.backend import Tensor
from rnnlab.compiler import calls
from rnnlab.compiler.backend import Platform
from rnnlab.compiler.fusing import FusedBackend
from rnnlab.compiler.gpu import device_cache, layer, update, words
from rnnlab.compiler.gpu.blas import Blas, blas
from rnnlab.compiler.gpu.device import Array
from rnnlab.compiler.gpu.dropout import GpuKeepMask
from rnnlab.compiler.gpu.kernel import DeferFetch, GpuKernel
from rnnlab.compiler.gpu.loops import STRATEGIES, Arrays, TimeLoop, rows_in_block
from rnnlab.compiler.update_tracer import TracedUpdate
from rnnlab.errors import UserError
from rnnlab.graph.dropout import KeepMask

LAUNCHERS: dict[str, Callable[..., list[Array]]] = {
    "embed": words.embed,
    "embed_grad": words.embed_grad,
    "transpose": words.transpose,
    "squared_norms": update.squared_norms,
}


class GpuBackend(FusedBackend):
    """`loop` is one of STRATEGIES. With none, each size of layer gets the fastest."""

    def __init__(self, *, tf32: bool = False, loop: str | None = None) -> None:
        super().__init__()
        self.tf32, self.loop = tf32, loop or os.getenv("LSTM_THEANO_GPU_LOOP")
        self.loops: dict[str, str] = {}  # the strategy for each size of layer
        if self.loop and self.loop not in STRATEGIES:
            known = ", ".join(STRATEGIES)
            raise UserError(f"LSTM_THEANO_GPU_LOOP is {known} or unset, not {self.loop}.")

    def kernel(self, call: calls.Call) -> GpuKernel:
        return GpuKernel(call, self.kernel, self.launcher(call, blas(self.tf32)))

    def launcher(self, call: calls.Call, cublas: Blas) -> Callable[..., list[Array]]:
        if isinstance(call, update.Updates):
            return partial(update.updates, call)
        if isinstance(call, calls.LayerForward | calls.LayerBackward):
            return partial(layer.run, call, TimeLoop(call.sweep, cublas), self.choose_strategy)
        if isinstance(call, calls.SoftmaxLosses):
            return partial(words.output_layer, cublas, gradient=isinstance(call, calls.SoftmaxCost))
        return LAUNCHERS[call.function]

    def choose_strategy(self, loop: TimeLoop, arrays: Arrays) -> str:
        B = arrays["mask"].shape[1]
        if not loop.fits_one_kernel(B):
            return "calls" if self.loop == "calls" else "graph"
        size = f"{loop.name}-{rows_in_block(B)}-rows{'-tf32' * self.tf32}"
        if not self.loop and self.loops.get(size) not in STRATEGIES:
            if (strategy := device_cache.load(size)) not in STRATEGIES:
                device_cache.store(size, strategy := loop.fastest_strategy(arrays))
            self.loops[size] = str(strategy)
        return self.loop or self.loops[size]

    def platform(self, before: Platform) -> Platform:
        """`loops` goes on filling, so each checkpoint has the choices made until then."""
        self.loops |= before.get("loops", {})
        return super().platform(before) | {"tf32": self.tf32, "loops": self.loops}

    def fuse_variable(self, variable: Tensor) -> Tensor | None:
        if type(op := variable.owner.op) is KeepMask:
            return GpuKeepMask(op.rate, op.place, op.ndim)(*variable.owner.inputs).transfer("cpu")
        return super().fuse_variable(variable)

    def squared_norm(self, gradients: list[Tensor]) -> Tensor:
        return self.kernel(update.SquaredNorms(len(gradients)))(*gradients)[0]

    def grouped(self, traced: list[TracedUpdate]) -> list[TracedUpdate]:
        """All the parameters that follow one rule share a launch."""
        alike = defaultdict(list)
        for one in traced:
            alike[(*one.call.results, *one.call.inputs)].append(one)
        return [
            TracedUpdate(
                update.Updates(group[0].call, len(group)),
                by_role([one.inputs for one in group]),
                by_role([one.targets for one in group]),
            )
            for group in alike.values()
        ]

    def deferred(self, number: Tensor) -> Tensor:
        return DeferFetch()(number)


def by_role(rows: list[list[Tensor]]) -> list[Tensor]:
    return [variable for column in zip(*rows, strict=True) for variable in column]
