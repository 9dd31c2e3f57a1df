"""The adaptive softmax (Grave, Joulin, Cissé, Grangier and Jégou 2017).

A head chooses among the common words and the tails. Each tail chooses among its rarer words:

    p(word) = p_head(word)                          for a common word
    p(word) = p_head(tail k)·p_tail k(word)         for a word of tail k

Ids are in the blog's order: two markers, and then the words from the rarest up. So the tails lie
side by side from id 2 on, and the head has the ids at both ends.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from rnnlab.backend import T, Tensor
from rnnlab.graph.config import ModelConfig
from rnnlab.graph.interfaces import OutputLayer
from rnnlab.graph.parameters import Parameters

MARKERS = 2  # the mask and the unknown word
NARROWING = 4  # each tail has this many times fewer units than the one before
FEWEST_UNITS = 8


class AdaptiveSoftmax:
    """Made of plain softmaxes, so that a tail's kernel sees only its own targets.

    The head chooses among the markers, the tails and the common words, in that order. Tied tails
    are E's columns, at their full width.
    """

    def __init__(
        self,
        softmax: Callable[[Tensor, Tensor], OutputLayer],
        parameters: Parameters,
        config: ModelConfig,
        N: int,
    ) -> None:
        cutoffs, H = config.cutoffs or [], config.output_size
        words = parameters["E"].T  # (N, D): cut by rows, its gradient lies as the CPU keeps E
        edges = [MARKERS + N - cutoff for cutoff in (N, *reversed(cutoffs))]
        self.ids = [range(*pair) for pair in pairwise(edges)]  # of each tail, from the rarest up

        choices = cutoffs[0] + len(cutoffs)
        V = parameters.uniform("V", (len(cutoffs) if config.tied else choices, H), H**-0.5)
        if config.tied:
            V = T.concatenate([words[:MARKERS], V, words[edges[-1] :]])
        self.head = softmax(V, parameters.add("c", np.zeros(choices)))
        self.tails: list[tuple[Tensor | None, OutputLayer]] = []  # each with its projection
        units = H
        for k, ids in enumerate(reversed(self.ids), 1):
            if config.tied:
                P, V = None, words[ids.start : ids.stop]
            else:
                units = max(units // NARROWING, min(H, FEWEST_UNITS))
                P = parameters.uniform(f"tail{k}_P", (units, H), H**-0.5)
                V = parameters.uniform(f"tail{k}_V", (len(ids), units), units**-0.5)
            self.tails.insert(0, (P, softmax(V, parameters.add(f"tail{k}_c", np.zeros(len(ids))))))

    def logits(self, s: Tensor) -> Tensor:
        """These are log-probabilities already."""
        head, K = log_softmax(self.head.logits(s)), len(self.tails)
        tails = [
            T.shape_padright(head[:, MARKERS + k]) + log_softmax(tail.logits(projected(s, P)))
            for k, (P, tail) in enumerate(self.tails)
        ]
        rows = T.concatenate([head[:, :MARKERS], *tails, head[:, MARKERS + K :]], axis=1)
        return rows.reshape((s.shape[0], s.shape[1], rows.shape[1]))

    def losses(self, s: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        return sum(layer.losses(*inputs) for layer, *inputs in self.choices(s, y, mask))

    def cost(self, s: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        return sum(layer.cost(*inputs) for layer, *inputs in self.choices(s, y, mask))

    def choices(
        self, s: Tensor, y: Tensor, mask: Tensor
    ) -> list[tuple[OutputLayer, Tensor, Tensor, Tensor]]:
        """Each softmax, with its states, its targets and their mask."""
        in_tails = sum(map(len, self.ids))
        in_head = T.switch(y < MARKERS, y, y - in_tails + len(self.tails))
        choices = []
        for k, ((P, tail), ids) in enumerate(zip(self.tails, self.ids, strict=True)):
            inside = (y >= ids.start) & (y < ids.stop)
            in_head = T.switch(inside, MARKERS + k, in_head)
            choices.append((tail, projected(s, P), (y - ids.start) * inside, mask * inside))
        return [(self.head, s, in_head, mask), *choices]


def projected(s: Tensor, P: Tensor | None) -> Tensor:
    return s if P is None else T.dot(s, P.T)


def log_softmax(logits: Tensor) -> Tensor:
    """(T·B, words)"""
    return T.nnet.logsoftmax(logits.reshape((-1, logits.shape[2])))
