"""The back end for a CUDA GPU."""

import os
from collections import defaultdict
from functools import partial

import numpy as np

from rnnlab.backend import Function, Tensor
from rnnlab.compiler import calls
from rnnlab.compiler.attention import AttentionCall
from rnnlab.compiler.fusing import FusedBackend
from rnnlab.compiler.gpu import (
    attention,
    device_cache,
    embedding_softmax,
    heads,
    layer,
    rows,
    update,
)
from rnnlab.compiler.gpu.kernel import GpuKernel, Launcher
from rnnlab.compiler.gpu.loops import STRATEGIES, Arrays, TimeLoop, rows_in_block
from rnnlab.compiler.heads.calls import HeadsCall
from rnnlab.compiler.plain_backend import Platform
from rnnlab.compiler.update_tracer import TracedUpdate
from rnnlab.cuda.blas import Blas, blas
from rnnlab.cuda.linker import Deferred
from rnnlab.errors import UserError
from rnnlab.text.batches import Batch

LAUNCHERS: dict[str, Launcher] = {
    "embed": embedding_softmax.embed,
    "embed_grad": embedding_softmax.embed_grad,
    "transpose": embedding_softmax.transpose,
    "squared_norms": update.squared_norms,
}


class GpuBackend(FusedBackend):
    """Runs a model's fused kernels on the GPU.

    `loop` forces one of the strategies in loops.py for every layer's loop over time. By default
    they are timed once for each size of layer, and the fastest is used.
    """

    row_alignment, state_row_padding, row_parts = 4, 1, 256

    def __init__(self, precision: str = "float32", loop: str | None = None) -> None:
        super().__init__()
        self.precision, self.loop = precision, loop or os.getenv("LSTM_THEANO_GPU_LOOP")
        self.failed = {part for part in ("graphs", "loop") if device_cache.load(part) == "failed"}
        # How the loop over time runs, for each size of layer: one of STRATEGIES.
        self.loops: dict[str, str] = {}
        if self.loop and self.loop not in STRATEGIES:
            known = ", ".join(STRATEGIES)
            raise UserError(f"LSTM_THEANO_GPU_LOOP is {known} or unset, not {self.loop}.")

    def kernel(self, call: calls.Call) -> GpuKernel:
        return GpuKernel(call, self.kernel, self.launcher(call, blas(self.precision)))

    def launcher(self, call: calls.Call, cublas: Blas) -> Launcher:
        """Return the function that queues a kernel's work on the GPU."""
        if isinstance(call, update.Updates):
            return partial(update.updates, call)
        if isinstance(call, calls.LayerForward | calls.LayerBackward):
            return partial(layer.run, call, TimeLoop(call.sweep, cublas), self.choose_strategy)
        if isinstance(call, HeadsCall):
            return partial(heads.run, call)
        if isinstance(call, AttentionCall):
            return partial(attention.run, call)
        if isinstance(call, calls.SoftmaxLosses):
            gradient = isinstance(call, calls.SoftmaxCost)
            return partial(embedding_softmax.output_layer, cublas, gradient=gradient)
        if isinstance(call, calls.Products):
            return partial(update.products, cublas, call.transposed)
        if isinstance(call, calls.Product):
            return partial(rows.dot, call, cublas)
        if isinstance(call, calls.Rows):
            return partial(rows.rows, call)
        return LAUNCHERS[call.function]

    def choose_strategy(self, loop: TimeLoop, arrays: Arrays) -> str:
        """Return how to run a layer's loop over time: "kernel", "graph" or "calls".

        That is the user's choice if it can run, or else the fastest one that has not failed the
        GPU's check.
        """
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
        """Return the choices that affect rounding, which a checkpoint records.

        The result holds `self.loops` itself, so it also shows the loop strategies that are chosen
        later.
        """
        self.loops |= before.get("loops", {})
        narrow = {self.precision: True} if self.precision in ("bf16", "fp16") else {}
        return (
            super().platform(before)
            | {"tf32": self.precision == "tf32", "loops": self.loops}
            | narrow
        )

    def squared_norm(self, gradients: list[Tensor]) -> Tensor:
        return self.kernel(update.SquaredNorms(len(gradients)))(*gradients)[0]

    def grouped(self, traced: list[TracedUpdate]) -> list[TracedUpdate]:
        """Merge the updates of all the parameters that follow the same rule into one launch."""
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
        return Deferred()(number)

    def replayed(self, step: Function) -> Function:
        if self.loop != "calls" and "graphs" not in self.failed:
            step.fn.use_cuda_graphs()
        return step

    def bucketed(self, batch: Batch) -> Batch:
        """Pad a language model's batch at the start, so that few lengths need a CUDA graph."""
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
    """Round a sentence's length up, so that few shapes need a CUDA graph.

    Lengths are even up to 16, and then there are four to each doubling: 20, 24, 28, 32, 40, ...
    """
    return length + -length % max(2, (1 << (length - 1).bit_length()) // 8)


def by_role(calls: list[list[Tensor]]) -> list[Tensor]:
    """Return the first argument of every call, then the second of every call, and so on."""
    return [variable for column in zip(*calls, strict=True) for variable in column]
