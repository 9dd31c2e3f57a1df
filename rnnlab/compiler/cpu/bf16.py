"""CPU kernels that round the inputs of matrix products to bfloat16, which is faster.

The rounding happens when the matrices are copied into the kernels' own layout (see vector.c).
Everything else, including the sums, stays in float32.
"""

from functools import cache

from rnnlab.backend import theano
from rnnlab.compiler import calls
from rnnlab.compiler.cpu.cpu_backend import CpuBackend
from rnnlab.compiler.cpu.kernel import CpuKernel
from rnnlab.compiler.plain_backend import Platform
from rnnlab.system.toolchain import defines


@cache
def has_bf16() -> bool:
    """Return whether the CPU, the compiler and its flags all support AVX512-BF16 instructions."""
    flags = theano.gof.cmodule.GCC_compiler.compile_args()
    return defines(theano.config.cxx, [f for f in flags if f.startswith("-m")], "__AVX512BF16__")


class Bf16Kernel(CpuKernel):
    def source_of(self, call: calls.Call) -> str:
        source = super().source_of(call)
        return "#define BF16\n" * ("#ifdef BF16" in source) + source


class Bf16Backend(CpuBackend):
    def kernel(self, call: calls.Call) -> CpuKernel:
        return Bf16Kernel(call)

    def platform(self, before: Platform) -> Platform:
        return super().platform(before) | {"bf16": True}

    def describe(self, cell: str) -> str:
        return f"{super().describe(cell)} The kernels multiply in bfloat16, and add in float32."
