"""How many threads compute, and what lets several threads or forked processes use a model."""

import os
import threading

from threadpoolctl import ThreadpoolController

from rnnlab.system import openmp

# Theano's compiler, its flags and each function's storage serve one thread at a time.
LOCK = threading.RLock()


def use_threads(count: int, *, blas: bool = False) -> int:
    """Give the cores to the kernels' pool or else the BLAS's: two would spin against each other.

    Returns how many threads that pool now has.
    """
    libraries = ThreadpoolController().select(user_api="blas")
    libraries.limit(limits=count if blas else 1)
    in_blas = [library["num_threads"] for library in libraries.info()]
    in_kernels = [found.probe.use_threads(count) for found in openmp.loaded]
    return max(in_blas if blas else in_kernels, default=1)


def _start_child() -> None:
    """OpenMP would wait for ever for the parent's threads, which a fork does not copy."""
    LOCK.release()
    for found in openmp.loaded:
        found.probe.use_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=_start_child
    )
