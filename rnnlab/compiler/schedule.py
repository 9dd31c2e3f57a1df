"""Plans a recurrent layer's kernels: the order of the operations, and where values are stored.

A sweep is one loop over time. The forward sweep stores intermediate values in the array "saved" (T
+ 1, B, width). The backward sweep reads them, and stores its own in the array "work". The C and
CUDA generators both work from this plan.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rnnlab.compiler import expression as e
from rnnlab.compiler.expression import Expr, Matrix, Place
from rnnlab.compiler.tracer import Step


@dataclass(eq=False)
class Stage:
    """Part of a time step: some matrix products, and then one element-wise loop over the units.

    The loop stores each expression in `writes`. Where the destination is a single number (not
    `wide`), it stores the expression's sum over the row.
    """

    writes: list[tuple[Place, Expr]] = field(default_factory=list)
    # The matrix products, as (operand, matrix, result). `along_rows` lists the cumulative sums and
    # row maxima in the same form.
    products: list[tuple[Place, Matrix, Place]] = field(default_factory=list)
    along_rows: list[tuple[Place, Matrix, Place]] = field(default_factory=list)
    known: dict[Expr, Place] = field(default_factory=dict)  # values to load instead of recomputing


class OuterProduct(NamedTuple):
    """A weight matrix's gradient: leftᵀ·right over all steps and sentences, added to `target`."""

    target: Matrix
    left: Place
    right: Place


class ColumnSums(NamedTuple):
    """A weight vector's gradient: `terms` summed over all steps and sentences, added to `total`."""

    total: Place
    terms: Place
    columns: int


class Sweep:
    """The plan of a layer's forward or backward loop over time.

    The work in `first` runs before the loop, that in `stages` at each time step, and that in `last`
    after it.
    """

    is_backward = False
    Ux: Place  # where the input projection U·x is stored, or in a backward pass its gradient
    widths: dict[str, int]  # the row length of each array other than the weights

    def __init__(self, step: Step, array: str, stored: Sequence[Expr], alignment: int) -> None:
        self.alignment = alignment
        self.step, self.H, self.array, self.blocks = step, step.H, array, len(stored)
        self.places = {node: Place(array, k * step.H) for k, node in enumerate(stored)}
        self.writes: list[tuple[Place, Expr]] = []
        self.first, self.last = Stage(), Stage()

    def allocate(self, blocks: int) -> Place:
        """Reserve `blocks` × H columns in the array of intermediate values; return their place."""
        self.blocks += blocks
        return Place(self.array, (self.blocks - blocks) * self.H)

    def store(self, nodes: Sequence[Expr]) -> Place:
        """Plan to store these values side by side, unless they already are; return where."""
        first = self.places.get(nodes[0])
        if not first or any(self.places.get(n) != p for n, p in self.consecutive(nodes, first)):
            first = self.allocate(len(nodes))
            self.writes += [(place, node) for node, place in self.consecutive(nodes, first)]
            self.places = dict(self.consecutive(nodes, first)) | self.places
        return first

    def consecutive(self, nodes: Sequence[Expr], first: Place) -> list[tuple[Expr, Place]]:
        return [(node, first.moved(k * self.H)) for k, node in enumerate(nodes)]

    def lay_out(self, given: dict[Expr, Place]) -> None:
        """Divide a time step into stages, each of matrix products and then element-wise work.

        Each value is stored in the earliest stage that can compute it.

        `given` says where the values that are already available are stored.
        """
        level = e.levels([node for _, node in self.writes], given)
        self.stages = [Stage() for _ in range(max(level.values()) + 1)]
        fresh, self.known = [node for node in level if node not in given], dict(given)
        self.operands: list[tuple[Place, Matrix, list[Expr]]] = []
        for blocks, matrix in e.products(fresh):
            operand, result = self.store(blocks[0].args), self.allocate(len(blocks))
            if matrix.array in e.ALONG_ROWS:
                self.stages[level[blocks[0]]].along_rows.append((operand, matrix, result))
            else:
                self.stages[level[blocks[0]]].products.append((operand, matrix, result))
                self.operands.append((operand, matrix, blocks))
            self.known |= self.consecutive(blocks, result)
        for node in fresh:
            if node.op == e.SUM:
                self.known[node] = self.allocate(1)._replace(wide=False)
                self.stages[level[node] - 1].writes.append((self.known[node], node.args[0]))
            elif not self.is_backward and node.wide and node.op in e.COSTLY:
                self.known[node] = self.store([node])
        for place, node in self.writes:
            self.stages[level[node]].writes.append((place, node))
        for n, stage in enumerate(self.stages):
            later = {node for node in fresh if node.op in e.COSTLY and level[node] >= n}
            stage.known = {node: place for node, place in self.known.items() if node not in later}
        self.stages = [s for s in self.stages if s.writes or s.products or s.along_rows]

    def own_widths(self, *per_state: str) -> dict[str, int]:
        states = {f"{name}{n}": self.H for name in per_state for n in range(len(self.step.old))}
        # Rows that are an odd multiple of H long avoid conflicts in the processor's cache.
        width = (self.blocks | 1) * self.H
        return states | {self.array: width + -width % self.alignment}


class Forward(Sweep):
    """The plan of a layer's forward pass, which saves expensive results for the backward pass."""

    def __init__(self, step: Step, alignment: int = 1) -> None:
        super().__init__(step, "saved", [*step.old, *step.Ux], alignment)
        self.Ux = Place("saved", len(step.old) * step.H)
        for n, (old, new) in enumerate(zip(step.old, step.new, strict=True)):
            self.first.writes.append((old.data, e.read(Place(f"start{n}", time=None))))
            self.writes += [(old.data._replace(time=1), new), (Place(f"out{n}"), new)]
        self.lay_out({})
        self.widths = {"mask": 1, "masks": step.masks * step.H} | self.own_widths("start", "out")
        self.widths |= {prefix + x.data.array: step.H for x in step.given for prefix in ("", "d")}


class Backward(Sweep):
    """The plan of a layer's backward pass.

    `with_gradient` lists the states whose outputs receive a gradient.
    """

    is_backward = True

    def __init__(self, forward: Forward, with_gradient: Sequence[int]) -> None:
        super().__init__(step := forward.step, "work", [], forward.alignment)
        state_gradients, seeds = [self.allocate(1) for _ in step.old], []
        for n, (place, new) in enumerate(zip(state_gradients, step.new, strict=True)):
            outside = e.read(Place(f"dout{n}")) if n in with_gradient else e.ZERO
            seeds.append((new, e.add(e.read(place._replace(time=1)), outside)))
            self.first.writes.append((place._replace(time=1), e.ZERO))
            self.last.writes.append((Place(f"dstart{n}", time=None), e.read(place)))
        d = e.backward(seeds, inputs_are_finite=not step.given)
        self.writes += [
            (place, d[old]) for place, old in zip(state_gradients, step.old, strict=True)
        ]
        self.writes += [(Place("d" + x.data.array), d[x]) for x in step.given]
        if step.Ux:
            self.Ux = self.store([d[block] for block in step.Ux])

        self.outer_products = []
        for operand, matrix, blocks in forward.operands:
            target = matrix._replace(array="d" + matrix.array)
            sides = [operand, self.store([d[block] for block in blocks])]
            if matrix.across != 1:
                target, sides = target.transposed(), sides[::-1]
            self.outer_products.append(OuterProduct(target, *sides))
        self.column_sums: list[ColumnSums] = []
        vectors = [n for n in e.levels(step.new) if n.op == e.READ and n.data.time is None]
        for node in sorted(vectors, key=lambda node: node.data):
            terms = self.store([d[node] if node.wide else e.node(e.SUM, (d[node],))])
            self.add_column_sums(node.data._replace(array="d" + node.data.array), terms)
        self.lay_out(forward.known)
        self.widths = forward.widths | self.own_widths("dstart", "dout")

    def add_column_sums(self, total: Place, terms: Place) -> None:
        """Plan the sum that gives a weight vector's gradient, merged with the last if adjacent."""
        columns = self.H if total.wide else 1
        if self.column_sums:
            first, its_terms, width = self.column_sums[-1]
            if (first.moved(width), its_terms.moved(width)) == (total, terms):
                total, terms, columns = first, its_terms, self.column_sums.pop().columns + columns
        self.column_sums.append(ColumnSums(total, terms, columns))
