"""Choosing a back end: plain, CPU or GPU."""

import logging
import os

from rnnlab.backend import on_gpu, theano
from rnnlab.compiler.backend import Backend
from rnnlab.compiler.cpu.backend import CpuBackend
from rnnlab.compiler.cpu.bf16 import Bf16Backend, has_bf16
from rnnlab.errors import UserError
from rnnlab.system import cuda

log = logging.getLogger(__name__)

NEEDS = {
    "bf16": "--device cpu with a processor and compiler that have AVX512-BF16",
    "tf32": "a GPU of sm_80 or later",
}


def kernels_allowed() -> bool:
    return bool(theano.config.cxx) and os.getenv("LSTM_THEANO_KERNELS") != "0"


def choose_backend(
    kernels: bool = True, precision: str = "float32", *, insist: bool = False
) -> Backend:
    """The fastest for Theano's device. LSTM_THEANO_KERNELS=0 asks for the plain one."""
    kernels, floatX = kernels and kernels_allowed(), theano.config.floatX
    may_round = kernels and floatX == "float32"
    tf32 = precision == "tf32" and may_round and on_gpu() and cuda.has_tf32()
    if precision == "bf16" and may_round and not on_gpu() and has_bf16():
        return Bf16Backend()
    if precision in NEEDS and not tf32:
        needs = f"--precision {precision} needs float32, the kernels, and {NEEDS[precision]}."
        if insist:
            raise UserError(f"{needs} Leave it out.")
        log.warning("%s So the products are in %s.", needs, floatX)
    if kernels and on_gpu():
        from rnnlab.compiler.gpu import device_cache
        from rnnlab.compiler.gpu.backend import GpuBackend

        return Backend() if device_cache.load("kernels") == "failed" else GpuBackend(tf32=tf32)
    return CpuBackend() if kernels else Backend()
