"""A command's device: its back end, its threads, and what to say when its memory runs out."""

import ctypes
import logging
import os
import re
from contextlib import suppress
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from rnnlab import backend
from rnnlab.text.workers import usable_cores

if TYPE_CHECKING:
    from rnnlab.graph.backend import Backend

log = logging.getLogger(__name__)

MOST_THREADS = 16  # a batch has too little work in it for more
OUT_OF_MEMORY = "Out of memory. Try a smaller --batch-size, --vocabulary-size or --hidden-dim."
OUT_OF_GPU_MEMORY = (
    "Out of GPU memory. Try a smaller --batch-size: memory grows with batch size × sentence length"
    " × vocabulary size. nvidia-smi shows what else is using the card."
)


def start_device(
    name: str | None,
    threads: int | None,
    rank: int = 0,
    ranks: int = 1,
    *,
    kernels: bool = True,
    precision: str = "float32",
) -> tuple["Backend", int]:
    """Start Theano as one of `ranks` on this machine. Returns the back end and the CPU threads."""
    backend.start(name, rank=rank if ranks > 1 else None)
    from rnnlab.kernels.backends import choose_backend

    if threads is None:
        limit = os.getenv("OMP_NUM_THREADS", "")
        threads = int(limit) if limit.isdecimal() else min(MOST_THREADS, usable_cores() // ranks)
    elif threads > usable_cores():
        log.warning(
            "--threads %d is cut to %d, the cores that can be used.", threads, usable_cores()
        )
    chosen, threads = choose_backend(kernels, precision), max(1, min(threads, usable_cores()))
    use_threads(threads, blas=not chosen.has_kernels)
    return chosen, threads


def use_threads(count: int, *, blas: bool = False) -> None:
    """Give the cores to the kernels' pool or else the BLAS's: two would spin against each other."""
    with suppress(OSError):
        ctypes.CDLL("libgomp.so.1")  # its limit can be set only once it is loaded
    threadpool_limits({"openmp": count, "blas": count if blas else 1})


def memory_advice(error: BaseException) -> str | None:
    """What to say, if the error is a lack of memory. pygpu has no class of its own for that."""
    if re.search("CUDA_ERROR_OUT_OF_MEMORY|CUBLAS_STATUS_ALLOC_FAILED|cuMemAlloc", str(error)):
        return OUT_OF_GPU_MEMORY
    return OUT_OF_MEMORY if isinstance(error, MemoryError) else None
