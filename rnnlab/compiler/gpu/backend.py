"""The back end for a CUDA card."""

import os
from collections import defaultdict
from functools import partial
from typing import Any

from rnnlab.backend import Tensor
from rnnlab.compiler import calls
from rnnlab.compiler.fusing import FusedBackend
from rnnlab.compiler.gpu import layer, record, update, words
from rnnlab.compiler.gpu.blas import blas
from rnnlab.compiler.gpu.dropout import GpuKeepMask
from rnnlab.compiler.gpu.kernel import GpuKernel, LeaveOnCard
from rnnlab.compiler.gpu.loops import WAYS, Arrays, TimeLoop, rows_in_block
from rnnlab.compiler.update_tracer import Traced
from rnnlab.errors import UserError
from rnnlab.graph.dropout import KeepMask


class GpuBackend(FusedBackend):
    """`loop` is one of WAYS. With none, each size of layer gets the fastest."""

    def __init__(self, *, tf32: bool = False, loop: str | None = None) -> None:
        super().__init__()
        self.tf32, self.loop = tf32, loop or os.getenv("LSTM_THEANO_GPU_LOOP")
        self.loops: dict[str, str] = {}
        if self.loop and self.loop not in WAYS:
            raise UserError(f"LSTM_THEANO_GPU_LOOP is {', '.join(WAYS)} or unset, not {self.loop}.")

    def kernel(self, call: calls.Call) -> GpuKernel:
        output_layer = partial(words.output_layer, blas(self.tf32))
        run: Any = {
            "embed": words.embed,
            "embed_grad": words.embed_grad,
            "transpose": words.transpose,
            "softmax_losses": partial(output_layer, gradient=False),
            "softmax_cost": partial(output_layer, gradient=True),
            "squared_norms": update.squared_norms,
        }.get(call.function)
        if isinstance(call, update.Updates):
            run = partial(update.updates, call)
        elif isinstance(call, calls.LayerForward | calls.LayerBackward):
            run = partial(layer.run, call, TimeLoop(call.sweep, blas(self.tf32)), self.choose_loop)
        return GpuKernel(call, self.kernel, run)

    def choose_loop(self, loop: TimeLoop, arrays: Arrays) -> str:
        B = arrays["mask"].shape[1]
        if not loop.fits_one_kernel(B):
            return "calls" if self.loop == "calls" else "graph"
        size = f"{loop.title}-{rows_in_block(B)}-rows{'-tf32' * self.tf32}"
        if not self.loop and self.loops.get(size) not in WAYS:
            if (way := record.recall(size)) not in WAYS:
                record.remember(size, way := loop.fastest(arrays))
            self.loops[size] = str(way)
        return self.loop or self.loops[size]

    def platform(self, before: dict[str, Any]) -> dict[str, Any]:
        """`loops` goes on filling, so each checkpoint has the choices made until then."""
        self.loops |= before.get("loops", {})
        return super().platform(before) | {"tf32": self.tf32, "loops": self.loops}

    def other_part(self, variable: Tensor) -> Tensor | None:
        if type(op := variable.owner.op) is KeepMask:
            return GpuKeepMask(op.rate, op.place, op.ndim)(*variable.owner.inputs).transfer("cpu")
        return super().other_part(variable)

    def squared_norm(self, gradients: list[Tensor]) -> Tensor:
        return self.kernel(update.SquaredNorms(len(gradients)))(*gradients)[0]

    def grouped(self, traced: list[Traced]) -> list[Traced]:
        """All the parameters that follow one rule share a launch."""
        alike = defaultdict(list)
        for one in traced:
            alike[(*one.call.results, *one.call.inputs)].append(one)
        return [
            Traced(
                update.Updates(group[0].call, len(group)),
                by_role([one.inputs for one in group]),
                by_role([one.targets for one in group]),
            )
            for group in alike.values()
        ]

    def deferred(self, number: Tensor) -> Tensor:
        return LeaveOnCard()(number)


def by_role(rows: list[list[Tensor]]) -> list[Tensor]:
    return [variable for column in zip(*rows, strict=True) for variable in column]
