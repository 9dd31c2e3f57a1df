"""Generates the loops for one head of a recurrent step, as C that is valid on a CPU and a GPU.

Numbers are local variables, and vectors are kept in the head's working memory. Matrices other than
the states are never stored. Each *pass* over the rows and columns computes their elements afresh,
and does all the reductions that are ready by then. A device differs only in how it makes a pass.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rnnlab.compiler import expression as e
from rnnlab.compiler.expression import Expr
from rnnlab.compiler.heads.tensors import REDUCE, SPREAD, SUM, Access, Shape, in_order, shape_of

ALIGNMENT = 16  # vectors and states start at multiples of this many elements


class Store(NamedTuple):
    target: Access
    value: Expr
    operator: str = "="  # the C assignment operator: "=" or "+="


class Reduction(NamedTuple):
    """A sum or maximum along one axis of a head's matrix.

    The C in `lines` computes `term`, the element at row i and column j.
    """

    result: str  # a pointer to the vector of results
    axis: int
    is_sum: bool
    lines: list[str]
    term: str


class MatrixPass(NamedTuple):
    """One loop over the elements (i, j) of a head's matrices: its reductions and its stores.

    `store_lines` overwrite matrices, so they must come after the reductions' reads.
    """

    shape: Shape
    reductions: list[Reduction]
    store_lines: list[str]


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def is_matrix_reduction(node: Expr) -> bool:
    return node.op == REDUCE and len(node.data.shape) == 2


def depths(nodes: list[Expr]) -> dict[Expr, tuple[int, int]]:
    """Map each expression to its place in the order of computation.

    That is the longest chain of matrix reductions that leads to it, and of vector reductions after
    the last of those.
    """
    found: dict[Expr, tuple[int, int]] = {}
    for node in nodes:
        passes, sums = max((found[argument] for argument in node.args), default=(0, 0))
        if is_matrix_reduction(node):
            found[node] = passes + 1, 0
        else:
            found[node] = passes, sums + (node.op == REDUCE)
    return found


class BlockWriter:
    """Generates the C for a group of assignments within one head.

    All their values are computed before any vector or number is stored, so one assignment may
    overwrite what another reads.

    `element(access, indices)` gives the C for an array's element, and `write_pass` the C for a loop
    over a matrix.
    """

    def __init__(
        self,
        stores: Sequence[Store],
        element: Callable[[Access, str], str],
        write_pass: Callable[[MatrixPass], list[str]],
    ) -> None:
        self.stores, self.element, self.write_pass = stores, element, write_pass
        self.nodes = in_order(store.value for store in stores)
        self.depth = depths(self.nodes)
        self.names = {node: f"v{n}" for n, node in enumerate(self.nodes)}
        self.vectors: dict[Expr, str] = {}  # a pointer to each vector that is kept in memory
        self.memory_used = 0
        for node in self.nodes_to_keep():
            self.vectors[node] = f"(vectors + {self.memory_used})"
            self.memory_used += aligned(shape_of(node)[0])

    def nodes_to_keep(self) -> list[Expr]:
        """Return the vectors to keep in memory, as they are used outside their own loop."""
        overwritten = {store.target.array for store in self.stores}
        stored = {store.value for store in self.stores}
        needed = stored | set(filter(is_matrix_reduction, self.nodes))
        for node in self.nodes:
            if node.op in (SPREAD, REDUCE):
                needed.update(node.args)
            needed.update(a for a in node.args if self.depth[a] != self.depth[node])
        reduced = {node.args[0] for node in self.nodes if node.op == REDUCE}
        return [
            node
            for node in self.nodes
            if node in needed
            and len(shape_of(node)) == 1
            and (node.op != e.READ or node in reduced or node.data.array in overwritten)
        ]

    def lines(self) -> list[str]:
        matrix_stores = [store for store in self.stores if len(store.target.shape) == 2]
        reductions = list(filter(is_matrix_reduction, self.nodes))
        last_pass = max(
            [self.depth[node][0] - 1 for node in reductions]
            + [self.depth[store.value][0] for store in matrix_stores],
            default=0,
        )
        lines = []
        for passes in range(last_pass + 2):
            for depth in sorted({d for d in self.depth.values() if d[0] == passes}):
                lines += self.numbers_and_vectors(depth)
            ready = [node for node in reductions if self.depth[node][0] == passes + 1]
            lines += self.matrix_passes(ready, matrix_stores if passes == last_pass else [])
        lines.append("BARRIER;")
        for target, value, operator in self.stores:
            if len(target.shape) < 2:
                statement = f"{self.element(target, 'j')} {operator} {self.at(value, 'j')};"
                loop = f"EACH_ELEMENT(j, {target.shape[0]}) " if target.shape else ""
                lines += [loop + statement if loop else f"ONCE_PER_ROW({statement});", "BARRIER;"]
        return ["{", *lines, "}"]

    def at(self, node: Expr, index: str) -> str:
        """Return C for an already computed scalar, or for one element of such a vector."""
        if node in self.vectors:
            return f"{self.vectors[node]}[{index}]"
        return self.element(node.data, index) if shape_of(node) else self.names[node]

    def definition(self, node: Expr, argument: Callable[[Expr], str], indices: str) -> str:
        if node.op == e.READ:
            value = self.element(node.data, indices)
        elif node.op == SPREAD:
            value = self.at(node.args[0], "ji"[node.data.axis])
        elif node.op == REDUCE:
            vector, (length,) = self.vectors[node.args[0]], node.data.shape
            value = f"reduce_vector({vector}, {length}, {node.data.kind == SUM:d})"
        else:
            value = e.c_code(node, map(argument, node.args))
        return f"const real {self.names[node]} = {value};"

    def numbers_and_vectors(self, depth: tuple[int, int]) -> list[str]:
        """Return C that computes the scalars and then the vectors at one depth of the graph.

        Vectors of the same length share a loop.
        """
        by_shape = defaultdict(list)
        for node in self.nodes:
            is_plain_read = node.op == e.READ and shape_of(node) and node not in self.vectors
            if self.depth[node] == depth and not (is_plain_read or is_matrix_reduction(node)):
                by_shape[shape_of(node)].append(node)
        lines = [self.definition(n, self.names.__getitem__, "") for n in by_shape[()]]
        for shape, nodes in by_shape.items():
            if len(shape) != 1:
                continue

            def argument(node: Expr, in_loop: list[Expr] = nodes) -> str:
                return self.names[node] if node in in_loop else self.at(node, "j")

            lines.append(f"EACH_ELEMENT(j, {shape[0]}) {{")
            lines += [self.definition(node, argument, "j") for node in nodes]
            lines += [f"{self.at(n, 'j')} = {self.names[n]};" for n in nodes if n in self.vectors]
            lines += ["}", "BARRIER;"]
        return lines

    def matrix_lines(self, results: Sequence[Expr]) -> list[str]:
        """Return C that computes element (i, j) of these matrices from states and vectors."""
        outside = {node for node in self.nodes if len(shape_of(node)) < 2}
        nodes = (node for node in e.levels(results, outside) if node not in outside)
        return [self.definition(node, self.names.__getitem__, "ij") for node in nodes]

    def matrix_passes(self, reductions: list[Expr], stores: list[Store]) -> list[str]:
        shapes = [node.data.shape for node in reductions] + [store.target.shape for store in stores]
        lines = []
        for shape in dict.fromkeys(shapes):
            described = [
                Reduction(
                    result=self.vectors[node],
                    axis=node.data.axis,
                    is_sum=node.data.kind == SUM,
                    lines=self.matrix_lines(node.args),
                    term=self.names[node.args[0]],
                )
                for node in reductions
                if node.data.shape == shape
            ]
            mine = [store for store in stores if store.target.shape == shape]
            store_lines = self.matrix_lines([store.value for store in mine]) + [
                f"{self.element(target, 'ij')} {operator} {self.names[value]};"
                for target, value, operator in mine
            ]
            lines += self.write_pass(MatrixPass(shape, described, store_lines))
        return lines
