"""Choosing a back end: plain, CPU or GPU. Only the one that is chosen is imported."""

import logging
import os

from rnnlab.backend import gpu, on_gpu, theano
from rnnlab.compiler.plain_backend import Backend
from rnnlab.errors import UserError

if on_gpu():  # every back end draws dropout's masks there
    import rnnlab.compiler.gpu.graph_ops  # noqa: F401

log = logging.getLogger(__name__)

FIRST_GPU = {"fp16": 70, "bf16": 80, "tf32": 80}  # the capability from which tensor cores have it


def kernels_allowed() -> bool:
    return (on_gpu() or bool(theano.config.cxx)) and os.getenv("LSTM_THEANO_KERNELS") != "0"


def choose_backend(
    kernels: bool = True, precision: str = "float32", *, insist: bool = False
) -> Backend:
    """The fastest for Theano's device. LSTM_THEANO_KERNELS=0 asks for the plain one."""
    kernels = kernels and kernels_allowed() and not has_failed("kernels")
    if precision != "float32" and (lacking := what_is_lacking(precision, kernels)):
        if insist:
            raise UserError(f"--precision {precision} needs {lacking}. Leave it out.")
        floatX = theano.config.floatX
        log.warning(
            "--precision %s needs %s. So the products are in %s.", precision, lacking, floatX
        )
        precision = "float32"
    if not kernels:
        return Backend()
    if on_gpu():
        from rnnlab.compiler.gpu.gpu_backend import GpuBackend

        return GpuBackend(precision)
    from rnnlab.compiler.cpu.bf16 import Bf16Backend
    from rnnlab.compiler.cpu.cpu_backend import CpuBackend

    return Bf16Backend() if precision == "bf16" else CpuBackend()


def has_failed(part: str) -> bool:
    """Whether this part disagreed with the CPU when the GPU was checked."""
    if not on_gpu():
        return False
    from rnnlab.compiler.gpu import device_cache

    return device_cache.load(part) == "failed"


def what_is_lacking(precision: str, kernels: bool) -> str | None:
    """What this machine would need for the precision, or None if it has all of that."""
    from rnnlab.compiler.cpu.bf16 import has_bf16

    if not kernels or theano.config.floatX != "float32":
        return "float32 and the kernels"
    needed = f"a GPU of sm_{FIRST_GPU[precision]} or later"
    if not on_gpu() and precision == "bf16":
        return (
            None if has_bf16() else f"a processor and compiler that have AVX512-BF16, or {needed}"
        )
    if not on_gpu():
        return needed
    if (capability := gpu().capability) < FIRST_GPU[precision]:
        has = "fp16" if capability >= FIRST_GPU["fp16"] else "no tensor cores"
        return f"{needed}, and this sm_{capability} has {has}"
    return "a GPU on which it agrees with the CPU" if has_failed(precision) else None
