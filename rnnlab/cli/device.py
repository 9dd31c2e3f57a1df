"""A command's device: its back end, its threads, and what to say when its memory runs out."""

import gc
import logging
import os
import re
from typing import TYPE_CHECKING

from rnnlab import backend
from rnnlab.system import openmp
from rnnlab.system.threads import use_threads
from rnnlab.system.workers import usable_cores

if TYPE_CHECKING:
    from rnnlab.compiler.backend import Backend

log = logging.getLogger(__name__)

MAX_THREADS = 16  # a batch has too little work in it for more
OUT_OF_MEMORY = "Out of memory. Try a smaller --batch-size, --vocabulary-size or --hidden-dim."
GPU_IS_FULL = "CUDA_ERROR_OUT_OF_MEMORY|CUBLAS_STATUS_ALLOC_FAILED|cuMemAlloc"
TOO_MANY_ENTRIES = "overflow the ints in the cublas interface"
SMALLER_MODEL = "Try a smaller --vocabulary-size or --hidden-dim: no batch would be small enough."
SMALLER_BATCH = "Try a smaller --batch-size, or with --stream a shorter --window."


def start_device(
    name: str | None,
    threads: int | None,
    rank: int | None = None,
    sharing_cores: int = 1,
    *,
    kernels: bool = True,
    precision: str = "float32",
    insist: bool = False,
) -> tuple["Backend", int]:
    """Start Theano. Returns the back end and the CPU threads.

    Under MPI, `rank` is this one's among those on its machine, of which `sharing_cores` may run on
    its cores. With `insist`, a precision that cannot be had is refused.
    """
    backend.start(name, rank=rank)
    from rnnlab.compiler.choice import choose_backend, kernels_allowed

    if backend.on_gpu() and os.getenv("LSTM_THEANO_GPU_CHECK") != "0":
        from rnnlab.cli.gpu_check import check_gpu

        check_gpu(kernels=kernels and kernels_allowed())
    cores = usable_cores()
    if threads is None:
        limit = os.getenv("OMP_NUM_THREADS", "")
        share = min(MAX_THREADS, cores // sharing_cores)
        threads = int(limit) if limit.isdecimal() else share
    elif threads > cores:
        log.warning("--threads %d is cut to %d, the cores that can be used.", threads, cores)
    chosen = choose_backend(kernels, precision, insist=insist)
    threads = max(1, min(threads, cores))
    if threads > 1 and chosen.lacks_threads:
        log.warning("The compiler has no OpenMP, so the kernels use one core. %s", openmp.ADVICE)
    return chosen, use_threads(threads, blas=not chosen.has_kernels)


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
    """Of all the parameters and caches, whichever model they belong to."""
    shared = backend.theano.compile.SharedVariable
    return [v.container.data.size for v in gc.get_objects() if issubclass(type(v), shared)]
