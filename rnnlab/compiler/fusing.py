"""Finds the parts of a graph that kernels can compute and replaces them, for CPUs and GPUs."""

import logging
from abc import ABC, abstractmethod
from collections import defaultdict
from functools import cache, partial
from operator import getitem

from rnnlab.backend import Node, T, Tensor, theano
from rnnlab.compiler import calls
from rnnlab.compiler.attention import fuse_attention
from rnnlab.compiler.expression import Untraceable
from rnnlab.compiler.heads.fusing import fuse_heads, has_heads
from rnnlab.compiler.plain_backend import Backend
from rnnlab.compiler.row_tracer import fuse_rows
from rnnlab.compiler.schedule import Forward
from rnnlab.compiler.tracer import split_by_counts, trace
from rnnlab.compiler.unfused_ops import (
    OUTPUT_LAYER,
    unfused_expensive_ops,
    unfused_layers,
    unfused_loops,
    unfused_update_rule,
)
from rnnlab.compiler.update_tracer import TracedUpdate, trace_updates
from rnnlab.graph.optimizer_state import Updates
from rnnlab.graph.rewriting import match, read_loop, rewrite, scan_behind
from rnnlab.graph.stabilizing import RowMaximum, stabilized

log = logging.getLogger(__name__)


class FusedBackend(Backend, ABC):
    """A back end that uses kernels. A subclass supplies the kernels for its device."""

    has_kernels = True
    row_alignment = 1  # Rows of a layer's work arrays are padded to a multiple of this.
    state_row_padding = 0  # the extra entries in each row of a matrix-valued state
    row_parts = 32  # the number of chunks into which a row-wise kernel divides its rows

    def __init__(self) -> None:
        self.unfused: set[str] = set()  # the names of cells that still run under theano.scan
        # The names of the parts of the most recently fused graph that no kernel replaced.
        self.unfused_in_graph: list[str] = []
        # The names of the parts of the most recently fused training step that no kernel replaced.
        self.unfused_in_step: list[str] = []

    @abstractmethod
    def kernel(self, call: calls.Call) -> calls.Kernel:
        """Return the Theano op that runs the kernel for `call` on the back end's device."""

    @abstractmethod
    def squared_norm(self, gradients: list[Tensor]) -> Tensor:
        """Return the sum of the squares of all the gradients' entries, computed by kernels."""

    def fuse(self, outputs: list[Tensor]) -> list[Tensor]:
        needed = traces_needed(outputs)
        traces_of = cache(lambda node: self.layer(node, needed[id(node.op)]))

        def state_trace(variable: Tensor) -> Tensor | None:
            traces = (node := scan_behind(variable)) and traces_of(node)
            return traces[variable.owner.inputs[0].index] if traces else None

        # Match the summed cost first, or its per-token losses would match a slower kernel.
        cost = partial(self.output_layer, call=calls.SoftmaxCost())
        fused = rewrite(rewrite(outputs, cost), state_trace, self.fuse_variable)
        fused = rewrite(fused, partial(fuse_attention, kernel=self.kernel))
        self.unfused |= unfused_loops(fused)
        self.unfused_in_graph = unfused_layers(fused)
        fused = rewrite(rewrite(fused, self.dot), self.flat_dot, self.products, softmax_shift)
        fused = fuse_rows(stabilized(fused), self.kernel, self.row_parts)
        self.unfused_in_graph += unfused_expensive_ops(fused)
        return fused

    def dot(self, variable: Tensor) -> Tensor | None:
        """Return a kernel's result if the variable is a 3-D array times a matrix, or else None."""
        found = match(variable, T.dot, "f3 f2")
        return self.product(*found) if found else None

    def flat_dot(self, variable: Tensor) -> Tensor | None:
        """Return a kernel's result if the variable is a product of two matrices, or else None."""
        if not (found := match(variable, T.dot, "f2 f2")):
            return None
        y = self.product(T.unbroadcast(T.shape_padleft(found[0]), 0), found[1])
        return T.addbroadcast(y, 0).dimshuffle(1, 2)

    def product(self, x: Tensor, M: Tensor) -> Tensor:
        found = match(M, T.transpose, "f2")
        x = T.cast(x, theano.scalar.upcast(x.dtype, M.dtype))
        return self.kernel(calls.Product(bool(found)))(x, *(found or [M]))[0]

    def layer(self, node: Node, traced: set[int]) -> list[Tensor] | None:
        """Replace a `scan` with a kernel, and return each state's values at all time steps.

        A state whose index is not in `traced` may get only its last value. If no kernel can run the
        loop, this warns and returns None.
        """
        reason = Untraceable("its scan has other sequences, outputs or options")
        if loop := read_loop(node):
            try:
                step, inputs = trace(loop)
            except Untraceable as failure:
                reason = failure
            else:
                traces = self.kernel(calls.LayerForward(Forward(step, self.row_alignment)))(*inputs)
                return [
                    T.concatenate(blocks, axis=2) for blocks in split_by_counts(traces, step.blocks)
                ]
            try:
                return fuse_heads(loop, traced, self.kernel, self.state_row_padding)
            except Untraceable as failure:
                reason = failure if has_heads(loop) else reason
        if node.op.name not in self.unfused:
            log.warning("No kernels for %s.step, because %s.", node.op.name, reason)
        self.unfused.add(node.op.name)
        return None

    def fuse_variable(self, variable: Tensor) -> Tensor | None:
        """Return a kernel's result if the variable is an embedding lookup or the softmax losses."""
        if found := match(variable, calls.Embed.plain, "f2 i2"):
            return self.embed(*found)
        if found := match(variable, getitem, "f2 i2") or match(variable, getitem, "f1 i2"):
            return self.look_up(*found)
        return self.output_layer(variable, calls.SoftmaxLosses())

    def look_up(self, table: Tensor, ids: Tensor) -> Tensor:
        """Return `table[ids]` computed by the embedding kernel. Negative ids count from the end."""
        ids = T.switch(ids < 0, ids + table.shape[0].astype(ids.dtype), ids)
        if table.ndim == 2:
            return self.embed(T.transpose(table), ids)
        row = T.unbroadcast(T.shape_padleft(table), 0)
        return T.addbroadcast(self.embed(row, ids), 2).dimshuffle(0, 1)

    def embed(self, E: Tensor, ids: Tensor) -> Tensor:
        return self.kernel(calls.Embed())(E, ids)[0]

    def transposed(self, E: Tensor) -> Tensor:
        return self.kernel(calls.Transpose())(E)[0]

    def output_layer(self, variable: Tensor, call: calls.SoftmaxLosses) -> Tensor | None:
        """Return the kernel's result if the variable is the softmax loss that `call` computes."""
        if not (found := match(variable, call.plain, "f3 f2 f1 i2 f2")):
            return None
        if tied := match(found[1], T.transpose, "f2"):
            found[1] = self.transposed(*tied)
        return self.kernel(call)(*found)[0]

    def fuse_updates(self, updates: Updates, gradients: list[Tensor]) -> Updates:
        kinds = " ".join(f"f{gradient.ndim}" for gradient in gradients)

        def norm(variable: Tensor) -> Tensor | None:
            found = match(variable, sum_of_squares, kinds)
            return self.squared_norm(found) if found == gradients else None

        variables, values = zip(*updates, strict=True)
        stable = stabilized(values, inputs=gradients)
        rewritten = rewrite(stable, norm, self.products, inputs=gradients)
        new_values = dict(zip(variables, rewritten, strict=True))
        fused: dict[Tensor, Tensor | None] = dict(new_values)
        for traced in self.grouped(list(trace_updates(new_values, gradients))):
            fused |= dict.fromkeys(traced.targets) | self.update(traced, new_values)
        updates = [(variable, value) for variable, value in fused.items() if value is not None]
        unfused_rule = unfused_update_rule(gradients, [value for _, value in updates])
        self.unfused_in_step = self.unfused_in_graph + unfused_rule
        return updates

    def products(self, variable: Tensor) -> Tensor | None:
        """Return a kernel's result if the variable is a batched matrix product, or else None.

        Theano's own op would use BLAS, which gets only one thread while our kernels are in use.
        """
        is_product = isinstance(variable.owner.op, T.blas.BatchedDot) and variable.ndim == 3
        if not (is_product and variable.dtype in T.float_dtypes):
            return None
        A, B = (T.cast(factor, variable.dtype) for factor in variable.owner.inputs)
        found = match(B, each_transposed, "f3")
        return self.kernel(calls.Products(bool(found)))(A, *(found or [B]))[0]

    def update(
        self, traced: TracedUpdate, new_values: dict[Tensor, Tensor]
    ) -> dict[Tensor, Tensor]:
        """Return the new value of each variable that this update kernel overwrites.

        `new_values` maps every variable that the step updates to its new value, before fusion.
        """
        return dict(zip(traced.targets, self.kernel(traced.call)(*traced.inputs), strict=True))

    def grouped(self, traced: list[TracedUpdate]) -> list[TracedUpdate]:
        """Return the optimizer's kernel calls unchanged. A GPU merges those that share a rule."""
        return traced

    def describe(self, cell: str) -> str:
        how = "on fused kernels, generated from it"
        if self.unfused:
            how = "as plain Theano, under theano.scan, which is slower and slow to compile"
        left = " and ".join(part for part in self.unfused_in_step if part != OUTPUT_LAYER)
        others = f" Plain Theano, which is slower, runs all or part of {left}." if left else ""
        if OUTPUT_LAYER in self.unfused_in_step:
            others += " The logits are worked out in full, which is slower than the stock softmax."
        return f"{cell}.step runs {how}.{others}"


def traces_needed(outputs: list[Tensor]) -> dict[int, set[int]]:
    """Map each scan op's id to the indices of its states that are needed at every time step."""
    needed = defaultdict(set)
    nodes = theano.gof.graph.io_toposort([], outputs)
    readers = (node for node in nodes if not match(node.outputs[0], last_step, "f3"))
    for variable in [*outputs, *(variable for node in readers for variable in node.inputs)]:
        if scan := scan_behind(variable):
            needed[id(scan.op)].add(variable.owner.inputs[0].index)
    return needed


def softmax_shift(variable: Tensor) -> Tensor | None:
    """Replace the maximum that a hand-written softmax subtracts by an op that kernels support."""
    found = match(variable, maximum_without_gradient, "f3")
    return T.shape_padright(RowMaximum((2,))(*found)) if found else None


def maximum_without_gradient(scores: Tensor) -> Tensor:
    return theano.gradient.disconnected_grad(scores.max(axis=2, keepdims=True))


def last_step(trace: Tensor) -> Tensor:
    return trace[-1]


def sum_of_squares(*gradients: Tensor) -> Tensor:
    return sum(T.sqr(gradient).sum() for gradient in gradients)


def each_transposed(matrices: Tensor) -> Tensor:
    return matrices.transpose(0, 2, 1)
