"""Dropout's masks on the GPU."""

import numpy as np

from rnnlab.backend import Node, Tensor, theano
from rnnlab.compiler.gpu import device
from rnnlab.graph.dropout import KeepMask

# NumPy's generator is serial, so a GPU draws other masks: SplitMix64 (Steele et al. 2014).
DRAW = """
KERNEL draw(char *keep, long count, long key, long least)
{
    EACH(i, count) {
        unsigned long long z = key + i * 0x9E3779B97F4A7C15ULL;
        z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL;
        z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL;
        keep[i] = (z >> 48) >= least;
    }
}
"""


class GpuKeepMask(KeepMask):
    def make_node(self, seed: Tensor, shape: Tensor) -> Node:
        mask = theano.gpuarray.GpuArrayType("int8", [False] * self.ndim)()
        return theano.Apply(self, [seed, shape], [mask])

    def perform(self, node: Node, inputs: list[np.ndarray], outputs: list[list[object]]) -> None:
        seed, shape = inputs
        key = np.random.SeedSequence([int(seed), self.place]).generate_state(2).view(np.int64)
        keep = outputs[0][0] = device.empty(shape.tolist(), "int8")
        draw, least = device.kernel(DRAW, "draw", "float32"), round(self.rate * 2**16)
        draw(device.blocks_for(keep.size), keep, keep.size, key.item(), least)
