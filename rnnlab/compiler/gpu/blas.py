"""cuBLAS on a handle of our own. pygpu's uses no tensor cores, and copies rows that have gaps."""

import ctypes
from ctypes import byref, c_size_t, c_void_p
from functools import cache
from typing import NamedTuple

import numpy as np

from rnnlab.compiler.gpu import device, launch
from rnnlab.compiler.gpu.device import Array, check
from rnnlab.system import cuda

TF32_MATH, ALLOCATION_FAILED = 3, 3
TYPES = {"tf32": 0, "fp16": 2, "bf16": 14}  # each one's cudaDataType
FLOAT32, FLOAT32_SUMS, ANY_ALGORITHM = 0, 68, -1
WORKSPACE_ALIGNMENT = 256
STRIDE_BYTES = 16  # tensor cores want a multiple

# Gradients are of the summed loss, and so about 1 at most, whatever the batch. Scaled by this they
# lie in float16's range from 2e-7 up, and are cut off at 256.
LOSS_SCALE = 256


class Rows(NamedTuple):
    """A matrix whose rows are unbroken and `stride` entries apart, or else its transpose."""

    array: Array
    stride: int
    offset: int = 0
    is_transposed: bool = False
    is_gradient: bool = False

    @property
    def T(self) -> "Rows":
        return self._replace(is_transposed=not self.is_transposed)

    @property
    def address(self) -> int:
        return device.address(self.array, self.offset)

    @property
    def is_aligned(self) -> bool:
        return self.stride * self.array.itemsize % STRIDE_BYTES == 0

    def for_cublas(self, rows: int, columns: int) -> tuple[c_void_p, int]:
        if rows * columns >= 2**31:
            raise OverflowError("a matrix would overflow the ints in the cublas interface")
        width = rows if self.is_transposed else columns  # a lone row may have any stride
        return c_void_p(self.address), max(self.stride, width)


def padded(rows: int, columns: int, dtype: str) -> Rows:
    stride = columns + -columns % (STRIDE_BYTES // np.dtype(dtype).itemsize)
    return Rows(device.empty([rows, stride], dtype), stride)


class Blas:
    def __init__(self, precision: str) -> None:
        self.library, self.handle = ctypes.CDLL("libcublas.so"), c_void_p()
        self.precision = precision
        with device.context():
            self.call("cublasCreate_v2", byref(self.handle))
            self.call("cublasSetStream_v2", self.handle, device.stream())
            if hasattr(self.library, "cublasSetWorkspace_v2"):  # or it may allocate in a capture
                start = workspace().gpudata + -workspace().gpudata % WORKSPACE_ALIGNMENT
                room = c_void_p(start), c_size_t(workspace().size - WORKSPACE_ALIGNMENT)
                self.call("cublasSetWorkspace_v2", self.handle, *room)
            if precision == "tf32":
                self.call("cublasSetMathMode", self.handle, TF32_MATH)

    def call(self, name: str, *arguments: object) -> None:
        status = getattr(self.library, name)(*arguments)
        check(status, name + " (CUBLAS_STATUS_ALLOC_FAILED)" * (status == ALLOCATION_FAILED))

    def scale(self, M: Rows) -> int:
        return LOSS_SCALE if M.is_gradient and self.precision == "fp16" else 1

    def factor(self, M: Rows, rows: int, columns: int) -> Rows:
        """M (rows, columns) as the tensor cores take it. Made once, it serves many products."""
        is_ready = M.is_aligned and (self.precision == "tf32" or M.array.itemsize == 2)
        if self.precision not in TYPES or is_ready:
            return M
        m, n = (columns, rows) if M.is_transposed else (rows, columns)
        to = padded(m, n, "float32" if self.precision == "tf32" else "uint16")
        convert = launch.kernel(launch.read("formats"), f"to_{self.precision}", "float32")
        convert(
            launch.blocks_for(m * n), m, n, M.address, M.stride, to.array, to.stride, self.scale(M)
        )
        return M._replace(array=to.array, stride=to.stride, offset=0)

    def multiply(
        self, m: int, n: int, k: int, A: Rows, B: Rows, C: Rows, *, add: bool = False
    ) -> None:
        """C (m, n) is set to, or has added to it, A (m, k)·B (k, n)."""
        A, B = self.factor(A, m, k), self.factor(B, k, n)
        if self.precision not in TYPES or C.is_aligned:
            return self.gemm(m, n, k, A, B, C, add)
        self.gemm(m, n, k, A, B, result := padded(m, n, "float32"), False)
        unpad = launch.kernel(launch.read("formats"), "unpad", "float32")
        unpad(launch.blocks_for(m * n), m, n, result.array, result.stride, C.address, C.stride, add)

    def gemm(self, m: int, n: int, k: int, A: Rows, B: Rows, C: Rows, add: bool) -> None:
        """cuBLAS sees Cᵀ = Bᵀ·Aᵀ."""
        real = ctypes.c_float if C.array.itemsize == 4 else ctypes.c_double
        shape, beta = (B.is_transposed, A.is_transposed, n, m, k), byref(real(add))
        b, a, c = B.for_cublas(k, n), A.for_cublas(m, k), C.for_cublas(m, n)
        if A.array.itemsize > 2:
            name = "cublasSgemm_v2" if C.array.itemsize == 4 else "cublasDgemm_v2"
            return self.call(name, self.handle, *shape, byref(real(1)), *b, *a, beta, *c)
        alpha, kind = byref(real(1 / self.scale(A) / self.scale(B))), TYPES[self.precision]
        factors, result = (b[0], kind, b[1], a[0], kind, a[1]), (c[0], FLOAT32, c[1])
        how = FLOAT32_SUMS, ANY_ALGORITHM
        self.call("cublasGemmEx", self.handle, *shape, alpha, *factors, beta, *result, *how)

    def add_rows(self, m: int, n: int, A: Rows, to: Rows) -> None:
        """Unrounded, since it is only a sum."""
        left = Rows(ones(1 << m.bit_length(), A.array.dtype), m)
        blas("float32").gemm(1, n, m, left, A, to, True)


@cache
def workspace() -> Array:
    """Of the size that NVIDIA advises. The handles share one stream, and so can share this."""
    is_large = cuda.capability() >= 90 and device.total_memory() > 2**32
    return device.empty([(2**25 if is_large else 2**22) + WORKSPACE_ALIGNMENT], "int8")


@cache
def ones(count: int, dtype: np.dtype) -> Array:
    return device.pygpu().array(np.ones(count, dtype), context=device.context())


blas = cache(Blas)
