"""Putting kernels in place of the parts of a graph that they stand for, on any device."""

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
from rnnlab.compiler.leftovers import OUTPUT_LAYER, layers_left, loops_left, ops_left, rule_left
from rnnlab.compiler.plain_backend import Backend
from rnnlab.compiler.row_tracer import fuse_rows
from rnnlab.compiler.schedule import Forward
from rnnlab.compiler.tracer import in_parts, trace
from rnnlab.compiler.update_tracer import TracedUpdate, trace_updates
from rnnlab.graph.rewriting import match, read_loop, rewrite, scan_behind
from rnnlab.graph.rule_state import Updates
from rnnlab.graph.stabilizing import RowMaximum, stabilized

log = logging.getLogger(__name__)


class FusedBackend(Backend, ABC):
    has_kernels = True
    row_alignment = 1  # in entries, for the arrays of a layer's sweeps
    state_row_padding = 0  # see `HeadsCall`
    row_parts = 32  # see `calls.Rows`

    def __init__(self) -> None:
        self.unfused: set[str] = set()  # the cells whose steps stay under theano.scan
        self.left_in_graph: list[str] = []  # as plain Theano, in the last that was fused
        self.left_in_step: list[str] = []  # likewise in the last training step

    @abstractmethod
    def kernel(self, call: calls.Call) -> calls.Kernel: ...

    @abstractmethod
    def squared_norm(self, gradients: list[Tensor]) -> Tensor: ...

    def fuse(self, outputs: list[Tensor]) -> list[Tensor]:
        needed = traces_needed(outputs)
        traces_of = cache(lambda node: self.layer(node, needed[id(node.op)]))

        def state_trace(variable: Tensor) -> Tensor | None:
            traces = (node := scan_behind(variable)) and traces_of(node)
            return traces[variable.owner.inputs[0].index] if traces else None

        # The cost goes first, or the losses inside it would be taken by themselves.
        cost = partial(self.output_layer, call=calls.SoftmaxCost())
        fused = rewrite(rewrite(outputs, cost), state_trace, self.fuse_variable)
        fused = rewrite(fused, partial(fuse_attention, kernel=self.kernel))
        self.unfused |= loops_left(fused)
        self.left_in_graph = layers_left(fused)
        fused = rewrite(rewrite(fused, self.dot), self.flat_dot, self.products, softmax_shift)
        fused = fuse_rows(stabilized(fused), self.kernel, self.row_parts)
        self.left_in_graph += ops_left(fused)
        return fused

    def dot(self, variable: Tensor) -> Tensor | None:
        found = match(variable, T.dot, "f3 f2")
        return self.product(*found) if found else None

    def flat_dot(self, variable: Tensor) -> Tensor | None:
        if not (found := match(variable, T.dot, "f2 f2")):
            return None
        y = self.product(T.unbroadcast(T.shape_padleft(found[0]), 0), found[1])
        return T.addbroadcast(y, 0).dimshuffle(1, 2)

    def product(self, x: Tensor, M: Tensor) -> Tensor:
        found = match(M, T.transpose, "f2")
        x = T.cast(x, theano.scalar.upcast(x.dtype, M.dtype))
        return self.kernel(calls.Product(bool(found)))(x, *(found or [M]))[0]

    def layer(self, node: Node, traced: set[int]) -> list[Tensor] | None:
        """Each state's values over time. For a state that is not `traced`, the last may be all."""
        reason = Untraceable("its scan has other sequences, outputs or options")
        if loop := read_loop(node):
            try:
                step, inputs = trace(loop)
            except Untraceable as failure:
                reason = failure
            else:
                traces = self.kernel(calls.LayerForward(Forward(step, self.row_alignment)))(*inputs)
                return [T.concatenate(blocks, axis=2) for blocks in in_parts(traces, step.blocks)]
            try:
                return fuse_heads(loop, traced, self.kernel, self.state_row_padding)
            except Untraceable as failure:
                reason = failure if has_heads(loop) else reason
        if node.op.name not in self.unfused:
            log.warning("No kernels for %s.step, because %s.", node.op.name, reason)
        self.unfused.add(node.op.name)
        return None

    def fuse_variable(self, variable: Tensor) -> Tensor | None:
        if found := match(variable, calls.Embed.plain, "f2 i2"):
            return self.embed(*found)
        if found := match(variable, getitem, "f2 i2") or match(variable, getitem, "f1 i2"):
            return self.look_up(*found)
        return self.output_layer(variable, calls.SoftmaxLosses())

    def look_up(self, table: Tensor, ids: Tensor) -> Tensor:
        """table[ids], where an index may count from the end."""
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
        values = rewrite(stable, norm, self.products, inputs=gradients)
        following = dict(zip(variables, values, strict=True))
        fused: dict[Tensor, Tensor | None] = dict(following)
        for traced in self.grouped(list(trace_updates(following, gradients))):
            fused |= dict.fromkeys(traced.targets) | self.update(traced, following)
        updates = [(variable, value) for variable, value in fused.items() if value is not None]
        self.left_in_step = self.left_in_graph + rule_left(gradients, [v for _, v in updates])
        return updates

    def products(self, variable: Tensor) -> Tensor | None:
        """The BLAS has only one thread beside the kernels, and on a GPU cannot be recorded."""
        is_product = isinstance(variable.owner.op, T.blas.BatchedDot) and variable.ndim == 3
        if not (is_product and variable.dtype in T.float_dtypes):
            return None
        A, B = (T.cast(factor, variable.dtype) for factor in variable.owner.inputs)
        found = match(B, each_transposed, "f3")
        return self.kernel(calls.Products(bool(found)))(A, *(found or [B]))[0]

    def update(self, traced: TracedUpdate, following: dict[Tensor, Tensor]) -> dict[Tensor, Tensor]:
        """The updates that stand for this call's. `following` has the whole step's, unfused."""
        return dict(zip(traced.targets, self.kernel(traced.call)(*traced.inputs), strict=True))

    def grouped(self, traced: list[TracedUpdate]) -> list[TracedUpdate]:
        return traced

    def describe(self, cell: str) -> str:
        how = "on fused kernels, generated from it"
        if self.unfused:
            how = "as plain Theano, under theano.scan, which is slower and slow to compile"
        left = " and ".join(part for part in self.left_in_step if part != OUTPUT_LAYER)
        others = f" Plain Theano, which is slower, runs all or part of {left}." if left else ""
        if OUTPUT_LAYER in self.left_in_step:
            others += " The logits are worked out in full, which is slower than the stock softmax."
        return f"{cell}.step runs {how}.{others}"


def traces_needed(outputs: list[Tensor]) -> dict[int, set[int]]:
    """By the id of each scan's op: the states of which the graph reads more than the last value."""
    needed = defaultdict(set)
    nodes = theano.gof.graph.io_toposort([], outputs)
    readers = (node for node in nodes if not match(node.outputs[0], last_step, "f3"))
    for variable in [*outputs, *(variable for node in readers for variable in node.inputs)]:
        if scan := scan_behind(variable):
            needed[id(scan.op)].add(variable.owner.inputs[0].index)
    return needed


def softmax_shift(variable: Tensor) -> Tensor | None:
    """Replace the maximum that a hand-written softmax subtracts by one that row kernels compute."""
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
