"""A shared variable that a back end may lay out, and let fall behind, unseen by its readers."""

from typing import Any, Literal, Protocol

import numpy as np

from rnnlab.backend import T, Tensor, theano

InMemory: Any = T.sharedvar.TensorSharedVariable


class Backlog(Protocol):
    """Updates to a variable that have been put off."""

    def catch_up(self) -> None: ...

    def end(self) -> None:
        """Catch up, and put off nothing more."""


class Stored(InMemory):
    order: Literal["C", "F"] = "C"
    backlog: Backlog | None = None
    may_fall_behind = True

    def keep_by_columns(self) -> None:
        self.order = "F"
        self.set_value(self.get_value(borrow=True), borrow=True)

    def catch_up(self) -> None:
        if self.backlog:
            self.backlog.catch_up()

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
        """Theano clones what it compiles, and compiled code reads the memory without asking."""
        self.may_fall_behind = False
        if self.backlog:
            self.backlog.end()
        return super().clone()

    def as_it_lies(self) -> Tensor:
        """The same memory, for the one graph that knows how far behind it is."""
        return InMemory(self.name, self.type, None, None, container=self.container)

    def __getstate__(self) -> dict[str, object]:
        self.catch_up()
        return super().__getstate__() | {"backlog": None, "may_fall_behind": True}


def stored(value: np.ndarray, name: str) -> Tensor:
    """On a GPU, this is Theano's own variable."""
    shared = theano.shared(value, name, borrow=True)
    if type(shared) is not InMemory:
        return shared
    return Stored(name, shared.type, None, None, container=shared.container)
