"""The main sizes of a run, and advice on which of them to reduce when memory runs out."""

import gc
from typing import NamedTuple

from rnnlab import backend
from rnnlab.errors import GpuMemoryError

OUT_OF_MEMORY = "Out of memory. Try a smaller --batch-size, --vocabulary-size or --hidden-dim."
TOO_MANY_ENTRIES = "overflow the ints in the cublas interface"
SMALLER_MODEL = "Try a smaller --vocabulary-size or --hidden-dim: no batch would be small enough."
SMALLER_BATCH = "Try a smaller --batch-size, or with --stream a shorter --window."


class Sizes(NamedTuple):
    """A run's vocabulary size, hidden size and batch size. The defaults are a tiny model's."""

    words: int = 50
    units: int = 12
    batch: int = 3


def memory_advice(error: BaseException) -> str | None:
    """Return advice for the user if the error is a lack of memory, and otherwise None."""
    if isinstance(error, GpuMemoryError):
        in_a_step = "Apply node that caused the error" in str(error)
        too_large = not in_a_step or sum(weight_sizes()) * 4 > backend.gpu().total_memory / 2
        advice = SMALLER_MODEL if too_large else SMALLER_BATCH
        return f"Out of GPU memory. {advice}\nnvidia-smi shows what else is using the GPU."
    if TOO_MANY_ENTRIES in str(error):
        advice = SMALLER_MODEL if max(weight_sizes(), default=0) >= 2**31 else SMALLER_BATCH
        return f"cuBLAS takes no matrix of 2³¹ entries or more. {advice}"
    return OUT_OF_MEMORY if isinstance(error, MemoryError) else None


def weight_sizes() -> list[int]:
    """Return the number of elements in each shared variable on the GPU, from any model."""
    from rnnlab.cuda.shared import DeviceStorage

    return [found.array.size for found in gc.get_objects() if type(found) is DeviceStorage]
