"""A model's weights, and what training keeps beside them, by name."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.random import RandomState

from rnnlab.backend import Tensor, theano
from rnnlab.checks import seed_number
from rnnlab.errors import UserError
from rnnlab.graph.rule_state import State, UpdateRule, as_array
from rnnlab.graph.stored import stored

LIVE = "live_"  # before the name of a weight, under --average
RESERVED = {"json", "file", "carried", "adam_steps"}  # by checkpoints and by training


class Clipping:
    """Sums over the steps, kept on the device: of ones, of the gradients' norms, of the clipped."""

    def __init__(self, dtype: str) -> None:
        self.sums = theano.shared(np.zeros(3, dtype), "clipping")

    def counting(self, norm: Tensor, is_clipped: Tensor) -> tuple[Tensor, Tensor]:
        steps, norms, clipped = np.eye(3, dtype=self.sums.dtype)
        following = self.sums + steps + norms * norm + clipped * is_clipped
        return self.sums, following.astype(self.sums.dtype)

    def take(self) -> np.ndarray:
        sums = np.array(self.sums.get_value())
        self.sums.set_value(np.zeros_like(sums))
        return sums


class Parameters(dict[str, Tensor]):
    """Shared variables in the order of their making. With no seed, NumPy's global one serves."""

    def __init__(self, seed: int | None) -> None:
        super().__init__()
        self.dtype: str = theano.config.floatX
        self.buffers: dict[str, Tensor] = {}  # the carried states, and the twins of --average
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.state = State(self.shapes, self.dtype)  # of the last rule, or as it was loaded
        self.clipping = Clipping(self.dtype)
        self.prefix = ""  # goes before the name of each new parameter
        self._states: dict[UpdateRule, State] = {}
        self.vectors: set[str] = set()  # the biases and gains, in however many rows
        self._rng = None if seed is None else RandomState(seed_number.check("seed", seed))

    @property
    def rng(self) -> Any:
        return self._rng or np.random

    @contextmanager
    def prefixed(self, prefix: str) -> Iterator[None]:
        """Within this block, put `prefix` before the name of each parameter that is created."""
        outer, self.prefix = self.prefix, self.prefix + prefix
        try:
            yield
        finally:
            self.prefix = outer

    def add(self, name: str, value: np.ndarray) -> Tensor:
        name = self.prefix + name
        taken = RESERVED | {prefix + other for other in self for prefix in ("", "m", "v")}
        if taken & {name, "m" + name, "v" + name}:
            raise UserError(f"The name {name!r} is taken. Give the parameter another.")
        self[name] = stored(value.astype(self.dtype, order="C"), name)
        self.shapes[name] = value.shape
        if value.ndim < 2:
            self.vectors.add(name)
        return self[name]

    def uniform(self, name: str, shape: tuple[int, ...], bound: float) -> Tensor:
        return self.add(name, self.rng.uniform(-bound, bound, shape))

    def stack(self, name: str, layers: Sequence[np.ndarray]) -> list[Tensor]:
        """One parameter holds the layers' weights along its first axis. Returns each one's part."""
        if not layers:
            return []
        whole = self.add(name, np.concatenate([np.atleast_1d(layer) for layer in layers]))
        if np.ndim(layers[0]) == 0:
            return [whole[n] for n in range(len(layers))]
        rows, count = len(layers[0]), len(layers)
        return [whole[n * rows : (n + 1) * rows] for n in range(count)] if count > 1 else [whole]

    def buffer(self, name: str, shape: tuple[int, ...]) -> Tensor:
        """State that training carries from step to step. It starts at zero."""
        if name not in self.buffers:
            self.buffers[name] = stored(np.zeros(shape, self.dtype), name)
        return self.buffers[name]

    def use_state_of(self, rule: UpdateRule) -> State:
        """A rule that is new to this model starts from zeros, unless its own were loaded."""
        if rule not in self._states:
            is_taken = self.state in self._states.values()
            if is_taken or (self.state.variables and not self.state.suits(rule, self.values())):
                self.state = State(self.shapes, self.dtype)
            self.state.rule = self.state.signature(rule, self.values())
            self._states[rule] = self.state
        self.state = self._states[rule]
        return self.state

    def in_wildml_order(self) -> list[str]:
        return sorted(self, key=lambda name: name not in list("EUWbVc"))

    @staticmethod
    def attribute_of(model: object, name: str) -> Tensor:
        """WildML's programs may read RMSprop's mE, mU, ... before a step has made them."""
        if (self := vars(model).get("parameters")) is not None:  # which a copy has only later
            if name[:1] == "m" and name[1:] in self and not self.state.variables:
                for theta in self.values():
                    self.state("m", like=theta)
            if name in (variables := self.variables()):
                return variables[name]
        raise AttributeError(f"{type(model).__name__} has no attribute {name!r}")

    def variables(self) -> dict[str, Tensor]:
        return {**self, **self.state.variables, **self.buffers}

    def arrays(self) -> dict[str, np.ndarray]:
        """The present values. On the CPU they are views, which the next step changes."""
        return {name: as_array(variable) for name, variable in self.variables().items()}

    def weights(self) -> dict[str, np.ndarray]:
        """The same, without what only training needs."""
        return {name: as_array(variable) for name, variable in self.items()}

    def assign(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Take every weight from `arrays`. Whatever else they hold is training's."""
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
