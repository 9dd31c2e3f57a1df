"""A stored tensor (a Theano shared variable) whose updates can be put off until it is read.

The CPU back end uses this for the embedding's optimizer state: it decays a word's entries only when
that word occurs, or when the whole array is read.
"""

from typing import Any, Literal, Protocol

import numpy as np

from rnnlab.backend import T, Tensor, theano

HostSharedVariable: Any = T.sharedvar.TensorSharedVariable


class DeferredDecay(Protocol):
    """Multiplications by a decay factor that an optimizer state has skipped, and still needs."""

    def catch_up(self) -> None:
        """Apply all the deferred updates now."""

    def end(self) -> None:
        """Apply all the deferred updates now, and never defer another."""


class LazyShared(HostSharedVariable):
    """A Theano shared variable on the CPU that applies deferred updates before a read or write."""

    order: Literal["C", "F"] = "C"
    deferred_decay: DeferredDecay | None = None
    allows_deferral = True

    def use_column_major(self) -> None:
        """Store the array in column-major order from now on."""
        self.order = "F"
        self.set_value(self.get_value(borrow=True), borrow=True)

    def catch_up(self) -> None:
        if self.deferred_decay:
            self.deferred_decay.catch_up()

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> np.ndarray:
        self.catch_up()
        return self.container.value if borrow else self.container.value.copy()

    def set_value(self, new_value: object, borrow: bool = False) -> None:
        self.catch_up()
        value = self.type.filter(new_value)
        self.container.value = (
            np.asarray(value, order=self.order) if borrow else value.copy(self.order)
        )

    def clone(self) -> Tensor:
        """Stop deferring updates, and return a copy of this graph variable.

        Theano clones the variables of each function that it compiles, and such a function reads the
        memory directly, so it would see stale values.
        """
        self.allows_deferral = False
        if self.deferred_decay:
            self.deferred_decay.end()
        return super().clone()

    def raw_view(self) -> Tensor:
        """Return a Theano shared variable on the same memory, which ignores deferred updates."""
        return HostSharedVariable(self.name, self.type, None, None, container=self.container)

    def __getstate__(self) -> dict[str, object]:
        self.catch_up()
        return super().__getstate__() | {"deferred_decay": None, "allows_deferral": True}


def make_shared(value: np.ndarray, name: str) -> Tensor:
    """Return a Theano shared variable that stores this array. On a CPU it can defer updates."""
    shared = theano.shared(value, name, borrow=True)
    if type(shared) is not HostSharedVariable:
        return shared
    return LazyShared(name, shared.type, None, None, container=shared.container)
