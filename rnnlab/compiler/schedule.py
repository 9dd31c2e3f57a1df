"""A traced step laid out in stages and in memory, forward and back, for either emitter.

A sweep is one loop over time. The forward sweep fills "saved" (T + 1, B, ·). The backward one
reads it, and fills "work".
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rnnlab.compiler import expression as e
from rnnlab.compiler.expression import Expr, Matrix, Place
from rnnlab.compiler.tracer import Step


@dataclass(eq=False)
class Stage:
    """Products, and then one pass over the units. A place that is not `wide` gets a row's sum."""

    writes: list[tuple[Place, Expr]] = field(default_factory=list)
    products: list[tuple[Place, Matrix, Place]] = field(default_factory=list)  # v·M → the last
    along_rows: list[tuple[Place, Matrix, Place]] = field(default_factory=list)  # likewise
    known: dict[Expr, Place] = field(default_factory=dict)  # read, and not worked out again


class OuterProduct(NamedTuple):
    """Over all times and sentences, leftᵀ·right is added to `target`, whose rows are unbroken."""

    target: Matrix
    left: Place
    right: Place


class ColumnSums(NamedTuple):
    """Over all times and sentences, each column of the terms is added to its `total`."""

    total: Place
    terms: Place
    columns: int


class Sweep:
    """`first` runs before the loop over time, `stages` at each step, and `last` after it."""

    is_backward = False
    alignment: int
    Ux: Place  # or its gradient
    widths: dict[str, int]  # of each array's rows; weights have none

    def __init__(self, step: Step, array: str, held: Sequence[Expr]) -> None:
        self.step, self.H, self.array, self.blocks = step, step.H, array, len(held)
        self.places = {node: Place(array, k * step.H) for k, node in enumerate(held)}
        self.writes: list[tuple[Place, Expr]] = []
        self.first, self.last = Stage(), Stage()

    def allocate(self, blocks: int) -> Place:
        self.blocks += blocks
        return Place(self.array, (self.blocks - blocks) * self.H)

    def hold(self, nodes: Sequence[Expr]) -> Place:
        """Where these values stand side by side. They are put there, unless they are already."""
        first = self.places.get(nodes[0])
        if not first or any(self.places.get(n) != p for n, p in self.along(nodes, first)):
            first = self.allocate(len(nodes))
            self.writes += [(place, node) for node, place in self.along(nodes, first)]
            self.places = dict(self.along(nodes, first)) | self.places
        return first

    def along(self, nodes: Sequence[Expr], first: Place) -> list[tuple[Expr, Place]]:
        return [(node, first.moved(k * self.H)) for k, node in enumerate(nodes)]

    def lay_out(self, given: dict[Expr, Place]) -> None:
        """Put each write in the earliest stage that can make it."""
        level = e.levels([node for _, node in self.writes], given)
        self.stages = [Stage() for _ in range(max(level.values()) + 1)]
        fresh, self.known = [node for node in level if node not in given], dict(given)
        self.operands: list[tuple[Place, Matrix, list[Expr]]] = []
        for blocks, matrix in e.products(fresh):
            operand, result = self.hold(blocks[0].args), self.allocate(len(blocks))
            if matrix.array in e.ALONG_ROWS:
                self.stages[level[blocks[0]]].along_rows.append((operand, matrix, result))
            else:
                self.stages[level[blocks[0]]].products.append((operand, matrix, result))
                self.operands.append((operand, matrix, blocks))
            self.known |= self.along(blocks, result)
        for node in fresh:
            if node.op == e.SUM:
                self.known[node] = self.allocate(1)._replace(wide=False)
                self.stages[level[node] - 1].writes.append((self.known[node], node.args[0]))
            elif not self.is_backward and node.wide and node.op in e.COSTLY:
                self.known[node] = self.hold([node])
        for place, node in self.writes:
            self.stages[level[node]].writes.append((place, node))
        for n, stage in enumerate(self.stages):
            later = {node for node in fresh if node.op in e.COSTLY and level[node] >= n}
            stage.known = {node: place for node, place in self.known.items() if node not in later}
        self.stages = [s for s in self.stages if s.writes or s.products or s.along_rows]

    def own_widths(self, *per_state: str) -> dict[str, int]:
        states = {f"{name}{n}": self.H for name in per_state for n in range(len(self.step.old))}
        width = (self.blocks | 1) * self.H  # odd, to spread over the cache
        return states | {self.array: width + -width % self.alignment}


class Forward(Sweep):
    """It keeps the costly values, so that the backward sweep need not work them out again."""

    def __init__(self, step: Step, alignment: int = 1) -> None:
        super().__init__(step, "saved", [*step.old, *step.Ux])
        self.alignment, self.Ux = alignment, Place("saved", len(step.old) * step.H)
        for n, (old, new) in enumerate(zip(step.old, step.new, strict=True)):
            self.first.writes.append((old.data, e.read(Place(f"start{n}", time=None))))
            self.writes += [(old.data._replace(time=1), new), (Place(f"out{n}"), new)]
        self.lay_out({})
        self.widths = {"mask": 1, "masks": step.masks * step.H} | self.own_widths("start", "out")
        self.widths |= {prefix + x.data.array: step.H for x in step.given for prefix in ("", "d")}


class Backward(Sweep):
    """`arriving` lists the states whose traces get a gradient from outside the loop."""

    is_backward = True

    def __init__(self, forward: Forward, arriving: Sequence[int]) -> None:
        super().__init__(step := forward.step, "work", [])
        self.alignment = forward.alignment
        carried, seeds = [self.allocate(1) for _ in step.old], []
        for n, (place, new) in enumerate(zip(carried, step.new, strict=True)):
            outside = e.read(Place(f"dout{n}")) if n in arriving else e.ZERO
            seeds.append((new, e.add(e.read(place._replace(time=1)), outside)))
            self.first.writes.append((place._replace(time=1), e.ZERO))
            self.last.writes.append((Place(f"dstart{n}", time=None), e.read(place)))
        d = e.backward(seeds, inputs_are_finite=not step.given)
        self.writes += [(place, d[old]) for place, old in zip(carried, step.old, strict=True)]
        self.writes += [(Place("d" + x.data.array), d[x]) for x in step.given]
        if step.Ux:
            self.Ux = self.hold([d[block] for block in step.Ux])

        self.outer_products = []
        for operand, matrix, blocks in forward.operands:
            target = matrix._replace(array="d" + matrix.array)
            sides = [operand, self.hold([d[block] for block in blocks])]
            if matrix.across != 1:
                target, sides = target.transposed(), sides[::-1]
            self.outer_products.append(OuterProduct(target, *sides))
        self.column_sums: list[ColumnSums] = []
        vectors = [n for n in e.levels(step.new) if n.op == e.READ and n.data.time is None]
        for node in sorted(vectors, key=lambda node: node.data):
            terms = self.hold([d[node] if node.wide else e.node(e.SUM, (d[node],))])
            self.add_column_sums(node.data._replace(array="d" + node.data.array), terms)
        self.lay_out(forward.known)
        self.widths = forward.widths | self.own_widths("dstart", "dout")

    def add_column_sums(self, total: Place, terms: Place) -> None:
        """As a part of those before them, if they go on from there."""
        columns = self.H if total.wide else 1
        if self.column_sums:
            first, its_terms, width = self.column_sums[-1]
            if (first.moved(width), its_terms.moved(width)) == (total, terms):
                total, terms, columns = first, its_terms, self.column_sums.pop().columns + columns
        self.column_sums.append(ColumnSums(total, terms, columns))
