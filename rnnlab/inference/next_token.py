"""Running a network for one time step, and computing an adaptive softmax's tails only on demand.

An adaptive softmax has a head, which scores the frequent tokens and each cluster of rare tokens,
and a tail for each cluster, which scores the tokens in it.

Shapes: B samples, N tokens in the vocabulary, C columns in the head, K tails.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from rnnlab.graph.interfaces import Network

# Up to this many samples are multiplied by an adaptive softmax tail's matrix one at a time.
# BLAS copies the whole matrix to multiply several rows, which costs as much as a few single rows.
FEW_ROWS = 4


@dataclass
class Scores:
    """The next token's scores for a batch. An adaptive softmax's tails are computed on demand.

    With no tails, `head` holds the logits of all tokens. Otherwise it holds log-probabilities.
    """

    head: np.ndarray  # (batch, vocabulary size or the adaptive softmax's head size)
    step: "NetworkStep | None" = None  # Only an adaptive softmax has this and `top_outputs`.
    # The last recurrent layer's outputs (1, batch, hidden), from which the tails are computed.
    top_outputs: np.ndarray = field(default_factory=partial(np.zeros, 0))
    groups: np.ndarray | None = None  # If given, rows with the same number have the same scores.

    def tail(self, k: int, rows: np.ndarray) -> np.ndarray:
        """Return these samples' log-probabilities of the rare tokens in adaptive softmax tail k."""
        assert self.step
        function = self.step.tail_functions[k]
        copies: slice | np.ndarray = slice(None)
        if self.groups is not None:
            _, firsts, copies = np.unique(self.groups[rows], return_index=True, return_inverse=True)
            rows = rows[firsts]
        if 1 < len(rows) <= FEW_ROWS:
            logits = np.concatenate([function(self.top_outputs[:, [row]])[0] for row in rows])
        else:
            (logits,) = function(self.top_outputs[:, rows])
        return normalize(logits, self.head[rows, self.step.graph.tails[k].column, None])[copies]

    def full(self, rows: np.ndarray) -> np.ndarray:
        """Return a new array with these rows' scores for the whole vocabulary."""
        if not self.step:
            return self.head[rows]
        graph = self.step.graph
        scores = np.empty((len(rows), len(graph.head_columns)), self.head.dtype)
        is_token = graph.head_ids >= 0
        scores[:, graph.head_ids[is_token]] = self.head[rows][:, is_token]
        for k, tail in enumerate(graph.tails):
            scores[:, tail.ids.start : tail.ids.stop] = self.tail(k, rows)
        return scores

    def may_be_likeliest(self, token: int) -> np.ndarray:
        """Return a mask of the rows in which this token could have a probability above a half."""
        column = self.step.graph.covering_columns[token] if self.step else token
        return self.head.argmax(axis=1) == column

    def probability(self, token: int, rows: np.ndarray) -> np.ndarray:
        """Return this token's probability in each of these rows."""
        if self.step and (column := self.step.graph.head_columns[token]) >= 0:
            return np.exp(self.head[rows, column])
        return np.exp(normalize(self.full(rows))[:, token])

    def replace_rows(self, rows: list[int], other: "Scores") -> None:
        self.head[rows] = other.head
        if self.step:
            self.top_outputs[:, rows] = other.top_outputs


def normalize(logits: np.ndarray, log_total: ArrayLike = 0) -> np.ndarray:
    """Apply a log-softmax in place, add `log_total` to each row, and return the same array."""
    logits -= logits.max(axis=1, keepdims=True)
    logits += log_total - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return logits


class NetworkStep:
    """Runs one time step: maps token ids and hidden states to next-token scores and new states.

    Make a new one whenever the weights may have changed, which is cheap. `use_kernels` runs the
    compiled kernels in place of NumPy, unless skipping the tails would save more.
    """

    def __init__(self, network: Network, use_kernels: bool = False) -> None:
        from rnnlab.inference.step_graph import StepGraph  # Importing this starts Theano.

        network.functions.check(1)
        self.network = network
        self.graph = network.functions.cached(partial(StepGraph, network), key=StepGraph)
        self.tail_functions = [tail.logits.with_current_weights() for tail in self.graph.tails]
        self.function: Callable[..., list[np.ndarray]]
        if use_kernels and network.backend.samples_faster and not self.graph.tails:
            self.function = network.functions.on_kernels(network.word_graph)
        else:
            self.function = self.graph.head.with_current_weights()

    def __call__(self, tokens: ArrayLike, states: np.ndarray) -> tuple[Scores, np.ndarray]:
        logits, states, *top_outputs = self.function(tokens, states)
        if top_outputs:
            return Scores(normalize(logits), self, *top_outputs), states
        return Scores(logits), states

    def run_distinct(
        self, tokens: np.ndarray, states: np.ndarray, keys: np.ndarray
    ) -> tuple[Scores, np.ndarray]:
        """Run one time step, computing only one of each set of batch rows with the same key.

        Rows with equal keys must have equal inputs.

        The result's `groups` numbers the distinct keys. It is None if no two keys are equal.
        """
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        if len(firsts) == len(keys):
            return self(tokens, states)
        scores, states = self(tokens[firsts], states.take(firsts, axis=2))
        scores.head, scores.groups = scores.head[groups], groups
        if scores.step:
            scores.top_outputs = scores.top_outputs[:, groups]
        return scores, states.take(groups, axis=2)

    def logits(self, tokens: ArrayLike, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Run one step, and return the logits of the whole vocabulary and the new states."""
        scores, states = self(tokens, states)
        return scores.full(np.arange(len(scores.head))), states

    def read(self, ids: Sequence[int], states: np.ndarray | None = None) -> np.ndarray:
        """Return one sample's hidden state after these ids, starting by default from zeros."""
        states = self.network.zero_state(1) if states is None else states
        for token in ids:
            states = self.function([token], states)[1]
        return states
