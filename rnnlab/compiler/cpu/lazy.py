"""An embedding's update for only the batch's words, where the rule does little to the others."""

from typing import NamedTuple

import numpy as np

from rnnlab.backend import T, Tensor, theano
from rnnlab.compiler.cpu import words as calls
from rnnlab.compiler.cpu.kernel import CpuKernel
from rnnlab.compiler.update_tracer import TracedUpdate, zero_gradient_factors
from rnnlab.graph.rewriting import match
from rnnlab.graph.stored import Stored
from rnnlab.system.threads import LOCK

take_rows, put_rows = CpuKernel(calls.TakeRows()), CpuKernel(calls.PutRows())


class SparseGradient(NamedTuple):
    words: Tensor  # (K, 1), the only ones for which it is not zero
    rows: Tensor  # (K, 1, D)


def through_transpose(gradient: Tensor) -> Tensor:
    """As `T.grad` passes it on."""
    return T.tensor_copy(gradient).T


def as_sparse(gradient: Tensor) -> SparseGradient | None:
    """If this is the gradient of a table that is looked up once, and has no other use."""
    node = (found := match(gradient, through_transpose, "f2")) and found[0].owner
    if not node or not isinstance(getattr(node.op, "call", None), calls.SumRows):
        return None
    _, ids, rows = node.inputs
    words, ranks = calls.Distinct()(ids)
    return SparseGradient(words, CpuKernel(calls.SumByWord())(rows, ranks, words)[0])


class Backlog:
    """The steps by which each word of a cache (D, N) is behind. See backlog.c."""

    def __init__(self, cache: Stored) -> None:
        cache.keep_by_columns()
        self.cache = cache.as_it_lies()
        self.reached = theano.shared(np.zeros(self.cache.get_value(borrow=True).shape[1], "int32"))
        self.steps = theano.shared(np.zeros(1, "int32"))
        self.owed_factor = theano.shared(np.ones(1, cache.dtype))
        self.may_wait = theano.shared(np.int32(1))

        words, factor = T.imatrix(), T.scalar(dtype=cache.dtype)
        table, updates = self.step(words, factor)
        updates[self.cache] = table.T
        self.run = theano.function(
            [words, factor], updates=list(updates.items()), accept_inplace=True
        )

    def step(self, words: Tensor, factor: Tensor) -> tuple[Tensor, dict[Tensor, Tensor]]:
        """The table (N, D) with these words up to date, and the updates of the counts."""
        counts = self.reached, self.steps, self.owed_factor
        kernel = CpuKernel(calls.CatchUp())
        table, *following = kernel(self.cache.T, *counts, words, factor, self.may_wait)
        return table, dict(zip(counts, following, strict=True))

    def catch_up(self) -> None:
        """By a step of no words that scales by 1, since a new factor clears what is owed."""
        with LOCK:
            self.run(np.zeros((0, 1), "int32"), 1)

    def end(self) -> None:
        self.catch_up()
        self.may_wait.set_value(np.int32(0))


def lazy_update(
    traced: TracedUpdate, following: dict[Tensor, Tensor]
) -> dict[Tensor, Tensor] | None:
    """The dense update's own kernel, on rows that are taken out of the tables and put back."""
    call, inputs, targets = traced
    others = [array for array in inputs if array.ndim and array not in targets]
    if len(others) != 1 or not (gradient := as_sparse(others[0])):
        return None
    factors = zero_gradient_factors(traced, others[0])
    if factors is None or not can_defer(list(factors), traced, following):
        return None

    updates: dict[Tensor, Tensor] = {}
    rows, tables = {others[0]: gradient.rows}, {}
    for target in targets:
        variable, table = target, target.T
        if target in factors:
            target.backlog = backlog = target.backlog or Backlog(target)
            table, counts = backlog.step(gradient.words, factors[target])
            variable = backlog.cache
            updates |= counts
        tables[variable], rows[target] = table, take_rows(table, gradient.words)[0]
    updated = CpuKernel(call)(*(rows.get(array, array) for array in inputs))
    for (variable, table), new_rows in zip(tables.items(), updated, strict=True):
        updates[variable] = put_rows(table, gradient.words, new_rows)[0].T
    return updates


def can_defer(states: list[Tensor], traced: TracedUpdate, following: dict[Tensor, Tensor]) -> bool:
    """Not if anything reads them but their own rule, element by element."""
    elsewhere = [value for variable, value in following.items() if variable not in traced.targets]
    elsewhere += [array for array in traced.inputs if array not in traced.targets]
    read = theano.gof.graph.inputs(elsewhere)
    return all(isinstance(c, Stored) and c.may_fall_behind and c not in read for c in states)
