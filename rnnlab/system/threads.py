"""Sets the number of compute threads, and makes models safe to use from threads and after fork."""

import os
import threading

from threadpoolctl import ThreadpoolController

from rnnlab.system import openmp

# Theano's compiler, settings and compiled functions are not thread-safe. Hold this to use them.
LOCK = threading.RLock()


def use_threads(count: int, *, blas: bool = False) -> int:
    """Give `count` threads to our OpenMP kernels, or to the BLAS library if `blas` is true.

    When the kernels get them, BLAS is limited to one, because two thread pools would compete for
    the cores. Returns the number of threads that the chosen pool now has.
    """
    libraries = ThreadpoolController().select(user_api="blas")
    libraries.limit(limits=count if blas else 1)
    in_blas = [library["num_threads"] for library in libraries.info()]
    in_kernels = [found.probe.use_threads(count) for found in openmp.loaded]
    return max(in_blas if blas else in_kernels, default=1)


def _start_child() -> None:
    """After a fork, limit OpenMP to one thread, or it would wait forever for the parent's."""
    LOCK.release()
    for found in openmp.loaded:
        found.probe.use_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=_start_child
    )
