"""Runs one step of a cell in NumPy, so that a mistake is reported at its line in the cell.

Inside `theano.scan`, the same mistake would give a long traceback that is hard to read.
"""

import inspect
import linecache
import logging
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from pathlib import Path

import numpy as np

from rnnlab.backend import T, Tensor, theano
from rnnlab.errors import UserError
from rnnlab.graph.cell import Cell, Math
from rnnlab.graph.numpy_function import Storage
from rnnlab.graph.state_layout import StateLayout

log = logging.getLogger(__name__)

LIBRARY_FOLDERS = (
    Path(__file__).parents[1],
    Path(theano.__file__).parent,
    Path(np.__file__).parent,
)
Frames = list[tuple[str, int]]  # the (file, line) of each call, outermost first


class CellDryRun:
    """Builds the graph of one step of a cell, with its initial weights, to check or inspect it."""

    def __init__(self, cell: Cell, H: int) -> None:
        self.cell, self.H, self.B = cell, H, 3 if H > 3 else 7
        self.dtype, width = theano.config.floatX, cell.gates * H
        rng = np.random.RandomState(0)
        with blame_method(cell, "biases"):
            self.b = np.asarray(cell.biases(H))
            if self.b.shape != (cell.gates, H):
                raise ValueError(f"it must give the shape (gates, H), and not {self.b.shape}")
        with blame_method(cell, "parameters"):
            extra = {name: np.asarray(a, self.dtype) for name, a in cell.parameters(H, rng).items()}
        if taken := extra.keys() & {"U", "W", "b"}:
            raise UserError(
                f"The name {min(taken)!r} is taken. Give the cell's parameter another one."
            )

        block = rng.uniform(-0.1, 0.1, width + 1).astype(self.dtype)
        if cell.reads_input:
            extra |= {"U": np.resize(block, (H, width)), "b": self.b.flatten()}
        with blame_method(cell, "shapes"):
            self.layout, self.takes_W = StateLayout(cell, H), cell.takes_W(extra)
        W = {"W": np.resize(block, (self.layout.sizes[0], width))} if self.takes_W else {}
        self.weights = W | extra
        self.symbols = {
            name: T.tensor(self.dtype, [False] * array.ndim) for name, array in self.weights.items()
        }
        self.Ux, *self.states = (T.matrix() for _ in range(1 + len(cell.states)))
        with blame_method(cell, "step"):
            math, states = Math(), self.layout.shaped(self.states)
            values = self.Ux, *states, *(self.symbols[name] for name in W)
            next_states = cell.next_states(math, *values, **{k: self.symbols[k] for k in extra})
            self.keep_probs = math.keep_probs
            self.next_states = list(map(T.as_tensor_variable, next_states))

    def run(self, biases: np.ndarray, states: Iterable[float]) -> list[np.ndarray]:
        """Run one time step in NumPy on made-up inputs, and return the cell's next states.

        `biases` (gates, H) stands for the input's share U·x + b. Each of the current states is
        filled with its number in `states`.
        """
        values = {self.symbols[name]: array for name, array in self.weights.items()}
        values[self.Ux] = np.tile(biases.flatten(), (self.B, 1))
        if self.cell.reads_input:
            values[self.Ux] = np.full((self.B, self.H), 0.1)
            values[self.symbols["b"]] = biases.flatten()
        for state, value, size in zip(self.states, states, self.layout.sizes, strict=False):
            values[state] = np.full((self.B, size), value)
        storage = Storage({v: [np.asarray(array, self.dtype)] for v, array in values.items()})
        for node in theano.gof.graph.io_toposort(list(values), self.next_states):
            shapes = [np.shape(storage[variable][0]) for variable in node.inputs]
            try:
                if isinstance(node.op, T.Elemwise):
                    check_broadcasting(node.inputs, shapes)
                with np.errstate(all="ignore"):
                    storage.thunk(node)()
            except (ValueError, IndexError) as error:
                sizes = " and ".join(str(shape) for shape in shapes if shape)
                cause = error if isinstance(error, IndexError) else f"the shapes {sizes} do not fit"
                raise cell_error(
                    self.cell, frames_of(node.outputs[0]), f"{cause}, {self.sizes}"
                ) from None
        return [storage[state][0] for state in self.next_states]

    def check(self) -> None:
        """Run the cell for one step. Raise a UserError if a state has the wrong shape or dtype."""
        used = theano.gof.graph.inputs(self.next_states)
        for name in self.symbols.keys() - {"U", "W", "b"}:
            if self.symbols[name] not in used:
                log.warning(
                    "%s", cell_error(self.cell, [], f"it makes no use of its parameter {name}")
                )
        next_states = self.run(self.b, [0.0] * len(self.states))
        described = zip(self.cell.states, self.layout.shapes, strict=True)
        for (name, shape), state, value in zip(
            described, self.next_states, next_states, strict=True
        ):
            if value.shape != (self.B, *shape):
                wanted = "(B, H)" if shape == (self.H,) else (self.B, *shape)
                cause = f"the next {name} is {value.shape} and must be {wanted}, {self.sizes}"
                raise cell_error(self.cell, frames_of(state), cause)
            if np.promote_types(state.dtype, self.dtype) != self.dtype:
                cause = f"the next {name} is {state.dtype}. Cast NumPy's arrays to {self.dtype}"
                raise cell_error(self.cell, frames_of(state), cause)

    def vectors(self) -> set[str]:
        """Return the names of a cell's biases and gains: b, and extra weights used in no matmul."""
        nodes = theano.gof.graph.io_toposort([], self.next_states)
        factors = (factor for n in nodes if isinstance(n.op, T.basic.Dot) for factor in n.inputs)
        sources = [set(theano.gof.graph.inputs([factor])) for factor in factors]
        matrices = set().union(*(s for s in sources if s.isdisjoint([self.Ux, *self.states])))
        extra = {name for name, symbol in self.symbols.items() if symbol not in matrices}
        return extra - {"U", "W"} | {"b"}

    @property
    def sizes(self) -> str:
        return f"with B = {self.B}, H = {self.H} and {self.cell.gates} gates"


@contextmanager
def blame_method(cell: Cell, method: str) -> Iterator[None]:
    """Turn an unexpected exception in the `with` body into a UserError naming the cell's line."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise cell_error(cell, *describe_exception(error), method) from error


def describe_exception(error: Exception) -> tuple[Frames, str]:
    """Return the (file, line) of each frame in the traceback, and a one-line summary."""
    frames = [(f.filename, f.lineno or 0) for f in traceback.extract_tb(error.__traceback__)]
    reason = str(error.args[0] if error.args else error).strip().partition("\n")[0][:200]
    if "cannot drop a non-broadcastable dimension" in reason:
        reason += " To add an axis in Theano, index all the others too, as in x[:, None, :]"
    return frames, f"{type(error).__name__}: {reason}"


def cell_error(cell: Cell, frames: Frames, cause: str, method: str = "step") -> UserError:
    """Return an error that quotes the line of the cell's method where something went wrong.

    That is the last of `frames` inside the method, or else the method's first line.
    """
    code = getattr(inspect.unwrap(getattr(cell, method)), "__code__", None)
    file, line = (code.co_filename, code.co_firstlineno) if code else ("", 0)
    if any(map(Path(file).is_relative_to, LIBRARY_FOLDERS)):
        return UserError(f"{type(cell).__name__}.{method}: {cause}.")
    line = next((n for name, n in reversed(frames) if name == file and n >= line), line)
    return UserError(
        f"{file}, line {line}, in {type(cell).__name__}.{method}: {cause.rstrip('.')}.\n"
        f"    {linecache.getline(file, line).strip()}"
    )


def frames_of(variable: Tensor) -> Frames:
    """Return the Python stack, as (file, line) pairs, at which this Theano variable was created."""
    return [frame[:2] for trace in getattr(variable.tag, "trace", ()) for frame in trace]


def check_broadcasting(variables: list[Tensor], shapes: list[tuple[int, ...]]) -> None:
    """Raise ValueError if these shapes broadcast in NumPy but would not in Theano.

    NumPy broadcasts any axis of length 1, and Theano only an axis that is declared broadcastable.
    """
    flags = (variable.broadcastable for variable in variables)
    for lengths, stretches in zip(zip(*shapes, strict=True), zip(*flags, strict=True), strict=True):
        if len({n for n, stretch in zip(lengths, stretches, strict=True) if not stretch}) > 1:
            raise ValueError


def with_options(cell: Cell, **options: object) -> Cell:
    other = copy(cell)
    other.configure(options)
    return other


def forget_gate(cell: Cell, H: int) -> np.ndarray:
    """Find a cell's forget gate by experiment, so that a forget bias follows edits to the step.

    Returns an array (G, 1) that is 1 for the gate that keeps the old cell state when it opens, or
    −1 if it keeps it when it closes. It is 0 for the other gates, and for all if none has an
    effect.
    """
    dry_run = CellDryRun(with_options(cell, forget_bias=0), H)

    def retention(opened: np.ndarray) -> float:
        biases, others = opened[:, None].repeat(H, axis=1), [0.0] * (len(cell.states) - 1)
        high, low = (dry_run.run(biases, [*others, last])[-1] for last in (0.1, -0.1))
        return float((high - low).mean())

    gains = np.array([retention(row) for row in np.eye(cell.gates)]) - retention(
        np.zeros(cell.gates)
    )
    is_decisive = (abs(gains) == abs(gains).max()) & (abs(gains) > 1e-3)
    return (np.sign(gains) * is_decisive)[:, None]


def has_effect(cell: Cell, option: str, value: object, H: int) -> bool:
    """Return whether this value of an option changes a cell's initial weights or its outputs."""

    if not hasattr(cell, "step"):  # a custom architecture, such as Hawk, may use no recurrent cell
        return False

    def numbers(dry_run: CellDryRun) -> list[np.ndarray]:
        biases = np.linspace(-3, 2, dry_run.b.size).reshape(dry_run.b.shape)
        return [
            dry_run.b,
            *dry_run.weights.values(),
            *dry_run.run(biases, [0.5] * len(cell.states)),
        ]

    before, after = (
        numbers(CellDryRun(c, H)) for c in (cell, with_options(cell, **{option: value}))
    )
    return not all(map(np.array_equal, before, after))
