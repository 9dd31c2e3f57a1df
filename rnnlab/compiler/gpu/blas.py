"""cuBLAS on a handle of our own. pygpu's has no TF32, and copies a matrix whose rows have gaps."""

import ctypes
from ctypes import byref, c_void_p
from functools import cache
from typing import NamedTuple

import numpy as np

from rnnlab.compiler.gpu import device
from rnnlab.compiler.gpu.device import Array, check

TF32_MATH, ALLOCATION_FAILED = 3, 3


class Rows(NamedTuple):
    """A matrix whose rows are unbroken and `stride` entries apart, or else its transpose."""

    array: Array
    stride: int
    offset: int = 0
    is_transposed: bool = False

    @property
    def T(self) -> "Rows":
        return self._replace(is_transposed=not self.is_transposed)

    def for_cublas(self, rows: int, columns: int) -> tuple[c_void_p, int]:
        if rows * columns >= 2**31:
            raise OverflowError("a matrix would overflow the ints in the cublas interface")
        width = rows if self.is_transposed else columns  # a lone row may have any stride
        return c_void_p(device.address(self.array, self.offset)), max(self.stride, width)


class Blas:
    def __init__(self, tf32: bool) -> None:
        self.library, self.handle = ctypes.CDLL("libcublas.so"), c_void_p()
        with device.context():
            self.call("cublasCreate_v2", byref(self.handle))
            self.call("cublasSetStream_v2", self.handle, device.stream())
            if tf32:
                self.call("cublasSetMathMode", self.handle, TF32_MATH)

    def call(self, name: str, *arguments: object) -> None:
        status = getattr(self.library, name)(*arguments)
        check(status, name + " (CUBLAS_STATUS_ALLOC_FAILED)" * (status == ALLOCATION_FAILED))

    def multiply(
        self, m: int, n: int, k: int, A: Rows, B: Rows, C: Rows, *, add: bool = False
    ) -> None:
        """C (m, n) is set to, or has added to it, A (m, k)·B (k, n). cuBLAS sees Cᵀ = Bᵀ·Aᵀ."""
        is_float = C.array.itemsize == 4
        real = ctypes.c_float if is_float else ctypes.c_double
        shape = B.is_transposed, A.is_transposed, n, m, k
        product = byref(real(1)), *B.for_cublas(k, n), *A.for_cublas(m, k)
        result = byref(real(add)), *C.for_cublas(m, n)
        name = "cublasSgemm_v2" if is_float else "cublasDgemm_v2"
        self.call(name, self.handle, *shape, *product, *result)

    def add_rows(self, m: int, n: int, A: Rows, to: Rows) -> None:
        self.multiply(1, n, m, Rows(ones(1 << m.bit_length(), A.array.dtype), m), A, to, add=True)


@cache
def ones(count: int, dtype: np.dtype) -> Array:
    return device.upload(np.ones(count, dtype))


blas = cache(Blas)
