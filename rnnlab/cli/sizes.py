"""The sizes of a run, and which to shrink when memory runs out."""

import gc
import re
from typing import NamedTuple

from rnnlab import backend

OUT_OF_MEMORY = "Out of memory. Try a smaller --batch-size, --vocabulary-size or --hidden-dim."
GPU_IS_FULL = "CUDA_ERROR_OUT_OF_MEMORY|CUBLAS_STATUS_ALLOC_FAILED|cuMemAlloc"
TOO_MANY_ENTRIES = "overflow the ints in the cublas interface"
SMALLER_MODEL = "Try a smaller --vocabulary-size or --hidden-dim: no batch would be small enough."
SMALLER_BATCH = "Try a smaller --batch-size, or with --stream a shorter --window."


class Sizes(NamedTuple):
    words: int = 50
    units: int = 12
    batch: int = 3


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(re.search(GPU_IS_FULL, str(error)))


def memory_advice(error: BaseException) -> str | None:
    """What to say, if the error is a lack of memory. pygpu has no class of its own for that."""
    if re.search(GPU_IS_FULL, str(error)):
        in_a_step = "Apply node that caused the error" in str(error)
        too_large = not in_a_step or sum(weight_sizes()) * 4 > backend.gpu_memory() / 2
        advice = SMALLER_MODEL if too_large else SMALLER_BATCH
        return f"Out of GPU memory. {advice}\nnvidia-smi shows what else is using the GPU."
    if TOO_MANY_ENTRIES in str(error):
        advice = SMALLER_MODEL if max(weight_sizes(), default=0) >= 2**31 else SMALLER_BATCH
        return f"cuBLAS takes no matrix of 2³¹ entries or more. {advice}"
    return OUT_OF_MEMORY if isinstance(error, MemoryError) else None


def weight_sizes() -> list[int]:
    """Of all the parameters and optimizer state, whichever model they belong to."""
    shared = backend.theano.compile.SharedVariable
    return [v.container.data.size for v in gc.get_objects() if issubclass(type(v), shared)]
