"""How many threads compute, and what lets several threads or forked processes use a model."""

import ctypes
import os
import threading
from contextlib import suppress

from threadpoolctl import threadpool_limits

# Theano's compiler, its flags and each function's storage serve one thread at a time.
LOCK = threading.RLock()


def use_threads(count: int, *, blas: bool = False) -> None:
    """Give the cores to the kernels' pool or else the BLAS's: two would spin against each other."""
    with suppress(OSError):
        ctypes.CDLL("libgomp.so.1")  # its limit can be set only once it is loaded
    threadpool_limits({"openmp": count, "blas": count if blas else 1})


def _start_child() -> None:
    """libgomp would wait for ever for the parent's threads, which a fork does not copy."""
    LOCK.release()
    with suppress(OSError):  # it is not loaded, so it has started none
        ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD).omp_set_num_threads(1)


os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=_start_child)
