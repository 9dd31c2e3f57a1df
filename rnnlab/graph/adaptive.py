"""The adaptive softmax (Grave, Joulin, Cissé, Grangier and Jégou 2017).

It saves time on a large vocabulary by splitting the softmax in two levels. A "head" softmax
chooses a frequent word or a cluster of rare words, called a "tail". Each tail has its own softmax:

    p(word) = p_head(word)                          for a common word
    p(word) = p_head(tail k)·p_tail k(word)         for a word of tail k

Word ids start with two special tokens, followed by the words from the rarest to the most frequent.
So the tails take consecutive ids from 2 on, and the head has the ids at both ends.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from rnnlab.backend import T, Tensor
from rnnlab.graph.config import ModelConfig
from rnnlab.graph.interfaces import OutputLayer
from rnnlab.graph.parameters import Parameters

SPECIAL_TOKENS = 2  # padding and the unknown word
TAIL_SHRINK_FACTOR = 4  # each cluster of rarer words has this many times fewer hidden units
MIN_TAIL_UNITS = 8


class AdaptiveSoftmax:
    """The adaptive output layer: a softmax for frequent words, and one per cluster of rare words.

    The first is the "head", whose classes are the special tokens, the clusters ("tails") and the
    frequent words, in that order. With tied weights, a tail uses the embedding's vectors at their
    full width, with no projection.
    """

    def __init__(
        self,
        softmax: Callable[[Tensor, Tensor], OutputLayer],
        parameters: Parameters,
        config: ModelConfig,
        N: int,
    ) -> None:
        cutoffs, H = config.cutoffs or [], config.output_size
        # The embedding, with a row for each word. Slicing it by rows gives a gradient with the
        # memory layout that the embedding has on a CPU.
        words = parameters["E"].T
        edges = [SPECIAL_TOKENS + N - cutoff for cutoff in (N, *reversed(cutoffs))]
        # The word ids in each cluster of rare words, from the rarest cluster on.
        self.ids = [range(*pair) for pair in pairwise(edges)]

        head_size = cutoffs[0] + len(cutoffs)
        V = parameters.uniform("V", (len(cutoffs) if config.tied else head_size, H), H**-0.5)
        if config.tied:
            V = T.concatenate([words[:SPECIAL_TOKENS], V, words[edges[-1] :]])
        self.head = softmax(V, parameters.add("c", np.zeros(head_size)))
        # For each cluster of rare words, its input projection and its softmax.
        self.tails: list[tuple[Tensor | None, OutputLayer]] = []
        units = H
        for k, ids in enumerate(reversed(self.ids), 1):
            if config.tied:
                P, V = None, words[ids.start : ids.stop]
            else:
                units = max(units // TAIL_SHRINK_FACTOR, min(H, MIN_TAIL_UNITS))
                P = parameters.uniform(f"tail{k}_P", (units, H), H**-0.5)
                V = parameters.uniform(f"tail{k}_V", (len(ids), units), units**-0.5)
            self.tails.insert(0, (P, softmax(V, parameters.add(f"tail{k}_c", np.zeros(len(ids))))))

    def logits(self, s: Tensor) -> Tensor:
        """Return every word's log-probability (T, B, N), which also serves as its logit."""
        head, K = log_softmax(self.head.logits(s)), len(self.tails)
        tails = [
            T.shape_padright(head[:, SPECIAL_TOKENS + k])
            + log_softmax(tail.logits(projected(s, P)))
            for k, (P, tail) in enumerate(self.tails)
        ]
        rows = T.concatenate(
            [head[:, :SPECIAL_TOKENS], *tails, head[:, SPECIAL_TOKENS + K :]], axis=1
        )
        return rows.reshape((s.shape[0], s.shape[1], rows.shape[1]))

    def losses(self, s: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        return sum(layer.losses(*inputs) for layer, *inputs in self.choices(s, y, mask))

    def cost(self, s: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        return sum(layer.cost(*inputs) for layer, *inputs in self.choices(s, y, mask))

    def choices(
        self, s: Tensor, y: Tensor, mask: Tensor
    ) -> list[tuple[OutputLayer, Tensor, Tensor, Tensor]]:
        """Return (softmax, inputs, targets, mask) for the top softmax and each rare-word cluster.

        A word's loss is the sum of these softmaxes' losses. A cluster's mask is 0 wherever the
        target is not one of its words.
        """
        in_tails = sum(map(len, self.ids))
        in_head = T.switch(y < SPECIAL_TOKENS, y, y - in_tails + len(self.tails))
        choices = []
        for k, ((P, tail), ids) in enumerate(zip(self.tails, self.ids, strict=True)):
            inside = (y >= ids.start) & (y < ids.stop)
            in_head = T.switch(inside, SPECIAL_TOKENS + k, in_head)
            choices.append((tail, projected(s, P), (y - ids.start) * inside, mask * inside))
        return [(self.head, s, in_head, mask), *choices]


def projected(s: Tensor, P: Tensor | None) -> Tensor:
    return s if P is None else T.dot(s, P.T)


def log_softmax(logits: Tensor) -> Tensor:
    """Return log-probabilities (T·B, classes) from logits (T, B, classes)."""
    return T.nnet.logsoftmax(logits.reshape((-1, logits.shape[2])))
