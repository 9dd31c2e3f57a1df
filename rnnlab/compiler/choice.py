"""Chooses the back end: plain Theano, CPU kernels or GPU kernels.

The GPU's code is imported only on a GPU.
"""

import os

from rnnlab.backend import gpu, on_gpu, theano
from rnnlab.compiler.plain_backend import Backend
from rnnlab.errors import UserError

if on_gpu():  # Even the plain back end needs GPU versions of our own ops, such as dropout.
    import rnnlab.compiler.gpu.graph_ops  # noqa: F401

# The oldest compute capability whose tensor cores support each precision; 70 stands for 7.0.
MIN_CAPABILITY = {"fp16": 70, "bf16": 80, "tf32": 80}


def kernels_allowed() -> bool:
    return (on_gpu() or bool(theano.config.cxx)) and os.getenv("LSTM_THEANO_KERNELS") != "0"


def choose_backend(
    kernels: bool = True, precision: str = "float32", *, insist: bool = False
) -> Backend:
    """Return the fastest back end for Theano's device, or the plain one if kernels are off.

    They are off if `kernels` is false, LSTM_THEANO_KERNELS=0, a CPU has no compiler, or they failed
    the GPU's check.

    If the machine does not support `precision`, full precision is used, as suits a preset's choice.
    With `insist`, which is for a precision that the user asked for, UserError is raised instead.
    """
    kernels = kernels and kernels_allowed() and not has_failed("kernels")
    if precision != "float32" and (requirement := missing_requirement(precision, kernels)):
        if insist:
            raise UserError(f"--precision {precision} needs {requirement}. Leave it out.")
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
    """Return whether a GPU feature, such as "fp16", failed its check against the CPU's results."""
    if not on_gpu():
        return False
    from rnnlab.compiler.gpu import device_cache

    return device_cache.load(part) == "failed"


def missing_requirement(precision: str, kernels: bool) -> str | None:
    """Describe what this machine would need to use the precision, or return None if it can."""
    from rnnlab.compiler.cpu.bf16 import has_bf16

    if not kernels or theano.config.floatX != "float32":
        return "float32 and the kernels"
    needed = f"a GPU of sm_{MIN_CAPABILITY[precision]} or later"
    if not on_gpu() and precision == "bf16":
        return (
            None if has_bf16() else f"a processor and compiler that have AVX512-BF16, or {needed}"
        )
    if not on_gpu():
        return needed
    if (capability := gpu().capability) < MIN_CAPABILITY[precision]:
        has = "fp16" if capability >= MIN_CAPABILITY["fp16"] else "no tensor cores"
        return f"{needed}, and this sm_{capability} has {has}"
    return "a GPU on which it agrees with the CPU" if has_failed(precision) else None
