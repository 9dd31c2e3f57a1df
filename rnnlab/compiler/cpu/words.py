"""The calls on a table (N, D) with a row for each word, which is how the CPU keeps E (D, N)."""

import numpy as np

from rnnlab.backend import Node, T, Tensor, theano
from rnnlab.compiler.calls import Call, Gradients, MakeOp, Tensors


class WordCall(Call):
    integers: tuple[str, ...] = ("ids",)


class TakeRows(WordCall):
    function = "take_rows"
    inputs, outputs = {"table": "N D", "ids": "T B"}, {"rows": "T B D"}

    def gradients(self, kernel: MakeOp, inputs: Tensors, outputs: Tensors, d: Tensors) -> Gradients:
        return {"table": kernel(SumRows())(*inputs, *d)[0]}


class PutRows(WordCall):
    function, in_place = "put_rows", 1
    inputs = TakeRows.inputs | TakeRows.outputs


class SumRows(WordCall):
    function = "sum_rows"
    inputs, outputs = PutRows.inputs, {"sums": "N D"}


class SumByWord(WordCall):
    function, integers = "sum_by_word", ("ranks", "words")
    inputs, outputs = {"rows": "T B D", "ranks": "T B", "words": "K 1"}, {"sums": "K 1 D"}


class CatchUp(WordCall):
    function, in_place = "catch_up", 4
    integers = ("reached", "steps", "words", "may_wait")
    inputs = {"cache": "N D", "reached": "N", "steps": "1", "owed_factor": "1"}
    inputs |= {"words": "K 1", "factor": "", "may_wait": ""}


class Distinct(theano.Op):
    """From ids (T, B): the distinct words, as a batch (K, 1), and each id's rank among them."""

    __props__ = ()

    def make_node(self, ids: Tensor) -> Node:
        return theano.Apply(self, [ids], [T.imatrix(), T.imatrix()])

    def perform(self, node: Node, inputs: list[np.ndarray], outputs: list[list[object]]) -> None:
        words, ranks = np.unique(inputs[0], return_inverse=True)
        outputs[0][0] = words[:, None]
        outputs[1][0] = ranks.astype(np.int32).reshape(inputs[0].shape)
