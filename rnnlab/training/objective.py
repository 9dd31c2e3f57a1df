"""Measures the loss for reports when a custom model's `objective` is not the cross-entropy.

A built-in model's cost is the cross-entropy of all targets, which scoring already computes, so
nothing extra is compiled for it.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from rnnlab.backend import T, Tensor, theano
from rnnlab.graph.dropout import NO_DROPOUT
from rnnlab.graph.interfaces import Network
from rnnlab.inference.cross_entropy import cross_entropy
from rnnlab.text.batches import Batch

ROUNDING = 1e-5  # costs within this relative difference count as equal


@dataclass(frozen=True)
class OwnObjective:
    """Evaluates the cost of a model whose objective may differ from the cross-entropy."""

    network: Network

    def cost(self, batches: Iterable[Batch], carries_state: bool) -> float | None:
        """Return the custom objective's mean per target, or None if it equals the cross-entropy."""
        cost = entropy = targets = 0.0
        states = None
        for batch in batches:
            if states is None or not carries_state:
                states = self.network.zero_state(batch["x"].shape[1])
            *sums, states = self.network.functions.evaluate(self.graph, batch, start=states)
            cost, entropy = cost + float(sums[0]), entropy + float(sums[1])
            targets += float(sums[2])
        return None if math.isclose(cost, entropy, rel_tol=ROUNDING) else cost / targets

    def graph(self, x: Tensor, y: Tensor, mask: Tensor, start: Tensor) -> list[Tensor]:
        states, final = self.network.forward(x, mask, start)
        counted = self.network.functions.loss_mask(x, mask)
        return [*cost_and_cross_entropy(self.network, states, y, counted), counted.sum(), final]


def own_objective(network: Network) -> OwnObjective | None:
    """Return an evaluator of the model's custom objective, or None if it is plain cross-entropy."""
    batch, states = network.functions.symbols(), T.tensor3(dtype=network.dtype)
    cost, entropy = cost_and_cross_entropy(network, states, batch["y"], batch["mask"])
    is_stock = theano.scan_module.scan_utils.equal_computations([cost], [entropy])
    return None if is_stock else OwnObjective(network)


def cost_and_cross_entropy(
    network: Network, states: Tensor, y: Tensor, mask: Tensor
) -> tuple[Tensor, Tensor]:
    cost, _ = network.objective(states, y, mask, NO_DROPOUT)
    return cost, cross_entropy(network.output, states, y, mask, summed=True)
