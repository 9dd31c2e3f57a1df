"""Sampling exactly from an adaptive softmax, while computing few of its tails (rare-word clusters).

The head gives the total probability p of each tail. That bounds the tail's total weight after the
temperature τ is applied: it is at most p^(1/τ) if τ ≤ 1, and at most n^(1 − 1/τ)·p^(1/τ) for a
tail of n tokens otherwise. Bans and penalties only lower it. So this is rejection sampling:

1. Draw a column of the head, with each tail's bound as that column's weight.
2. If it is a tail's column, compute that tail, draw a token from it, and accept the token with
   probability (the tail's true weight) / (its bound).
3. With top-k or top-p, reject the token if it is outside the kept set. The bounds on the other
   tails usually settle this. Where they do not, those tails are computed too.

Every accepted token has the distribution that the full logits would give.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from rnnlab.inference.next_token import Scores
from rnnlab.inference.sampler import Sampler, draw_weighted

if TYPE_CHECKING:  # Importing this starts Theano, which must wait until the device is known.
    from rnnlab.inference.step_graph import StepGraph

UNDECIDED = -1
MAX_ATTEMPTS = 6
SMALLEST_TOTAL = 1e-20  # Below this, a row's weights may have underflowed in float32.

# Applies bans and penalties in place. Its arguments are some scores, the batch's rows that they
# belong to, and each token id's column among those scores (negative if it has none).
Restrict = Callable[[np.ndarray, np.ndarray, np.ndarray], None]


def draw_by_rejection(
    scores: Scores, rows: np.ndarray, sampler: Sampler, restrict: Restrict, rng: np.random.Generator
) -> np.ndarray:
    """Return each row's token by rejection sampling, or UNDECIDED if it needs the full logits."""
    assert scores.step
    graph, head = scores.step.graph, scores.head[rows]
    restrict(head, rows, graph.head_columns)
    if sampler.is_greedy:  # If a cluster of rare words wins, its id is −1, which is UNDECIDED.
        return graph.head_ids[head.argmax(axis=1)]
    tokens = np.full(len(rows), UNDECIDED)
    # With both, top-p needs the weights of all the top k tokens.
    if sampler.top_k and sampler.top_p:
        return tokens
    highest = head.max(axis=1, keepdims=True)
    weights = head_weights(head, highest, graph, sampler)

    def tail_weights(k: int, among: np.ndarray) -> np.ndarray:
        """Return adaptive softmax tail k's exact sampling weights, for these undecided rows."""
        logprobs = scores.tail(k, rows[pending[among]])
        restrict(logprobs, rows[pending[among]], graph.tails[k].columns)
        return sampler.weights(logprobs, highest[pending[among]])

    pending = np.arange(len(rows))
    for _ in range(MAX_ATTEMPTS):
        columns = draw_weighted(weights, rng)
        drawn, weight = graph.head_ids[columns], weights[np.arange(len(pending)), columns]
        is_accepted = drawn >= 0
        computed = []  # For each drawn softmax tail: its index, the rows that drew it, its weights.
        for k, tail in enumerate(() if is_accepted.all() else graph.tails):
            if len(among := (columns == tail.column).nonzero()[0]):
                in_tail = tail_weights(k, among)
                total, inside = in_tail.sum(axis=1), draw_weighted(in_tail, rng)
                is_accepted[among] = rng.random(len(among)) * weight[among] < total
                weights[among, tail.column] = total  # A retry uses the exact total weight.
                drawn[among] = tail.ids.start + inside
                weight[among] = in_tail[np.arange(len(among)), inside]
                computed.append((k, among, in_tail))
        if not sampler.keeps_all_tokens and is_accepted.any():
            test = KeptSetTest(sampler, weight, weights, graph.tail_columns)
            for result in computed:
                test.record_tail(*result)
            is_accepted = test.passes(is_accepted, tail_weights)
        tokens[pending[is_accepted]] = drawn[is_accepted]
        is_pending = ~is_accepted & (weights.sum(axis=1) > SMALLEST_TOTAL)
        if not is_pending.any():
            break
        pending, weights = pending[is_pending], weights[is_pending]
    return tokens


def head_weights(
    head: np.ndarray, highest: np.ndarray, graph: "StepGraph", sampler: Sampler
) -> np.ndarray:
    """Turn an adaptive softmax head's log-probabilities into sampling weights, in place.

    A tail's column gets an upper bound on the total weight of that tail's tokens.
    """
    weights = sampler.weights(head, highest)
    if sampler.temperature > 1:
        sizes = np.array([len(tail.ids) for tail in graph.tails])
        weights[:, graph.tail_columns] *= sizes ** (1 - 1 / sampler.temperature)
    return weights


class KeptSetTest:
    """Decides whether each row's drawn token, of the given `weight`, is in the top-k or top-p set.

    Both tests add up a contribution from each group of tokens, and pass if the sum is under a
    limit. For top-k, a group contributes its number of heavier tokens, and the limit is k. For
    top-p, it contributes the weight of its heavier tokens minus top_p times its whole weight, and
    the limit is 0. A tail that has not been computed contributes an interval.
    """

    def __init__(
        self, sampler: Sampler, weight: np.ndarray, head: np.ndarray, tail_columns: np.ndarray
    ) -> None:
        self.top_p, self.weight = sampler.top_p, weight
        bounds, tokens_only = head[:, tail_columns].astype(float), head.copy()
        tokens_only[:, tail_columns] = 0
        self.allowance = (sampler.top_k or 0) - self.contribution(tokens_only, weight)
        # The least and the most that each cluster of rare words, if it is not yet computed, can
        # add to the sum that is compared with `allowance`. Their shape is (rows, tails).
        if self.top_p is None:
            self.least, self.most = 0 * bounds, bounds // weight[:, None].clip(min=1e-45)
        else:
            self.least = -self.top_p * bounds
            self.most = (1 - self.top_p) * bounds * (bounds > weight[:, None])

    def contribution(self, weights: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Return each row's term in the top-k or top-p test, from tokens likelier than its draw."""
        is_heavier = weights > weight[:, None]
        if self.top_p is None:
            return is_heavier.sum(axis=1)
        return (weights * is_heavier).sum(axis=1) - self.top_p * weights.sum(axis=1).astype(float)

    def record_tail(self, k: int, rows: np.ndarray, weights: np.ndarray) -> None:
        """Replace the bounds on softmax tail k's term in the top-k or top-p test by its value."""
        self.least[rows, k] = self.most[rows, k] = self.contribution(weights, self.weight[rows])

    def passes(
        self, is_candidate: np.ndarray, tail_weights: Callable[[int, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return a mask of the draws that top-k or top-p keeps, computing softmax tails as
        needed."""
        for k in reversed(range(self.most.shape[1])):  # The last tail is the cheapest to compute.
            is_doubtful = is_candidate & (self.most.sum(axis=1) >= self.allowance)
            if not is_doubtful.any():
                return is_candidate
            is_doubtful &= self.least.sum(axis=1) < self.allowance
            if len(rows := (is_doubtful & (self.least[:, k] < self.most[:, k])).nonzero()[0]):
                self.record_tail(k, rows, tail_weights(k, rows))
        return is_candidate & (self.most.sum(axis=1) < self.allowance)
