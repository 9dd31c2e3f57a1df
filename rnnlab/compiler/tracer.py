"""Converts the Theano graph of one time step into expressions on blocks of hidden units.

The graph is evaluated in NumPy on arrays of unique integers ("addresses") instead of real values.
NumPy then performs all slicing, reshaping and concatenation for us, and the addresses that come out
show which block of which value each op reads.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from rnnlab.backend import Node, T, Tensor, theano
from rnnlab.compiler import expression as e
from rnnlab.compiler.expression import Expr, Matrix, Place, Untraceable
from rnnlab.graph.cell import concatenate_gates
from rnnlab.graph.dropout import KeepMask
from rnnlab.graph.numpy_function import NumPyFunction, Storage
from rnnlab.graph.rewriting import Loop, match
from rnnlab.graph.stabilizing import RowMaximum, stabilized

REARRANGING = (T.Subtensor, T.DimShuffle, T.Reshape, T.Rebroadcast, T.Split)
# A gate's units may be split into at most this many equal blocks, since the kernel's source grows
# with their number.
MAX_BLOCKS = 8
# The tracer labels every element with a unique integer. Each block of units or weight array gets a
# range of this many.
SPAN = 2**40

Arrays = list[np.ndarray]


@dataclass
class Step:
    """One time step of a cell, as expressions that compute the `new` states from the `old` ones.

    Values are split into blocks of H units, where H is the greatest common divisor of the layer's
    width and its states' widths. `old` and then `Ux` (the input product U·x) are read from the
    start of the kernel's array "saved".
    """

    H: int
    old: list[Expr]
    Ux: list[Expr]
    new: list[Expr]
    weights: dict[str, int]  # the number of entries in each weight array
    masks: int  # the total width of the dropout masks, in blocks of H units
    blocks: list[int]  # the width of each state, in blocks of H units
    given: list[Expr]  # the input sequences x0, x1, ... of a loop that has no U·x


def input_product(x: Tensor, U: Tensor, b: Tensor) -> Tensor:
    return T.dot(x, concatenate_gates(U)) + b.flatten()


def by_row(mask: Tensor) -> Tensor:
    return mask[:, :, None]


def trace(loop: Loop) -> tuple[Step, list[Tensor]]:
    """Return a `scan`'s step as expressions, and its kernel's inputs, or raise Untraceable.

    The inputs are x, the padding mask, U, b, any dropout masks, the initial states and the weights.
    A loop with no U·x starts with its own sequences and the padding mask instead.
    """
    Ux, is_word, *masks = loop.sequences
    product, mask = match(Ux, input_product, "f3 f3 f2"), match(is_word, by_row, "f2")
    widths = {width_of(v) for v in (Ux, *masks, *loop.starts)}
    is_given = len(widths) == 1 and None not in widths
    if not mask or not (is_given or (product and all(map(is_random_mask, masks)))):
        raise Untraceable("the sequences of its scan are not just U·x + b and masks")
    x, U, b = product or (Ux, Ux, T.constant(np.zeros((0, width_of(Ux) or 0))))
    arrays = list(map(base_array, loop.weights))
    (G, H), *shapes = weight_shapes([b, *arrays])
    sizes = [width_of(start) or H for start in loop.starts]
    unit, masked = math.gcd(H, *sizes), 0 if is_given else len(masks) * H
    if H // unit > MAX_BLOCKS or max(sizes) // unit > 2 * MAX_BLOCKS:
        raise Untraceable(f"its states are not a few blocks of H/{MAX_BLOCKS} units or more")
    blocks = G * H // unit, masked // unit, [size // unit for size in sizes]
    outputs = stabilized(loop.op.outputs)
    try:
        step, again = (Tracer(B, unit).run(loop, outputs, *blocks, arrays, shapes) for B in (2, 3))
    # NumPy raises these if a block of units is cut in two.
    except (ValueError, IndexError) as error:
        raise Untraceable("its values do not divide into blocks of units") from error
    if step != again:
        raise Untraceable("it depends on the size of the batch")
    if is_given:
        return step, [Ux, *masks, *mask, *loop.starts, *arrays]
    if unit < H:
        U, b = U.reshape((-1, unit, U.shape[2])), b.reshape((-1, unit))
    starts = [
        start if count == 1 else start[:, k * unit : (k + 1) * unit]
        for start, count in zip(loop.starts, step.blocks, strict=True)
        for k in range(count)
    ]
    masks = [T.concatenate(masks, axis=2)] if masks else []
    return step, [x, *mask, U, b, *masks, *starts, *arrays]


def weight_shapes(weights: list[Tensor]) -> list[tuple[int, ...]]:
    fixed = theano.compile.SharedVariable | theano.Constant
    seeds = [v for v in theano.gof.graph.inputs(weights) if not isinstance(v, fixed)]
    if any(seed.ndim for seed in seeds):  # A scalar, such as DropConnect's seed, is harmless.
        raise Untraceable("its weights depend on the batch")
    return [value.shape for value in NumPyFunction(seeds, weights)(*[0] * len(seeds))]


def width_of(v: Tensor) -> int | None:
    """Return the size of the last axis if a reshape fixes it to a constant, or else None.

    The model reshapes in this way every state that is not (B, H), and every sequence but U·x.
    """
    if v.owner and isinstance(v.owner.op, T.Rebroadcast):  # Theano adds this for a width of 1.
        v = v.owner.inputs[0]
    with suppress(T.NotScalarConstantError):
        if v.owner and isinstance(v.owner.op, T.Reshape):
            return int(T.get_scalar_constant_value(v.owner.inputs[1][v.ndim - 1]))
    return None


def is_random_mask(sequence: Tensor) -> bool:
    """Return whether this is a dropout mask from `Dropout.masks_for`, or a slice of one."""
    drawn = sequence.owner and sequence.owner.inputs[0].owner
    if drawn and isinstance(drawn.op, T.Subtensor):
        drawn = drawn.inputs[0].owner
    return bool(drawn) and isinstance(drawn.op, KeepMask)


def split_by_counts(items: list[Any], counts: list[int]) -> list[list[Any]]:
    """Split a list into consecutive sublists with these lengths."""
    return [items[start:end] for start, end in pairwise(accumulate(counts, initial=0))]


def base_array(view: Tensor) -> Tensor:
    """Return the variable that `view` is a transposed or reshaped view of."""
    is_view = view.owner and isinstance(view.owner.op, T.DimShuffle | T.Reshape)
    return base_array(view.owner.inputs[0]) if is_view else view


class Tracer:
    """Traces a time step by running its graph on unique integers ("addresses") in place of values.

    The batch has B rows, and values are split into blocks of H units.
    """

    def __init__(self, B: int, H: int) -> None:
        self.B, self.H = B, H
        self.owners: list[
            tuple[Expr | str, np.ndarray]
        ] = []  # Each block of units or weight array, with the integers that label its elements.
        self.storage, self.traced = Storage(), set[Tensor]()

    def run(
        self,
        loop: Loop,
        outputs: list[Tensor],
        G: int,
        masks: int,
        blocks: list[int],
        arrays: list[Tensor],
        shapes: list[tuple[int, ...]],
    ) -> Step:
        """Return the time step's expressions.

        `G`, `masks` and `blocks` are the widths of U·x, the dropout masks and each state, in blocks
        of H units.
        """
        B, H, S = self.B, self.H, sum(blocks)
        saved = [e.read(Place("saved", k * H)) for k in range(S + G)]
        Ux = [e.add(block, e.read(Place("b", k * H, None))) for k, block in enumerate(saved[S:])]
        given = [] if G else [e.read(Place(f"x{n}")) for n in range(len(loop.sequences) - 1)]
        values = [self.addresses(Ux or given[:1], (B, (G or 1) * H))]
        values += [self.addresses([e.read(Place("mask", wide=False))], (B, 1))]
        values += [self.addresses([x], (B, H)) for x in given[1:]]
        if count := len(loop.sequences) - len(values):
            drawn = [e.read(Place("masks", k * H)) for k in range(masks)]
            values += np.hsplit(self.addresses(drawn, (B, masks * H)), count)
        values += [
            self.addresses(state, (B, len(state) * H)) for state in split_by_counts(saved, blocks)
        ]
        sizes = {f"w{n}": int(np.prod(shape)) for n, shape in enumerate(shapes)}
        for name, shape, array, view in zip(sizes, shapes, arrays, loop.weights, strict=True):
            values += self.follow([array], [self.allocate(name, shape)], [view])
        next_states = self.follow(loop.op.inputs, values, outputs)
        if [state.shape for state in next_states] != [(B, count * H) for count in blocks]:
            raise Untraceable("a next state has another shape than the last")
        new = [block for state in outputs for block in self.blocks(state)]
        return Step(H, saved[:S], saved[S:], new, sizes, masks, blocks, given)

    def follow(self, inputs: list[Tensor], values: Arrays, outputs: list[Tensor]) -> Arrays:
        """Evaluate the graph from `inputs`, which hold `values`, and return the outputs' values."""
        self.traced.update(inputs)
        for variable, value in zip(inputs, values, strict=True):
            self.storage[variable][0] = value
        for node in theano.gof.graph.io_toposort(inputs, outputs):
            is_known = self.traced.isdisjoint(node.inputs) or isinstance(node.op, T.Shape)
            if is_known or isinstance(node.op, REARRANGING):
                self.storage.thunk(node)()
            else:
                self.storage[node.outputs[0]][0] = self.compute(node)
            self.traced.update([] if is_known else node.outputs)
        return [self.storage[variable][0] for variable in outputs]

    def compute(self, node: Node) -> np.ndarray:
        """Build an arithmetic op's expressions, and return integer labels for its elements."""
        op, values = node.op, [self.storage[variable][0] for variable in node.inputs]
        if isinstance(op, T.Elemwise):
            shape = np.broadcast_shapes(*map(np.shape, values))
            args = zip(*(self.blocks(variable, shape) for variable in node.inputs), strict=True)
            by_input = (dict(zip(node.inputs, blocks, strict=True)) for blocks in args)
            return self.addresses([e.from_elemwise(node, a.__getitem__) for a in by_input], shape)
        if isinstance(op, T.Join) and self.traced.issuperset(node.inputs[1:]):
            return np.concatenate(values[1:], values[0])
        has_blocks = np.ndim(values[0]) == 2 and values[0].shape[1] >= self.H
        if isinstance(op, T.elemwise.Sum) and has_blocks and op.axis == (1,):
            total = e.node(e.SUM, (e.add(*self.blocks(node.inputs[0])),))
            return self.addresses([total], (len(values[0]), 1))[:, 0]
        if isinstance(op, RowMaximum) and has_blocks and op.axis == (1,):
            highest = e.along_row(e.HIGHEST, self.blocks(node.inputs[0]), self.H)
            return self.addresses(highest[:1], (len(values[0]), 1))[:, 0]
        if isinstance(op, T.nnet.Softmax | T.nnet.LogSoftmax) and has_blocks:
            function = e.softmax if isinstance(op, T.nnet.Softmax) else e.log_softmax
            return self.addresses(function(self.blocks(node.inputs[0]), self.H), values[0].shape)
        if op == T.extra_ops.CumOp(1, "add") and has_blocks:
            sums = e.along_row(e.RUNNING_SUM, self.blocks(node.inputs[0]), self.H)
            return self.addresses(sums, values[0].shape)
        if isinstance(op, T.basic.Dot) and has_blocks and values[0].shape[1] == len(values[1]):
            blocks = e.multiply(self.blocks(node.inputs[0]), self.matrix(node.inputs[1]))
            return self.addresses(blocks, (len(values[0]), len(blocks) * self.H))
        raise Untraceable(f"it uses {op}, which has no kernel")

    def allocate(self, owner: Expr | str, shape: tuple[int, ...]) -> np.ndarray:
        first = SPAN * len(self.owners)
        addresses = np.arange(first, first + np.prod(shape, dtype=int)).reshape(shape)
        self.owners.append((owner, addresses))
        return addresses

    def addresses(self, blocks: list[Expr], shape: tuple[int, ...]) -> np.ndarray:
        block = (*shape[:-1], shape[-1] // len(blocks)) if shape else ()
        return np.hstack([self.allocate(node, block) for node in blocks]).reshape(shape)

    def blocks(self, variable: Tensor, shape: tuple[int, ...] | None = None) -> list[Expr]:
        """Return the expression for each block of H columns of a value (B, k·H) or (B, 1)."""
        value = self.storage[variable][0]
        rows, width = (1, 1, *(np.shape(value) if shape is None else shape))[-2:]
        if rows not in (1, self.B) or (width > 1 and width % self.H) or np.ndim(value) > 2:
            raise Untraceable("a value is not (B, 1) or (B, k·H)")
        parts = np.hsplit(np.broadcast_to(value, (self.B, width)), max(1, width // self.H))
        decode = self.block if variable in self.traced else uniform
        return [decode(np.broadcast_to(part, (self.B, self.H))) for part in parts]

    def block(self, part: np.ndarray) -> Expr:
        """Return the expression whose elements have these integer labels ("addresses").

        Raises Untraceable unless they form one whole block of H units.
        """
        first = int(part[0, 0])
        owner, addresses = self.owners[first // SPAN]
        if isinstance(owner, str):
            wide = bool(part[0, -1] != first) or self.H == 1
            owner = e.read(Place(owner, first % SPAN, None, wide))
            addresses = first + wide * np.arange(self.H)
        if (part != addresses).any():
            raise Untraceable("it moves values between units or sentences")
        return owner

    def matrix(self, variable: Tensor) -> Matrix:
        """Return the view of a weight array that this variable is, or raise Untraceable."""
        M = self.storage[variable][0]
        if variable in self.traced and M.ndim == 2 and M.shape[1] % self.H == 0:
            (rows, columns), first = M.shape, int(M[0, 0])
            down = int(M[1, 0]) - first if rows > 1 else 1
            across = int(M[0, 1]) - first if columns > 1 else 1
            even = first + down * np.arange(rows)[:, None] + across * np.arange(columns)
            owner, _ = self.owners[first // SPAN]
            if isinstance(owner, str) and min(down, across) == 1 and np.array_equal(M, even):
                return Matrix(owner, first % SPAN, rows, columns, down, across)
        raise Untraceable("it multiplies by something other than a block of its weights")


def uniform(part: np.ndarray) -> Expr:
    """Return a block of equal numbers as a constant expression, or raise Untraceable."""
    if (part != part[0, 0]).any():
        raise Untraceable("a constant differs from unit to unit")
    return e.constant(part[0, 0])
