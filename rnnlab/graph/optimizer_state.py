"""Optimizer state, such as Adam's moments, and checks that one optimizer never gets another's."""

import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from rnnlab.backend import T, Tensor, theano
from rnnlab.errors import UserError
from rnnlab.graph.lazy_shared import make_shared
from rnnlab.graph.numpy_function import NumPyFunction
from rnnlab.system.user_code import errors_located_in

Updates = list[tuple[Tensor, Tensor]]
Gradients = Mapping[Tensor, Tensor]  # maps each parameter to its gradient
UpdateRule = Callable[[Gradients, "State", Tensor, Tensor], Iterable[tuple[Tensor, Tensor]]]


class State:
    """An optimizer's state, such as Adam's moments. Its update rule calls this for each tensor.

    The attribute `rule` is the `signature` of the update rule that they belong to, or None if that
    is unknown.
    """

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], dtype: str) -> None:
        self.shapes, self.dtype = shapes, dtype  # the parameters' shapes and float type
        self.rule: str | None = None
        self.variables: dict[str, Tensor] = {}

    def __call__(self, name: str, like: Tensor | None = None) -> Tensor:
        """Return an optimizer state tensor, at first zeros shaped like the weight `like`, or (1,).

        Its full name joins `name` and the parameter's name, so "m" for E is stored as "mE".
        """
        name, shape = (name, (1,)) if like is None else (name + like.name, self.shapes[like.name])
        if name in self.shapes:
            raise UserError(
                f"The name {name!r} is taken. Give the update rule's state another one."
            )
        if name not in self.variables:
            self.variables[name] = make_shared(np.zeros(shape, self.dtype), name)
        return self.variables[name]

    def adopt(self, next_values: Mapping[Tensor, Tensor], weights: Iterable[Tensor]) -> None:
        """Register any state tensors and random generators that an optimizer created by itself.

        Checkpoints then save them, as state0, state1, ... and random0, random1, .... Values that
        were loaded under those names are copied into them.
        """
        named = [v for name, v in self.variables.items() if not is_adopted(name)]
        own = [variable for variable in next_values if variable not in {*weights, *named}]
        read = theano.gof.graph.inputs(list(next_values.values()))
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
            self.variables[name] = make_shared(value, name)

    def dry_run(self, rule: UpdateRule, weights: Iterable[Tensor]) -> list[Tensor]:
        """Run an optimizer's update rule on dummy gradients, and return the variables it reads.

        An exception in the rule becomes a UserError that names the line.
        """
        next_values = self.call(rule, {theta: T.zeros_like(theta) for theta in weights})
        return theano.gof.graph.inputs(list(next_values.values()))

    def call(self, rule: UpdateRule, gradients: Gradients) -> dict[Tensor, Tensor]:
        """Run an optimizer's update rule, check its dtypes, and return {variable: next value}."""
        code = getattr(rule, "__code__", None)
        with errors_located_in(code.co_filename if code else "The update rule"):
            next_values = dict(rule(gradients, self, *T.scalars("rate", "decay")))
            for variable, value in next_values.items():
                kinds = {
                    (getattr(v, "dtype", ""), getattr(v, "ndim", 0)) for v in (variable, value)
                }
                if len(kinds) > 1:
                    raise TypeError(f"{variable} is {variable.type}, and its update {value.type}")
        self.adopt(next_values, gradients)
        return next_values

    def signature(self, rule: UpdateRule, weights: Iterable[Tensor]) -> str:
        """Return a string that identifies an update rule: its name and a checksum of its equations.

        The checksum summarizes the next optimizer state, computed from small fixed arrays. It
        therefore stays the same if the rule is only refactored, or uses the same state in another
        way.
        """
        fresh = State(self.shapes, self.dtype)
        gradients = {theta: T.zeros_like(theta) for theta in weights}
        next_values = fresh.call(rule, gradients)
        names = {g: f"gradient of {theta.name}" for theta, g in gradients.items()}
        names |= {variable: name for name, variable in fresh.variables.items()}
        states = {names[v]: value for v, value in next_values.items() if v not in gradients}
        try:
            return f"{name_of_rule(rule)} {checksum(states, names):.7f}"
        # An update rule that cannot run on the small test arrays is identified by its name alone.
        except (ValueError, IndexError, TypeError, AssertionError):
            return name_of_rule(rule)

    def belongs_to(self, rule: UpdateRule, weights: Iterable[Tensor]) -> bool:
        """Return whether this saved optimizer state can have been made by the given update rule.

        A rule with no state, such as SGD, accepts extra variables, because checkpoints before
        format 4 always held RMSprop's caches.
        """
        (fresh := State(self.shapes, self.dtype)).dry_run(rule, weights)
        needed, saved = (
            {name for name in state.variables if not name.removeprefix("random").isdecimal()}
            for state in (fresh, self)
        )
        is_same = self.rule is None or same_rule(self.rule, self.signature(rule, weights))
        return is_same and needed in (saved, set())


def same_rule(saved: str, present: str) -> bool:
    """Return whether two "name checksum" strings identify the same optimizer.

    If either has no checksum, as in old checkpoints, only the names are compared.
    """
    (name, _, number), (other_name, _, other) = saved.partition(" "), present.partition(" ")
    try:
        return name == other_name and not abs(float(number) - float(other)) > 2e-6
    except ValueError:
        return name == other_name


def checksum(values: Mapping[str, Tensor], names: Mapping[Tensor, str]) -> float:
    """Return one number that summarizes these graphs' values on fixed pseudo-random inputs.

    Graphs that draw random numbers are skipped.
    """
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
    """Return a pseudo-random array of size 2 on each axis, which depends only on `name`.

    Entries are positive, so that roots of them are defined, except in a gradient.
    """
    values = np.random.RandomState(zlib.crc32(name.encode())).uniform(0.2, 0.9, [2] * ndim)
    return np.asarray(4 * values - 2 if name.startswith("gradient of") else values)


def name_of_rule(rule: UpdateRule) -> str:
    return getattr(getattr(rule, "func", rule), "__name__", type(rule).__name__)


def is_adopted(name: str) -> bool:
    """Return whether this is the automatic name of an optimizer state, as state0 or random1 is."""
    return name.removeprefix("state").removeprefix("random").isdecimal()


def as_array(variable: Tensor) -> np.ndarray:
    """Return a Theano shared variable's value as a float array, the only kind checkpoints hold.

    A random generator's state becomes float64, which holds its 32-bit integers exactly.
    """
    value = variable.get_value(borrow=True)
    if isinstance(value, np.random.RandomState):
        numbers: Any = value.get_state(legacy=True)
        value = np.hstack(numbers[1:])
    array = np.asarray(value)
    return array if array.dtype.kind == "f" else array.astype(float)


def restore(variable: Tensor, array: np.ndarray) -> None:
    """Set a Theano shared variable or random generator from the array that a checkpoint held."""
    if isinstance(generator := variable.get_value(borrow=True), np.random.RandomState):
        *key, place, has_spare = map(int, array[:-1])
        generator.set_state(("MT19937", np.array(key, np.uint32), place, has_spare, array[-1]))
    else:
        variable.set_value(np.array(array, variable.dtype), borrow=True)
