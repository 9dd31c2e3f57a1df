"""A layer's loop over time on the GPU: for each product with W, one BLAS call and one kernel.

`scan` would launch a kernel for each gate, and several more for each gate's gradient.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from rnnlab.backend import T, Tensor, theano
from rnnlab.graph.cell import Cell
from rnnlab.graph.gpu_kernel import GpuArray, empty, gpu_variable, launcher, plain, pygpu, to_gpu
from rnnlab.graph.gpu_step import Step

Arrays = dict[str, GpuArray]

traced = cache(Step)


def gpu_sequence(
    cell: Cell, Ux: Tensor, mask: Tensor, start: Tensor, W: Tensor, P: Tensor | None
) -> Tensor:
    """From Ux (T, B, G·H) and W (G·H, H): the states (S, T + 1, B, H), `start` being the first."""
    inputs = [Ux, T.cast(mask, Ux.dtype), start, W] + ([] if P is None else [P])
    return GpuSequence(cell, Ux.dtype)(*inputs)[0].transfer("cpu")  # Theano drops the transfer


class Loop(theano.Op):
    """What the way forward and the way back have in common. Arrays go by the kernels' names."""

    __props__ = ("cell", "dtype")

    def __init__(self, cell: Cell, dtype: str) -> None:
        self.cell, self.dtype = cell, dtype
        self.given = ["Ux", "mask", "start", "W"] + ["P"] * bool(cell.peepholes)
        count = len(self.step.products)
        self.saved = {"trace": 4} | {f"Wv{p}": 3 for p in range(count)}  # with their ranks
        self.saved |= {f"v{p}": 3 for p in range(1, count)}

    @property
    def step(self) -> Step:
        return traced(self.cell, self.dtype)

    def __str__(self) -> str:
        return f"{type(self).__name__}{{{self.cell.name}}}"

    def apply_to(self, inputs: tuple[Tensor, ...], ranks: list[int]) -> Any:
        outputs = [gpu_variable(self.dtype, rank) for rank in ranks]
        return theano.Apply(self, [to_gpu(x) for x in inputs], outputs)

    def gate_rows(self, W: GpuArray) -> list[GpuArray]:
        """Each product's part of W, or of its gradient."""
        H = W.shape[1]
        return [W[product.first_gate * H : product.end_gate * H] for product in self.step.products]

    def factors(self, trace: GpuArray, arrays: Arrays, prefix: str) -> list[GpuArray]:
        """Each product's v (T, B, H), or its gradient."""
        others = range(1, len(self.step.products))
        return [trace[0, :-1], *(arrays[f"{prefix}{p}"] for p in others)]

    def kernels(self, bodies: list[str], arrays: Arrays) -> list[Callable[..., None]]:
        """Functions of t, T, B and H."""
        count = arrays["start"][0].size
        return [
            launcher(body, count, {k: a for k, a in arrays.items() if f"{k}[" in body}, "tTBH")
            for body in bodies
        ]


class GpuSequence(Loop):
    def make_node(self, *inputs: Tensor) -> Any:
        return self.apply_to(inputs, list(self.saved.values()))

    def perform(self, node: Any, inputs: list[GpuArray], outputs: list[list[Any]]) -> None:
        a = dict(zip(self.given, map(plain, inputs), strict=True))
        steps, (S, B, H) = len(a["Ux"]), a["start"].shape
        if (a["Ux"].shape[1:], a["mask"].shape) != ((B, self.cell.gates * H), (steps, B)):
            raise ValueError(f"{self}: the shapes do not fit")
        Ws = self.gate_rows(a["W"])
        a["trace"] = empty((S, steps + 1, B, H), self.dtype)
        a["trace"][:, 0] = a["start"]
        for p, W in enumerate(Ws):
            a[f"Wv{p}"] = empty((steps, B, len(W)), self.dtype)
            if p:
                a[f"v{p}"] = empty((steps, B, H), self.dtype)

        gemm, kernels = pygpu().blas.gemm, self.kernels(self.step.forward, a)
        vs, Wvs = self.factors(a["trace"], a, "v"), [a[f"Wv{p}"] for p in range(len(Ws))]
        stages = list(zip(vs, Ws, Wvs, kernels, strict=True))
        for t in range(steps):
            for v, W, Wv, kernel in stages:
                gemm(1, v[t], W, 0, Wv[t], trans_b=True, overwrite_c=True)
                kernel(t, steps, B, H)
        for output, name in zip(outputs, self.saved, strict=True):
            output[0] = a[name]

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[name != "mask" and out == "trace" for out in self.saved] for name in self.given]

    def L_op(
        self, inputs: list[Tensor], outputs: list[Tensor], gradients: list[Tensor]
    ) -> list[Tensor]:
        way_back = GpuSequenceGrad(self.cell, self.dtype)
        dUx, dstart, dW, *dP = way_back(*inputs, *outputs, gradients[0])
        dP = [to_gpu(d.sum(axis=0).reshape(inputs[-1].shape)) for d in dP]
        return [dUx, theano.gradient.disconnected_type(), dstart, dW, *dP]


class GpuSequenceGrad(Loop):
    """dUx, dstart, dW, and any dP as (T·B, 3·H), yet to be summed."""

    def make_node(self, *inputs: Tensor) -> Any:
        return self.apply_to(inputs, [3, 3, 2] + [2] * bool(self.cell.peepholes))

    def perform(self, node: Any, inputs: list[GpuArray], outputs: list[list[Any]]) -> None:
        a = dict(zip([*self.given, *self.saved], map(plain, inputs[:-1]), strict=True))
        steps, (_, B, H) = len(a["Ux"]), a["start"].shape
        a["dtrace"] = inputs[-1].copy(order="C")  # each step adds to the one before it
        for name in {"Ux", "W", *self.saved} - {"trace"}:
            a["d" + name] = empty(a[name].shape, self.dtype)
        if "P" in a:
            a["dP"] = empty((steps * B, a["P"].size), self.dtype)

        gemm, kernels = pygpu().blas.gemm, self.kernels(self.step.backward, a)
        Ws = self.gate_rows(a["W"])
        dvs, dWvs = self.factors(a["dtrace"], a, "dv"), [a[f"dWv{p}"] for p in range(len(Ws))]
        stages = list(enumerate(zip(dvs, Ws, dWvs, kernels, strict=True)))
        for t in reversed(range(steps)):
            for p, (dv, W, dWv, kernel) in reversed(stages):
                kernel(t, steps, B, H)
                gemm(1, dWv[t], W, 0 if p else 1, dv[t], overwrite_c=True)
        vs = self.factors(a["trace"], a, "v")
        for v, dWv, dW in zip(vs, dWvs, self.gate_rows(a["dW"]), strict=True):
            v, dWv = v.reshape((steps * B, H)), dWv.reshape((steps * B, len(dW)))
            gemm(1, dWv, v, 0, dW, trans_a=True, overwrite_c=True)

        a["dstart"] = a["dtrace"][:, 0]
        for output, name in zip(outputs, ["dUx", "dstart", "dW", "dP"], strict=False):
            output[0] = a[name]
