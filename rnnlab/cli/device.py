"""Choosing the backend and the number of CPU threads for a command."""

import logging
import os
from typing import TYPE_CHECKING

from rnnlab import backend
from rnnlab.cli.sizes import Sizes
from rnnlab.system import openmp
from rnnlab.system.memory import keep_freed_memory
from rnnlab.system.threads import use_threads
from rnnlab.system.workers import usable_cores

if TYPE_CHECKING:
    from rnnlab.compiler.plain_backend import Backend
    from rnnlab.graph.table import ModelTable

log = logging.getLogger(__name__)

MAX_THREADS = 16  # A batch has too little work to keep more threads busy.


def set_up_device(
    models: "ModelTable",
    threads: int | None = None,
    sharing_cores: int = 1,
    *,
    kernels: bool = True,
    precision: str = "float32",
    insist: bool = False,
    sizes: Sizes | None = None,
) -> tuple["Backend", int]:
    """Return the backend to use and the number of CPU threads. A GPU is tested first.

    `sharing_cores` is the number of MPI ranks that share this process's cores, and `sizes` are
    those of the model to test with. With `insist`, an unavailable precision is an error and does
    not fall back to float32.
    """
    from rnnlab.compiler.choice import choose_backend, kernels_allowed

    if backend.on_gpu() and os.getenv("LSTM_THEANO_GPU_CHECK") != "0":
        from rnnlab.cli.gpu_check import check_gpu

        kernels = kernels and kernels_allowed()
        check_gpu(models, sizes or Sizes(), kernels=kernels, precision=precision)
    keep_freed_memory()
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
