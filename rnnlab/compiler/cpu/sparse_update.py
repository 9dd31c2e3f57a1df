"""Updates only the rows of an embedding that belong to the words in the batch.

This gives the same result as the full update if the rule leaves the other words' weights unchanged
and only decays their optimizer state, as RMSprop does. That decay is applied when it is needed.
"""

from typing import NamedTuple

import numpy as np

from rnnlab.backend import T, Tensor, theano
from rnnlab.compiler.cpu import embedding_calls as calls
from rnnlab.compiler.cpu.kernel import CpuKernel
from rnnlab.compiler.update_tracer import TracedUpdate, zero_gradient_factors
from rnnlab.graph.lazy_shared import LazyShared
from rnnlab.graph.rewriting import match
from rnnlab.system.threads import LOCK

take_rows, put_rows = CpuKernel(calls.TakeRows()), CpuKernel(calls.PutRows())


class SparseGradient(NamedTuple):
    words: Tensor  # (K, 1), the ids of the words whose gradient is not zero
    rows: Tensor  # (K, 1, D), those words' gradients


def through_transpose(gradient: Tensor) -> Tensor:
    """Return the expression that `T.grad` builds to pass a gradient back through a transpose."""
    return T.tensor_copy(gradient).T


def as_sparse(gradient: Tensor) -> SparseGradient | None:
    """Return an embedding's gradient as the rows of the batch's words only.

    Returns None unless the whole gradient comes from a single lookup.
    """
    node = (found := match(gradient, through_transpose, "f2")) and found[0].owner
    if not node or not isinstance(getattr(node.op, "call", None), calls.SumRows):
        return None
    _, ids, rows = node.inputs
    words, ranks = calls.Distinct()(ids)
    return SparseGradient(words, CpuKernel(calls.SumByWord())(rows, ranks, words)[0])


class DeferredDecay:
    """Tracks how many steps of decay each word still needs in an optimizer state (D, N).

    The kernel that applies them is in deferred_decay.c.
    """

    def __init__(self, cache: LazyShared) -> None:
        cache.use_column_major()
        self.cache = cache.raw_view()
        _, vocabulary_size = self.cache.get_value(borrow=True).shape
        self.last_update = theano.shared(np.zeros(vocabulary_size, "int32"))
        self.steps = theano.shared(np.zeros(1, "int32"))
        self.pending_factor = theano.shared(np.ones(1, cache.dtype))
        self.may_defer = theano.shared(np.int32(1))

        words, factor = T.imatrix(), T.scalar(dtype=cache.dtype)
        table, updates = self.step(words, factor)
        updates[self.cache] = table.T
        self.run = theano.function(
            [words, factor], updates=list(updates.items()), accept_inplace=True
        )

    def step(self, words: Tensor, factor: Tensor) -> tuple[Tensor, dict[Tensor, Tensor]]:
        """Return the optimizer state (N, D) with these words' postponed decay applied.

        The second result holds the updates of the counters that track that decay.
        """
        counts = self.last_update, self.steps, self.pending_factor
        kernel = CpuKernel(calls.CatchUp())
        table, *new_counts = kernel(self.cache.T, *counts, words, factor, self.may_defer)
        return table, dict(zip(counts, new_counts, strict=True))

    def catch_up(self) -> None:
        """Apply all the postponed decay of the optimizer state.

        This runs the kernel with no words and a decay factor of 1.
        """
        with LOCK:
            self.run(np.zeros((0, 1), "int32"), 1)

    def end(self) -> None:
        """Apply the optimizer state's postponed decay, and stop postponing it from now on."""
        self.catch_up()
        self.may_defer.set_value(np.int32(0))


def sparse_update(
    traced: TracedUpdate, new_values: dict[Tensor, Tensor]
) -> dict[Tensor, Tensor] | None:
    """Return an embedding's updates for only the batch's words, or None if that is not exact.

    The rows of those words are copied out, passed through the ordinary update kernel, and put back.
    """
    call, inputs, targets = traced
    others = [array for array in inputs if array.ndim and array not in targets]
    if len(others) != 1 or not (gradient := as_sparse(others[0])):
        return None
    factors = zero_gradient_factors(traced, others[0])
    if factors is None or not can_defer(list(factors), traced, new_values):
        return None

    updates: dict[Tensor, Tensor] = {}
    rows, tables = {others[0]: gradient.rows}, {}
    for target in targets:
        variable, table = target, target.T
        if target in factors:
            target.deferred_decay = deferred_decay = target.deferred_decay or DeferredDecay(target)
            table, counts = deferred_decay.step(gradient.words, factors[target])
            variable = deferred_decay.cache
            updates |= counts
        tables[variable], rows[target] = table, take_rows(table, gradient.words)[0]
    updated = CpuKernel(call)(*(rows.get(array, array) for array in inputs))
    for (variable, table), new_rows in zip(tables.items(), updated, strict=True):
        updates[variable] = put_rows(table, gradient.words, new_rows)[0].T
    return updates


def can_defer(states: list[Tensor], traced: TracedUpdate, new_values: dict[Tensor, Tensor]) -> bool:
    """Return whether the decay of these optimizer states can be postponed.

    Each must allow that, and nothing but its own update may read it.
    """
    elsewhere = [value for variable, value in new_values.items() if variable not in traced.targets]
    elsewhere += [array for array in traced.inputs if array not in traced.targets]
    read = theano.gof.graph.inputs(elsewhere)
    return all(isinstance(c, LazyShared) and c.allows_deferral and c not in read for c in states)
