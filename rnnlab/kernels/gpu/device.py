"""The card: its arrays, kernels compiled by NVRTC, and cuBLAS. All work goes to one stream."""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rnnlab.backend import theano

Array: TypeAlias = Any  # pygpu's
THREADS = 256


def pygpu() -> Any:
    """Only a GPU's environment has it."""
    return theano.gpuarray.pygpu


def context() -> Any:
    return theano.gpuarray.get_context(None)


def empty(shape: Sequence[int], dtype: Any) -> Array:
    return pygpu().empty(tuple(map(int, shape)), dtype, context=context())


@cache
def program(parameters: str, body: str, dtype: str) -> Any:
    """A kernel, whose parameters are pointers, which it is given as numbers, or else `long`."""
    real = "float" if dtype == "float32" else "double"
    common = Path(__file__).with_name("common.cu").read_text(encoding="utf-8")
    source = (
        f'typedef {real} real;\n{common}\nextern "C" __global__ void run({parameters})\n{{{body}}}'
    )
    types = ["int64"] * (parameters.count(",") + 1)
    return pygpu().gpuarray.GpuKernel(source, "run", types, context=context())


@cache
def cublas() -> tuple[Any, c_void_p]:
    """A handle of our own, since pygpu's product copies any matrix whose rows have gaps."""
    extension = ctypes.CDLL(pygpu().gpuarray.__file__).gpuarray_get_extension
    extension.restype = ctypes.CFUNCTYPE(c_void_p, c_void_p)
    stream = extension(b"cuda_get_stream")(context().ptr)
    library, handle = ctypes.CDLL("libcublas.so"), c_void_p()
    check(library.cublasCreate_v2(byref(handle)), "cublasCreate")
    check(library.cublasSetStream_v2(handle, c_void_p(stream)), "cublasSetStream")
    return library, handle


def check(status: int, call: str) -> None:
    if status:
        raise RuntimeError(f"{call} failed with the status {status}")


class Rows(NamedTuple):
    """A matrix whose rows are unbroken and `stride` entries apart, or else its transpose."""

    array: Array
    stride: int
    offset: int = 0
    is_transposed: bool = False

    @property
    def T(self) -> "Rows":
        return self._replace(is_transposed=not self.is_transposed)

    def for_cublas(self, width: int) -> tuple[c_void_p, int]:
        address = self.array.gpudata + self.offset * self.array.itemsize
        return c_void_p(address), max(self.stride, width)  # a lone row may have any stride


def multiply(m: int, n: int, k: int, A: Rows, B: Rows, C: Rows, *, add: bool = False) -> None:
    """C (m, n) is set to, or has added to it, A (m, k)·B (k, n). To cuBLAS that is Cᵀ = Bᵀ·Aᵀ."""
    library, handle = cublas()
    is_float = C.array.dtype == np.float32
    gemm = library.cublasSgemm_v2 if is_float else library.cublasDgemm_v2
    real = ctypes.c_float if is_float else ctypes.c_double
    sides = B.for_cublas(k if B.is_transposed else n) + A.for_cublas(m if A.is_transposed else k)
    shape = B.is_transposed, A.is_transposed, n, m, k
    check(gemm(handle, *shape, byref(real(1)), *sides, byref(real(add)), *C.for_cublas(n)), "gemm")


def add_rows(m: int, n: int, A: Rows, to: Rows) -> None:
    multiply(1, n, m, Rows(ones(1 << m.bit_length(), A.array.dtype), m), A, to, add=True)


@cache
def ones(count: int, dtype: Any) -> Array:
    return pygpu().array(np.ones(count, dtype), context=context())
