"""Holds a model's weights, its optimizer state and its other training buffers, by name."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.random import RandomState

from rnnlab.backend import Tensor, theano
from rnnlab.checks import seed_number
from rnnlab.errors import UserError
from rnnlab.graph.lazy_shared import make_shared
from rnnlab.graph.optimizer_state import State, UpdateRule, as_array

LIVE = "live_"  # with weight averaging, the name prefix of the second copy of each weight
# Checkpoints and training already use these names, so no weight may take one.
RESERVED = {"json", "file", "carried", "adam_steps"}


class Clipping:
    """Gradient clipping statistics: the number of steps, the sum of norms, and the steps clipped.

    They are kept in a shared variable, so that a GPU need not send them back at every step.
    """

    def __init__(self, dtype: str) -> None:
        self.sums = theano.shared(np.zeros(3, dtype), "clipping")

    def record(self, norm: Tensor, is_clipped: Tensor) -> tuple[Tensor, Tensor]:
        """Return the Theano update that adds one step's gradient norm to the totals."""
        steps, norms, clipped = np.eye(3, dtype=self.sums.dtype)
        totals = self.sums + steps + norms * norm + clipped * is_clipped
        return self.sums, totals.astype(self.sums.dtype)

    def take(self) -> np.ndarray:
        """Return [steps, sum of gradient norms, clipped steps], and reset them to zero."""
        sums = np.array(self.sums.get_value())
        self.sums.set_value(np.zeros_like(sums))
        return sums


class Parameters(dict[str, Tensor]):
    """A model's weights: a dict from name to Theano shared variable, in order of creation.

    Initial values are drawn from `rng`, which is NumPy's global generator if `seed` is None.
    """

    def __init__(self, seed: int | None) -> None:
        super().__init__()
        self.dtype: str = theano.config.floatX
        self.buffers: dict[str, Tensor] = {}  # --stream's hidden state and --average's weights
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.state = State(self.shapes, self.dtype)  # the current optimizer's state
        self.clipping = Clipping(self.dtype)
        self.prefix = ""  # goes before the name of each new parameter
        self._states: dict[UpdateRule, State] = {}
        self.vectors: set[str] = set()  # the names of biases and gains, which skip weight decay
        self._rng = None if seed is None else RandomState(seed_number.check("seed", seed))

    @property
    def rng(self) -> Any:
        return self._rng or np.random

    @contextmanager
    def prefixed(self, prefix: str) -> Iterator[None]:
        """Inside the `with` statement, put `prefix` before the name of each new parameter."""
        outer, self.prefix = self.prefix, self.prefix + prefix
        try:
            yield
        finally:
            self.prefix = outer

    def add(self, name: str, value: np.ndarray) -> Tensor:
        name = self.prefix + name
        taken = RESERVED | {prefix + other for other in self for prefix in ("", "m", "v")}
        if taken & {name, "m" + name, "v" + name}:
            raise UserError(f"The name {name!r} is taken. Give the parameter another one.")
        self[name] = make_shared(value.astype(self.dtype, order="C"), name)
        self.shapes[name] = value.shape
        if value.ndim < 2:
            self.vectors.add(name)
        return self[name]

    def uniform(self, name: str, shape: tuple[int, ...], bound: float) -> Tensor:
        return self.add(name, self.rng.uniform(-bound, bound, shape))

    def stack(self, name: str, layers: Sequence[np.ndarray]) -> list[Tensor]:
        """Create one parameter by concatenating the layers' arrays. Return each layer's slice."""
        if not layers:
            return []
        whole = self.add(name, np.concatenate([np.atleast_1d(layer) for layer in layers]))
        if np.ndim(layers[0]) == 0:
            return [whole[n] for n in range(len(layers))]
        rows, count = len(layers[0]), len(layers)
        return [whole[n * rows : (n + 1) * rows] for n in range(count)] if count > 1 else [whole]

    def buffer(self, name: str, shape: tuple[int, ...]) -> Tensor:
        """Return the named buffer, which persists between steps. It is created as zeros if new."""
        if name not in self.buffers:
            self.buffers[name] = make_shared(np.zeros(shape, self.dtype), name)
        return self.buffers[name]

    def use_state_of(self, rule: UpdateRule) -> State:
        """Make this update rule's optimizer state the current one, and return it.

        A rule that this model has not used yet starts from zeros, unless the state loaded from a
        checkpoint belongs to it.
        """
        if rule not in self._states:
            is_in_use = self.state in self._states.values()
            if is_in_use or (
                self.state.variables and not self.state.belongs_to(rule, self.values())
            ):
                self.state = State(self.shapes, self.dtype)
            self.state.rule = self.state.signature(rule, self.values())
            self._states[rule] = self.state
        self.state = self._states[rule]
        return self.state

    def in_wildml_order(self) -> list[str]:
        """Return the parameters' names, with the blog's E, U, W, b, V and c before any others."""
        return sorted(self, key=lambda name: name not in list("EUWbVc"))

    @staticmethod
    def attribute_of(model: object, name: str) -> Tensor:
        """Return the model's parameter, optimizer state or buffer that has this name.

        Programs written for WildML's class may read RMSprop's caches (mE, mU, ...) before the first
        step, so those are created on demand.
        """
        # A model that is being copied has no `parameters` attribute yet.
        if (self := vars(model).get("parameters")) is not None:
            if name[:1] == "m" and name[1:] in self and not self.state.variables:
                for theta in self.values():
                    self.state("m", like=theta)
            if name in (variables := self.variables()):
                return variables[name]
        raise AttributeError(f"{type(model).__name__} has no attribute {name!r}")

    def variables(self) -> dict[str, Tensor]:
        return {**self, **self.state.variables, **self.buffers}

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the values of the weights, optimizer state and buffers, by name.

        On the CPU these are views, which the next training step overwrites.
        """
        return {name: as_array(variable) for name, variable in self.variables().items()}

    def weights(self) -> dict[str, np.ndarray]:
        """Return the values of the weights alone, by name. On the CPU these are views."""
        return {name: as_array(variable) for name, variable in self.items()}

    def assign(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Load every weight from `arrays`. Other entries load as buffers or optimizer state."""
        for name in self:
            if name not in arrays:
                raise UserError(f"the array {name} is missing")
        for name, value in arrays.items():
            owner = name if name in self else name.removeprefix("m")
            shape = self.shapes.get(owner, value.shape)
            if value.shape != shape:
                raise UserError(f"{name} has the shape {value.shape}, not {shape}")
        for name, value in arrays.items():
            if name in self or name == "carried" or name.startswith(LIVE):
                variable = self[name] if name in self else self.buffer(name, value.shape)
                variable.set_value(np.array(value, self.dtype, order="C"), borrow=True)
            else:
                self.state.load(name, value)
