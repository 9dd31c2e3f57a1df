"""Launches the attention kernels in attention.cu.

The launches depend only on shapes, so a CUDA graph can record them.
"""

from collections.abc import Callable

from rnnlab.backend import gpu
from rnnlab.compiler.attention import (
    AttentionBackward,
    AttentionCacheBackward,
    AttentionCall,
    AttentionForward,
    NextCache,
)
from rnnlab.compiler.gpu.kernel import compile_kernel, read_source
from rnnlab.cuda.array import DeviceArray, empty, zeros
from rnnlab.cuda.launch import blocks_for
from rnnlab.errors import UserError
from rnnlab.graph.attention import Attention

THREADS = 128  # The threads in a CUDA block. Each computes 4 × 2 entries of a 32 × 32 tile.


def choose_tile(op: Attention, itemsize: int) -> tuple[int, int]:
    """Return the attention tile size, in positions, and the bytes of CUDA shared memory it needs.

    The size is the largest power of two, up to 32, that fits.
    """
    for tile in (32, 16, 8, 4, 2, 1):
        size = tile * (3 * (op.key_dim + op.value_dim + 2) + 2 * (tile + 1)) * itemsize
        if size <= gpu().max_shared_memory:
            return tile, size
    raise UserError("This attention's heads are too wide for the GPU. Split it into more heads.")


def run(call: AttentionCall, *inputs: DeviceArray) -> list[DeviceArray]:
    op, given = call.op, dict(zip(call.inputs, inputs, strict=True))
    mask, states, offset = given["mask"], given["states"], given["offset"]
    (T, B), S, dtype = mask.shape, states.shape[1], mask.dtype

    def shape(text: str) -> tuple[int, ...]:
        sizes = call.inputs.get(text, text).split()
        return tuple(int({"T": T, "B": B, "S": S}.get(size, size)) for size in sizes)

    if [array.shape for array in inputs] != list(map(shape, call.inputs.values())):
        raise ValueError(f"{call.function}: the shapes do not fit")
    is_for_cache = isinstance(call, AttentionCacheBackward)
    outputs = [(zeros if is_for_cache else empty)(shape(s), dtype) for s in call.outputs.values()]
    tile, shared_bytes = choose_tile(op, dtype.itemsize)
    code = f"{call.constants}enum {{ TILE = {tile} }};\n{read_source('attention')}"

    def kernel(name: str, shared_bytes: int = 0) -> Callable[..., None]:
        return compile_kernel(code, name, dtype, shared_bytes)

    positions = op.window + T if op.rotary and not isinstance(call, NextCache) else 0
    index, rotations = empty([B, 2 + T], "int32"), empty([max(1, positions), op.key_dim], dtype)
    blocks = blocks_for(max(B, rotations.size // 2))
    kernel("prepare")(blocks, T, B, S, mask, states, offset, index, rotations, positions)

    def on_tiles(name: str, length: int, *arguments: DeviceArray | int) -> None:
        blocks, common = B * op.heads * -(-length // tile), (T, B, S, index, rotations, *inputs[:6])
        kernel(name, shared_bytes)(blocks, *common, *arguments, threads=THREADS)

    if isinstance(call, AttentionForward):
        on_tiles("forward", T, *outputs)
    elif isinstance(call, AttentionBackward):
        out, log_sums, dout = inputs[6:]
        expected = empty([T, B, op.heads], dtype)
        kernel("expectations")(blocks_for(expected.size), expected.size, out, dout, expected)
        if is_for_cache:
            on_tiles("key_gradients", op.window, log_sums, expected, dout, 0, 0, *outputs)
        else:
            dq, dk, dv = outputs
            on_tiles("query_gradients", T, log_sums, expected, dout, dq)
            on_tiles("key_gradients", T, log_sums, expected, dout, dk, dv, 0)
    else:
        arguments = T, B, S, index, given["k"], given["v"], states, offset, *outputs
        kernel("next_cache")(blocks_for(outputs[0].size), *arguments)
    return outputs
