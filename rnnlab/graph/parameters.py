"""A model's weights and its optimizer's caches, by name."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import RandomState

from rnnlab.backend import Tensor, theano
from rnnlab.checks import whole_number
from rnnlab.errors import UserError
from rnnlab.graph.stored import stored

Updates = list[tuple[Tensor, Tensor]]

RESERVED = {"json", "file", "carried", "adam_steps"}  # by checkpoints and by training


class Parameters(dict[str, Tensor]):
    """Shared variables in the order of their making. With no seed, NumPy's global one serves."""

    def __init__(self, seed: int | None) -> None:
        super().__init__()
        self.dtype: str = theano.config.floatX
        self.caches: dict[str, Tensor] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.vectors: set[str] = set()  # the biases and gains, in however many rows
        self._rng = None if seed is None else RandomState(whole_number("seed", seed, 0, 2**32 - 1))

    @property
    def rng(self) -> Any:
        return self._rng or np.random

    def add(self, name: str, value: np.ndarray) -> Tensor:
        taken = RESERVED | {prefix + other for other in self for prefix in ("", "m", "v")}
        if taken & {name, "m" + name, "v" + name}:
            raise UserError(f"The name {name!r} is taken. Give the cell's parameter another.")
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

    def cache(self, name: str, shape: tuple[int, ...]) -> Tensor:
        """State that training carries from step to step. It starts at zero."""
        if name not in self.caches:
            self.caches[name] = stored(np.zeros(shape, self.dtype), name)
        return self.caches[name]

    def state(self, name: str, like: Tensor | None = None) -> Tensor:
        """An update rule's own cache: mE is the one called m for E."""
        name, shape = (name, (1,)) if like is None else (name + like.name, self.shapes[like.name])
        if name in self:
            raise UserError(f"The name {name!r} is taken. Give the update rule's state another.")
        return self.cache(name, shape)

    def adopt(self, updated: Iterable[Tensor]) -> None:
        """Keep what a rule has made with `theano.shared`, and give it any value that was saved."""
        known = {*self.values(), *self.caches.values()}
        for n, variable in enumerate(v for v in updated if v not in known):
            if (saved := self.caches.get(f"state{n}")) is not None:
                variable.set_value(np.asarray(saved.get_value(), variable.dtype))
            self.caches[f"state{n}"] = variable

    def in_tutorial_order(self) -> list[str]:
        return sorted(self, key=lambda name: name not in list("EUWbVc"))

    @staticmethod
    def attribute_of(model: object, name: str) -> Tensor:
        """The tutorial's programs may read RMSprop's caches before a step has made them."""
        if (self := vars(model).get("parameters")) is not None:  # which a copy has only later
            if name in self or name in self.caches:
                return (self | self.caches)[name]
            if name[:1] == "m" and name[1:] in self:
                return self.state("m", like=self[name[1:]])
        raise AttributeError(f"{type(model).__name__} has no attribute {name!r}")

    def arrays(self, *, caches: bool = True) -> dict[str, np.ndarray]:
        """The present values. On the CPU they are views, which the next step changes."""
        variables = {**self, **self.caches} if caches else self
        values = {name: np.asarray(v.get_value(borrow=True)) for name, v in variables.items()}
        return {name: a if a.dtype.kind == "f" else a.astype(float) for name, a in values.items()}

    def assign(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Take every weight from `arrays`. Whatever else they hold is a cache."""
        for name in self:
            if name not in arrays:
                raise UserError(f"the array {name} is missing")
        for name, value in arrays.items():
            owner = name if name in self else name.removeprefix("m")
            shape = self.shapes.get(owner, value.shape)
            if value.shape != shape:
                raise UserError(f"{name} has the shape {value.shape}, not {shape}")
        for name, value in arrays.items():
            variable = self[name] if name in self else self.cache(name, value.shape)
            variable.set_value(np.array(value, self.dtype, order="C"), borrow=True)
