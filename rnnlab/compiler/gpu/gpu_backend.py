"""The back end for a CUDA GPU."""

import os
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from rnnlab.backend import Function, Tensor
from rnnlab.compiler import calls
from rnnlab.compiler.fusing import FusedBackend
from rnnlab.compiler.gpu import device_cache, layer, rows, update, words
from rnnlab.compiler.gpu.blas import Blas, blas
from rnnlab.compiler.gpu.device import Array
from rnnlab.compiler.gpu.dropout import GpuKeepMask
from rnnlab.compiler.gpu.kernel import DeferFetch, GpuKernel
from rnnlab.compiler.gpu.loops import STRATEGIES, Arrays, TimeLoop, rows_in_block
from rnnlab.compiler.gpu.replay import Replay
from rnnlab.compiler.plain_backend import Platform
from rnnlab.compiler.update_tracer import TracedUpdate
from rnnlab.errors import UserError
from rnnlab.graph.dropout import KeepMask
from rnnlab.text.batches import Batch

LAUNCHERS: dict[str, Callable[..., list[Array]]] = {
    "embed": words.embed,
    "embed_grad": words.embed_grad,
    "transpose": words.transpose,
    "squared_norms": update.squared_norms,
}


class GpuBackend(FusedBackend):
    """`loop` is one of STRATEGIES. With none, each size of layer gets the fastest."""

    row_alignment, row_parts = 4, 256

    def __init__(self, precision: str = "float32", loop: str | None = None) -> None:
        super().__init__()
        self.precision, self.loop = precision, loop or os.getenv("LSTM_THEANO_GPU_LOOP")
        self.failed = {part for part in ("graphs", "loop") if device_cache.load(part) == "failed"}
        self.loops: dict[str, str] = {}  # the strategy for each size of layer
        if self.loop and self.loop not in STRATEGIES:
            known = ", ".join(STRATEGIES)
            raise UserError(f"LSTM_THEANO_GPU_LOOP is {known} or unset, not {self.loop}.")

    def kernel(self, call: calls.Call) -> GpuKernel:
        return GpuKernel(call, self.kernel, self.launcher(call, blas(self.precision)))

    def launcher(self, call: calls.Call, cublas: Blas) -> Callable[..., list[Array]]:
        if isinstance(call, update.Updates):
            return partial(update.updates, call)
        if isinstance(call, calls.LayerForward | calls.LayerBackward):
            return partial(layer.run, call, TimeLoop(call.sweep, cublas), self.choose_strategy)
        if isinstance(call, calls.SoftmaxLosses):
            return partial(words.output_layer, cublas, gradient=isinstance(call, calls.SoftmaxCost))
        if isinstance(call, calls.Products):
            return partial(update.products, cublas, call.transposed)
        if isinstance(call, calls.Product):
            return partial(rows.dot, call, cublas)
        if isinstance(call, calls.Rows):
            return partial(rows.rows, call)
        return LAUNCHERS[call.function]

    def choose_strategy(self, loop: TimeLoop, arrays: Arrays) -> str:
        B = arrays["mask"].shape[1]
        if not loop.fits_one_kernel(B) or "loop" in self.failed:
            return "calls" if self.loop == "calls" else "graph"
        if "graphs" in self.failed:
            return self.loop or "kernel"
        size = f"{loop.name}-{rows_in_block(B)}-rows-{self.precision}".removesuffix("-float32")
        if not self.loop and self.loops.get(size) not in STRATEGIES:
            if (strategy := device_cache.load(size)) not in STRATEGIES:
                device_cache.store(size, strategy := loop.fastest_strategy(arrays))
            self.loops[size] = str(strategy)
        return self.loop or self.loops[size]

    def platform(self, before: Platform) -> Platform:
        """`loops` goes on filling, so each checkpoint has the choices made until then."""
        self.loops |= before.get("loops", {})
        narrow = {self.precision: True} if self.precision in ("bf16", "fp16") else {}
        return (
            super().platform(before)
            | {"tf32": self.precision == "tf32", "loops": self.loops}
            | narrow
        )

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
            rule = *one.call.results, *one.call.inputs
            alike[rule].append(one)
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

    def replayed(self, step: Function) -> Function:
        return step if self.loop == "calls" or "graphs" in self.failed else Replay(step)

    def bucketed(self, batch: Batch) -> Batch:
        T, B = batch["mask"].shape if batch.keys() == {"x", "y", "mask"} else (0, 0)
        if bucket(T) == T or any(array.shape != (T, B) for array in batch.values()):
            return batch
        padded = {name: np.zeros((bucket(T), B), array.dtype) for name, array in batch.items()}
        for name, array in batch.items():
            padded[name][-T:] = array
        return padded

    def describe(self, cell: str) -> str:
        products = f" cuBLAS multiplies in {self.precision}, and adds in float32."
        return super().describe(cell) + products * (self.precision != "float32")


def bucket(length: int) -> int:
    """Even up to 16, and then four to each doubling: 20, 24, 28, 32, 40, 48, ..."""
    return length + -length % max(2, (1 << (length - 1).bit_length()) // 8)


def by_role(calls: list[list[Tensor]]) -> list[Tensor]:
    return [variable for column in zip(*calls, strict=True) for variable in column]
