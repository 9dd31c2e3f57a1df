"""Small GPU kernels that are launched from Python. pygpu compiles them, and g++ has no part."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

from rnnlab.backend import Tensor, on_gpu, theano

GpuArray: TypeAlias = Any

SOURCE = """#include "cluda.h"
KERNEL void run({parameters}) {{
    for (ga_size i = GID_0 * LDIM_0 + LID_0; i < count; i += GDIM_0 * LDIM_0) {{
        {body}
    }}
}}
"""


def enabled() -> bool:
    """Whether a graph built now gets the GPU's fused layers, which LSTM_THEANO_KERNELS=0 stops."""
    return on_gpu() and os.getenv("LSTM_THEANO_KERNELS") != "0"


def pygpu() -> Any:
    """Only a GPU environment has it."""
    return theano.gpuarray.pygpu


def context() -> Any:
    return theano.gpuarray.get_context(None)


def to_gpu(x: Tensor) -> Tensor:
    return theano.gpuarray.as_gpuarray_variable(x, None)


def gpu_variable(dtype: str, rank: int) -> Tensor:
    return theano.gpuarray.GpuArrayType(dtype, [False] * rank)()


def empty(shape: Sequence[int], dtype: Any) -> GpuArray:
    return pygpu().empty(tuple(map(int, shape)), dtype, context=context())


def plain(array: GpuArray) -> GpuArray:
    """The array, or a copy of a view: a kernel is given only the start of a buffer."""
    return array if array.flags.c_contiguous and not array.offset else array.copy(order="C")


def c_type(dtype: Any) -> str:
    return pygpu().gpuarray.dtype_to_ctype(dtype)


def launcher(
    body: str, count: int, arrays: Mapping[str, GpuArray], numbers: Sequence[str]
) -> Callable[..., None]:
    """A function of the `numbers` that runs the C `body` for each i below `count`."""
    dtypes = tuple((name, array.dtype.name) for name, array in arrays.items())
    kernel, buffers = compile_kernel(body, dtypes, tuple(numbers)), tuple(arrays.values())
    return lambda *values: kernel(*buffers, count, *values, n=count)


@cache
def compile_kernel(body: str, arrays: tuple[tuple[str, str], ...], numbers: tuple[str, ...]) -> Any:
    parameters = [f"GLOBAL_MEM {c_type(dtype)} *{name}" for name, dtype in arrays]
    parameters += [f"ga_ulong {name}" for name in ("count", *numbers)]
    return pygpu().gpuarray.GpuKernel(
        SOURCE.format(parameters=", ".join(parameters), body=body),
        "run",
        [pygpu().gpuarray.GpuArray] * len(arrays) + ["uint64"] * (1 + len(numbers)),
        context=context(),
        have_double=any(dtype == "float64" for _, dtype in arrays),
        have_small=True,
    )
