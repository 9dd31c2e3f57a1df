"""Kernel signatures for an embedding table (N, D) with one row per word, as the CPU stores it."""

import numpy as np

from rnnlab.backend import Node, T, Tensor, theano
from rnnlab.compiler.calls import Call, Gradients, MakeOp, Tensors


class EmbeddingCall(Call):
    integers: tuple[str, ...] = ("ids",)


class TakeRows(EmbeddingCall):
    function = "take_rows"
    inputs, outputs = {"table": "N D", "ids": "T B"}, {"rows": "T B D"}

    def gradients(self, kernel: MakeOp, inputs: Tensors, outputs: Tensors, d: Tensors) -> Gradients:
        return {"table": kernel(SumRows())(*inputs, *d)[0]}


class PutRows(EmbeddingCall):
    function, in_place = "put_rows", 1
    inputs = TakeRows.inputs | TakeRows.outputs


class SumRows(EmbeddingCall):
    """Computes an embedding lookup's gradient: for each word, the sum over its positions."""

    function = "sum_rows"
    inputs, outputs = PutRows.inputs, {"sums": "N D"}


class SumByWord(EmbeddingCall):
    """Computes the gradient of an embedding lookup for only the K distinct words in the batch."""

    function, integers = "sum_by_word", ("ranks", "words")
    inputs, outputs = {"rows": "T B D", "ranks": "T B", "words": "K 1"}, {"sums": "K 1 D"}


class CatchUp(EmbeddingCall):
    """Applies the postponed decay of an optimizer state to the given words' rows."""

    function, in_place = "catch_up", 4
    integers = ("last_update", "steps", "words", "may_defer")
    inputs = {"cache": "N D", "last_update": "N", "steps": "1", "pending_factor": "1"}
    inputs |= {"words": "K 1", "factor": "", "may_defer": ""}


class Distinct(theano.Op):
    """Returns the distinct ids (K, 1) of a batch (T, B), and each token's index among them."""

    __props__ = ()

    def make_node(self, ids: Tensor) -> Node:
        return theano.Apply(self, [ids], [T.imatrix(), T.imatrix()])

    def perform(self, node: Node, inputs: list[np.ndarray], outputs: list[list[object]]) -> None:
        words, ranks = np.unique(inputs[0], return_inverse=True)
        outputs[0][0] = words[:, None]
        outputs[1][0] = ranks.astype(np.int32).reshape(inputs[0].shape)
