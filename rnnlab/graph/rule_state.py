"""What an update rule carries from step to step. No rule ever reads another's."""

import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from rnnlab.backend import T, Tensor, theano
from rnnlab.errors import UserError
from rnnlab.graph.numeric import NumPyFunction
from rnnlab.graph.stored import stored
from rnnlab.system.user_code import blaming

Updates = list[tuple[Tensor, Tensor]]
Gradients = Mapping[Tensor, Tensor]  # of each parameter
UpdateRule = Callable[[Gradients, "State", Tensor, Tensor], Iterable[tuple[Tensor, Tensor]]]


class State:
    """`rule` is the `signature` of the rule that made it, where that is known."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], dtype: str) -> None:
        self.shapes, self.dtype = shapes, dtype  # of the parameters
        self.rule: str | None = None
        self.variables: dict[str, Tensor] = {}

    def __call__(self, name: str, like: Tensor | None = None) -> Tensor:
        """Zeros in the shape of a parameter, or else (1,). mE is the one called m for E."""
        name, shape = (name, (1,)) if like is None else (name + like.name, self.shapes[like.name])
        if name in self.shapes:
            raise UserError(f"The name {name!r} is taken. Give the update rule's state another.")
        if name not in self.variables:
            self.variables[name] = stored(np.zeros(shape, self.dtype), name)
        return self.variables[name]

    def adopt(self, following: Mapping[Tensor, Tensor], weights: Iterable[Tensor]) -> None:
        """Keep the shared variables and generators that a rule has made for itself."""
        named = [v for name, v in self.variables.items() if not is_adopted(name)]
        own = [variable for variable in following if variable not in {*weights, *named}]
        read = theano.gof.graph.inputs(list(following.values()))
        generators = [variable for variable in read if hasattr(variable, "default_update")]
        for prefix, variables in (("state", own), ("random", generators)):
            for n, variable in enumerate(variables):
                if (saved := self.variables.get(f"{prefix}{n}")) is not None:
                    restore(variable, as_array(saved))
                self.variables[f"{prefix}{n}"] = variable

    def load(self, name: str, value: np.ndarray) -> None:
        value = np.array(value, None if is_adopted(name) else self.dtype, order="C")
        if name in self.variables:
            restore(self.variables[name], value)
        else:
            self.variables[name] = stored(value, name)

    def tried(self, rule: UpdateRule, weights: Iterable[Tensor]) -> list[Tensor]:
        """Call the rule, so that a mistake is told with its line. Returns what it reads."""
        following = self.call(rule, {theta: T.zeros_like(theta) for theta in weights})
        return theano.gof.graph.inputs(list(following.values()))

    def call(self, rule: UpdateRule, gradients: Gradients) -> dict[Tensor, Tensor]:
        code = getattr(rule, "__code__", None)
        with blaming(code.co_filename if code else "The update rule"):
            following = dict(rule(gradients, self, *T.scalars("rate", "decay")))
            for variable, value in following.items():
                kinds = {
                    (getattr(v, "dtype", ""), getattr(v, "ndim", 0)) for v in (variable, value)
                }
                if len(kinds) > 1:
                    raise TypeError(f"{variable} is {variable.type}, and its update {value.type}")
        self.adopt(following, gradients)
        return following

    def signature(self, rule: UpdateRule, weights: Iterable[Tensor]) -> str:
        """The rule's name, and a number that changes with the equations of its state.

        That number sums up the next state, computed from small, fixed arrays. So it stays the same
        when the rule is only rewritten, or makes another use of the same state.
        """
        fresh = State(self.shapes, self.dtype)
        gradients = {theta: T.zeros_like(theta) for theta in weights}
        following = fresh.call(rule, gradients)
        names = {g: f"gradient of {theta.name}" for theta, g in gradients.items()}
        names |= {variable: name for name, variable in fresh.variables.items()}
        states = {names[v]: value for v, value in following.items() if v not in gradients}
        try:
            return f"{name_of_rule(rule)} {summary(states, names):.7f}"
        except (ValueError, IndexError, TypeError, AssertionError):  # it needs the real shapes
            return name_of_rule(rule)

    def suits(self, rule: UpdateRule, weights: Iterable[Tensor]) -> bool:
        """Whether this rule can have made it. Before format 4, even SGD's files had an m."""
        (fresh := State(self.shapes, self.dtype)).tried(rule, weights)
        needed, saved = (
            {name for name in state.variables if not name.removeprefix("random").isdecimal()}
            for state in (fresh, self)
        )
        is_same = self.rule is None or same_rule(self.rule, self.signature(rule, weights))
        return is_same and needed in (saved, set())


def same_rule(saved: str, present: str) -> bool:
    """Of two signatures. Those of older checkpoints have only the name."""
    (name, _, number), (other_name, _, other) = saved.partition(" "), present.partition(" ")
    try:
        return name == other_name and not abs(float(number) - float(other)) > 2e-6
    except ValueError:
        return name == other_name


def summary(values: Mapping[str, Tensor], names: Mapping[Tensor, str]) -> float:
    """A weighted mean of those values that draw no random numbers, where all inputs are fixed."""
    means = []
    for name, value in values.items():
        read = theano.gof.graph.ancestors([value], blockers=list(names))
        inputs = [v for v in read if v in names or not (v.owner or isinstance(v, theano.Constant))]
        if any(hasattr(variable, "default_update") for variable in inputs):
            continue
        arrays = [fixed_array(names.get(v, v.name or ""), v.ndim) for v in inputs]
        with np.errstate(all="ignore"):
            (result,) = NumPyFunction(inputs, [value])(*arrays)
        means.append(np.mean(np.arcsinh(result.astype(float)) * fixed_array(name, result.ndim)))
    return float(np.mean(means or [0]))


def fixed_array(name: str, ndim: int) -> np.ndarray:
    """Two entries along each axis. Only a gradient has negative ones."""
    values = np.random.RandomState(zlib.crc32(name.encode())).uniform(0.2, 0.9, [2] * ndim)
    return np.asarray(4 * values - 2 if name.startswith("gradient of") else values)


def name_of_rule(rule: UpdateRule) -> str:
    return getattr(getattr(rule, "func", rule), "__name__", type(rule).__name__)


def is_adopted(name: str) -> bool:
    return name.removeprefix("state").removeprefix("random").isdecimal()


def as_array(variable: Tensor) -> np.ndarray:
    """In floats, as a checkpoint has them. float64 holds a generator's integers exactly."""
    value = variable.get_value(borrow=True)
    if isinstance(value, np.random.RandomState):
        numbers: Any = value.get_state(legacy=True)
        value = np.hstack(numbers[1:])
    array = np.asarray(value)
    return array if array.dtype.kind == "f" else array.astype(float)


def restore(variable: Tensor, array: np.ndarray) -> None:
    if isinstance(generator := variable.get_value(borrow=True), np.random.RandomState):
        *key, place, has_spare = map(int, array[:-1])
        generator.set_state(("MT19937", np.array(key, np.uint32), place, has_spare, array[-1]))
    else:
        variable.set_value(np.array(array, variable.dtype), borrow=True)
