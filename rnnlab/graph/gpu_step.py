"""Turns a cell's `step` into the C of GPU kernels, for one time step forward and one back.

Units meet only in the products with W. So `step` is run on the symbols of a single unit, and what
lies between two products becomes one kernel, with a thread for each unit h of each sentence b.
"""

from dataclasses import dataclass, field

import numpy as np

from rnnlab.backend import T, Tensor, theano
from rnnlab.graph.cell import Cell, Math, split_columns
from rnnlab.graph.gpu_kernel import c_type

scalar = theano.scalar


@dataclass
class Product:
    """Wv = v·W for some neighbouring gates: one call of the GPU's BLAS."""

    v: Tensor
    first_gate: int
    Wv: list[Tensor] = field(default_factory=list)

    @property
    def end_gate(self) -> int:
        return self.first_gate + len(self.Wv)


def row(array: str, values: list[Tensor]) -> dict[str, Tensor]:
    """The places of a unit's values in an array (T, B, len(values)·H)."""
    width = len(values)
    return {f"{array}[((t * B + b) * {width} + {k}) * H + h]": v for k, v in enumerate(values)}


def states(array: str, time: str, values: list[Tensor]) -> dict[str, Tensor]:
    """The places of a unit's states in an array (S, T + 1, B, H)."""
    return {f"{array}[({n} * (T + 1) + {time}) * B * H + i]": v for n, v in enumerate(values)}


class Step:
    """`forward[p]` runs after product p, and `backward[p]` before that product's gradient.

    The kernels name these arrays, and d<name> for a gradient: Ux, mask, P, the `trace` of the
    states, and Wv<p> and v<p> for product p. The first product's v is s, which the trace holds.
    """

    def __init__(self, cell: Cell, dtype: str) -> None:
        self.symbol = scalar.get_scalar_type(dtype)
        self.products: list[Product] = []
        self.Ux, self.old = self.symbols(cell.gates), self.symbols(len(cell.states))
        self.P, mask = self.symbols(cell.peepholes), self.symbol()
        with theano.change_flags(floatX=dtype):
            pairs = zip(self.trace(cell), self.old, strict=True)
            self.new = [scalar.switch(mask > 0, new, old) for new, old in pairs]
            assert self.products[0].v is self.old[0], "a fused cell's first product is s·W"

            self.reads = row("Ux", self.Ux) | states("trace", "t", self.old)
            self.reads |= {f"P[{k} * H + h]": P for k, P in enumerate(self.P)}
            self.reads["mask[t * B + b]"] = mask
            for p, product in enumerate(self.products):
                self.reads |= row(f"Wv{p}", product.Wv)
            self.forward = [self.c_code(writes) for writes in self.way_forward()]
            self.backward = [self.c_code(writes) for writes in self.way_back()]

    def symbols(self, count: int) -> list[Tensor]:
        return [self.symbol() for _ in range(count)]

    def trace(self, cell: Cell) -> list[Tensor]:
        """Run `step` on NumPy arrays of symbols, with B = H = 1. W holds its gates' numbers."""

        def dot(v: np.ndarray, gates: np.ndarray) -> np.ndarray:
            last = self.products[-1] if self.products else None
            if not (last and last.v is v.item() and last.end_gate == gates[0, 0]):
                self.products.append(last := Product(v.item(), int(gates[0, 0])))
            last.Wv += (Wv := self.symbols(gates.size))
            return as_row(Wv)

        math = Math(
            dot,
            split_columns,
            np.frompyfunc(lambda *values: scalar.clip(*values), 3, 1),
            np.frompyfunc(scalar.tanh, 1, 1),
            np.frompyfunc(T.nnet.scalar_sigmoid, 1, 1),
            np.frompyfunc(lambda a: scalar.switch(a > 0, a, 0), 1, 1),
        )
        old = [as_row([state]) for state in self.old]
        weights = [np.arange(cell.gates)[None]] + ([as_row(self.P).T] if self.P else [])
        return [new.item() for new in cell.step(math, as_row(self.Ux), *old, *weights)]

    def way_forward(self) -> list[dict[str, Tensor]]:
        between = [row(f"v{p}", [product.v]) for p, product in enumerate(self.products) if p]
        return [*between, states("trace", "t + 1", self.new)]

    def way_back(self) -> list[dict[str, Tensor]]:
        """Each gradient that arrives weighs its value, so the sum has the gradients to pass on."""
        dnew, dold = self.symbols(len(self.new)), self.symbols(len(self.old))
        self.reads |= states("dtrace", "t + 1", dnew) | states("dtrace", "t", dold)
        terms = list(zip(self.new + self.old, dnew + dold, strict=True))
        for p, product in enumerate(self.products[1:], 1):
            self.reads |= row(f"dv{p}", [dv := self.symbol()])
            terms.append((product.v, dv))
        total = scalar.add(*(value * gradient for value, gradient in terms))
        one = scalar.ScalarConstant(self.symbol, 1.0)

        def d(values: list[Tensor]) -> list[Tensor]:
            return theano.grad(None, values, known_grads={total: one}) if values else []

        kernels = [row(f"dWv{p}", d(product.Wv)) for p, product in enumerate(self.products)]
        kernels[0] |= row("dUx", d(self.Ux)) | row("dP", d(self.P))
        kernels[0] |= states("dtrace", "t", d(self.old))
        return kernels

    def c_code(self, writes: dict[str, Tensor]) -> str:
        """All the reads that `writes` depends on, the arithmetic, and then the writes."""
        places = {variable: place for place, variable in self.reads.items()}
        names: dict[Tensor, str] = {}
        lines = ["ga_size b = i / H, h = i % H;"]

        def name_of(variable: Tensor) -> str:
            if variable not in names:
                node = variable.owner
                inputs = [name_of(part) for part in node.inputs] if node else []
                name = names[variable] = f"x{len(names)}"
                lines.append(f"{c_type(variable.dtype)} {name};")
                if node:
                    lines.append(node.op.c_code(node, name, inputs, [name], {}))
                else:
                    lines.append(f"{name} = {places.get(variable) or float(variable.data)};")
            return names[variable]

        stores = [f"{place} = {name_of(value)};" for place, value in writes.items()]
        code = "\n".join(lines + stores)
        return code.replace("npy_float32", "ga_float").replace("npy_float64", "ga_double")


def as_row(values: list[Tensor]) -> np.ndarray:
    return np.fromiter(values, object)[None]
