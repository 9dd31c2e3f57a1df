"""Dropout's masks on the GPU."""

import numpy as np

from rnnlab.backend import Node, Tensor, theano
from rnnlab.compiler.gpu import device, launch
from rnnlab.compiler.gpu.kernel import to_gpu
from rnnlab.graph.dropout import KeepMask

# NumPy's generator is serial, so a GPU draws other masks: SplitMix64 (Steele et al. 2014).
DRAW = """
typedef unsigned long long bits;
__device__ inline bits split_mix(bits state, bits steps)
{
    bits z = state + steps * 0x9E3779B97F4A7C15ULL;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL;
    return z ^ (z >> 31);
}

KERNEL draw(char *keep, long count, const long *seed, long place, long least)
{
    const bits key = split_mix(split_mix(*seed, 1), place);
    EACH(i, count) keep[i] = (split_mix(key, i) >> 48) >= least;
}
"""


class GpuKeepMask(KeepMask):
    def make_node(self, seed: Tensor, shape: Tensor) -> Node:
        mask = theano.gpuarray.GpuArrayType("int8", [False] * self.ndim)()
        return theano.Apply(self, [to_gpu(seed), shape], [mask])

    def perform(self, node: Node, inputs: list[np.ndarray], outputs: list[list[object]]) -> None:
        seed, shape = inputs
        keep = outputs[0][0] = device.empty(shape.tolist(), "int8")
        with device.context():
            draw, least = launch.kernel(DRAW, "draw", "float32"), round(self.rate * 2**16)
            draw(launch.blocks_for(keep.size), keep, keep.size, seed, self.place, least)
