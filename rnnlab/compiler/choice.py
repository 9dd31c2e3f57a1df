"""Choosing a back end: plain, CPU or GPU."""

import logging
import os

from rnnlab.backend import theano
from rnnlab.compiler.backend import Backend
from rnnlab.compiler.cpu.backend import CpuBackend
from rnnlab.compiler.cpu.bf16 import Bf16Backend, has_bf16
from rnnlab.errors import UserError
from rnnlab.system import cuda

log = logging.getLogger(__name__)

NEEDS = {
    "bf16": "--device cpu with a processor and compiler that have AVX512-BF16",
    "tf32": "a card of sm_80 or later",
}


def kernels_allowed() -> bool:
    return bool(theano.config.cxx) and os.getenv("LSTM_THEANO_KERNELS") != "0"


def choose_backend(
    kernels: bool = True, precision: str = "float32", *, insist: bool = False
) -> Backend:
    """The fastest for Theano's device. LSTM_THEANO_KERNELS=0 asks for the plain one."""
    device, floatX = theano.config.device, theano.config.floatX
    kernels = kernels and kernels_allowed()
    on_cuda, may_round = kernels and device.startswith("cuda"), kernels and floatX == "float32"
    tf32 = precision == "tf32" and may_round and on_cuda and cuda.has_tf32()
    if precision == "bf16" and may_round and device == "cpu" and has_bf16():
        return Bf16Backend()
    if precision in NEEDS and not tf32:
        needs = f"--precision {precision} needs float32, the kernels, and {NEEDS[precision]}."
        if insist:
            raise UserError(f"{needs} Leave it out.")
        log.warning("%s So the products are in %s.", needs, floatX)
    if on_cuda:
        from rnnlab.compiler.gpu import record
        from rnnlab.compiler.gpu.backend import GpuBackend

        return Backend() if record.recall("kernels") == "wrong" else GpuBackend(tf32=tf32)
    return CpuBackend() if kernels and device == "cpu" else Backend()
