"""The signatures and gradients of the kernels that compute `layer.attention`, on any device.

They read a layer's key-value cache in place, at column `offset` of the array of all the layers'
states, since copying it would cost more than attending to a short sentence does.
"""

from rnnlab.backend import T, Tensor
from rnnlab.compiler.calls import Call, Gradients, MakeOp, Tensors
from rnnlab.graph.attention import ROTARY_BASE, Attention, gradients_of


class AttentionCall(Call):
    integers = ("offset",)

    def __init__(self, op: Attention) -> None:
        self.op = op
        keys, values = f"T B {op.key_width}", f"T B {op.value_width}"
        self.inputs = {"q": keys, "k": keys, "v": values, "mask": "T B"}
        self.inputs |= {"states": "B S", "offset": ""}

    @property
    def constants(self) -> str:
        """Return the attention's sizes as an `enum` declaration that is valid in C and CUDA."""
        op = self.op
        return (
            f"enum {{ HEADS = {op.heads}, KEY_DIM = {op.key_dim}, VALUE_DIM = {op.value_dim},"
            f" WINDOW = {op.window}, ROTARY = {op.rotary:d}, ROTARY_BASE = {ROTARY_BASE},"
            f" KEY_WIDTH = {op.key_width}, VALUE_WIDTH = {op.value_width},"
            f" SLOT = {op.slot_width}, CACHE_SIZE = {op.cache_size} }};\n"
        )


class AttentionForward(AttentionCall):
    """Computes attention's output, and the log of each query's softmax denominator.

    The backward pass recomputes the attention weights from those logs.
    """

    function = "attention"

    def __init__(self, op: Attention) -> None:
        super().__init__(op)
        self.outputs = {"out": self.inputs["v"], "log_sums": f"B {op.heads} T"}

    def gradients(self, kernel: MakeOp, inputs: Tensors, outputs: Tensors, d: Tensors) -> Gradients:
        given = *inputs, *outputs, d[0]
        dq, dk, dv = kernel(AttentionBackward(self.op))(*given)
        (dstates,) = kernel(AttentionCacheBackward(self.op))(*given)
        return {"q": dq, "k": dk, "v": dv, "states": dstates}


class AttentionBackward(AttentionCall):
    function, outputs = "attention_grad", {"dq": "q", "dk": "k", "dv": "v"}

    def __init__(self, op: Attention) -> None:
        super().__init__(op)
        self.inputs |= AttentionForward(op).outputs | {"dout": self.inputs["v"]}


class AttentionCacheBackward(AttentionBackward):
    """Computes the gradient of the initial key-value cache.

    It is a separate kernel so that Theano can drop it unless the initial states are learned.
    """

    function, outputs = "attention_cache_grad", {"dstates": "states"}


class NextCache(AttentionCall):
    function = "next_cache"

    def __init__(self, op: Attention) -> None:
        super().__init__(op)
        del self.inputs["q"]
        self.outputs = {"cache": f"B {op.cache_size}"}

    def gradients(self, kernel: MakeOp, inputs: Tensors, outputs: Tensors, d: Tensors) -> Gradients:
        """Return the gradients through the next key-value cache.

        Few models need them, so plain Theano computes them.
        """
        k, v, mask, states, offset = inputs

        def plain(k: Tensor, v: Tensor, states: Tensor) -> Tensors:
            padded = T.concatenate([states, outputs[0].zeros_like()], axis=1)
            cache = padded[:, offset : offset + self.op.cache_size]
            return self.op.equations(k, k, v, mask, cache)[1:]

        return dict(zip(["k", "v", "states"], gradients_of(plain, [k, v, states], d), strict=True))


def fuse_attention(variable: Tensor, kernel: MakeOp) -> Tensor | None:
    op = variable.owner.op
    if not isinstance(op, Attention):
        return None
    q, k, v, mask, cache = variable.owner.inputs
    if variable.index == 0:
        return kernel(AttentionForward(op))(q, k, v, mask, *locate(cache, mask))[0]
    return kernel(NextCache(op))(k, v, mask, *locate(cache, mask))[0]


def locate(cache: Tensor, mask: Tensor) -> tuple[Tensor, Tensor | int]:
    """Return the array that a key-value cache is a slice of, and the slice's first column.

    A cache that starts as zeros holds no words, so one column of zeros stands in for it.
    """
    source = cache
    while source.owner and isinstance(source.owner.op, T.Rebroadcast | T.Reshape):
        source = source.owner.inputs[0]
    node = source.owner
    if node and isinstance(node.op, T.Alloc) and T.extract_constant(node.inputs[0]) == 0:
        return T.unbroadcast(T.zeros((mask.shape[1], 1), cache.dtype), 1), 0
    if node and isinstance(node.op, T.Subtensor) and source.ndim == node.inputs[0].ndim == 2:
        match T.subtensor.get_idx_list(node.inputs, node.op.idx_list):
            case rows, columns if rows == slice(None) and columns.step is None:
                return node.inputs[0], T.extract_constant(columns.start or 0)
    return cache, 0
