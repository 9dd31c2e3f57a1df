"""GPU versions of the Theano ops that `rnnlab.graph` defines, such as dropout masks.

Importing this module registers them with the GPU's linker.
"""

import numpy as np

from rnnlab.backend import Node
from rnnlab.cuda.array import DeviceArray, empty
from rnnlab.cuda.elementwise import elementwise
from rnnlab.cuda.ops import implement_reduction
from rnnlab.cuda.registry import FACTORIES, implements
from rnnlab.graph.dropout import KeepMask, KeepWords
from rnnlab.graph.stabilizing import RowMaximum

FACTORIES[RowMaximum] = implement_reduction

# NumPy's generators are serial, so a GPU draws different dropout masks than a CPU does from the
# same seed. It uses SplitMix64 (Steele, Lea and Flood 2014), whose n-th number can be computed
# directly.
DRAW = """
const auto split_mix = [](unsigned long long state, unsigned long long steps) {
    unsigned long long z = state + steps * 0x9E3779B97F4A7C15ULL;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL;
    return z ^ (z >> 31);
};
out = (split_mix(split_mix(split_mix(seed, 1), place), n) >> 48) >= threshold;
"""


def draw(node: Node, body: str, mask: DeviceArray, **inputs: DeviceArray) -> DeviceArray:
    threshold = round(node.op.rate * 2**16)
    return elementwise(body, mask, place=node.op.place, threshold=threshold, **inputs)


@implements(KeepMask, host_inputs=[1], is_gpu_only=True)
def keep_mask(node: Node, seed: DeviceArray, shape: np.ndarray) -> DeviceArray:
    return draw(node, "const int64_t n = i;" + DRAW, empty(shape, "int8"), seed=seed)


@implements(KeepWords, is_gpu_only=True)
def keep_words(node: Node, seed: DeviceArray, ids: DeviceArray) -> DeviceArray:
    return draw(node, DRAW, empty(ids.shape, "int8"), seed=seed, n=ids)
