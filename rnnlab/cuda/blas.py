"""Matrix products through cuBLAS, in full precision or on the tensor cores."""

import ctypes
from ctypes import byref, c_int64, c_size_t, c_void_p
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from rnnlab.cuda import driver
from rnnlab.cuda.array import DeviceArray, empty, zeros
from rnnlab.cuda.elementwise import copy, elementwise
from rnnlab.cuda.transfers import upload
from rnnlab.errors import GpuMemoryError

# Constants from cublas_api.h and library_types.h
CUBLAS_STATUS_ALLOC_FAILED, CUBLAS_TF32_TENSOR_OP_MATH = 3, 3
CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT, CUDA_R_32F = 68, -1, 0
DATA_TYPES = {"fp16": 2, "bf16": 14}

ROW_ALIGNMENT = 16  # the tensor cores want rows that are a multiple of this many bytes apart

# In fp16, gradients are multiplied by this before rounding, so that small ones do not vanish. They
# are gradients of the summed loss, so about 1 at most whatever the batch size. Once scaled, float16
# holds them from 2e-7 up, and clamps them at 256.
LOSS_SCALE = 256


class StridedMatrix(NamedTuple):
    """A matrix within an array, with contiguous rows `stride` elements apart, or its transpose."""

    array: DeviceArray
    stride: int
    offset: int = 0
    is_transposed: bool = False
    is_gradient: bool = False

    @property
    def T(self) -> "StridedMatrix":
        return self._replace(is_transposed=not self.is_transposed)

    @property
    def is_aligned(self) -> bool:
        return self.stride * self.array.itemsize % ROW_ALIGNMENT == 0

    def as_stored(self, rows: int, columns: int) -> DeviceArray:
        """Return a view of this (rows, columns) matrix in memory order, ignoring any `T`."""
        shape = (columns, rows) if self.is_transposed else (rows, columns)
        return self.array.view(shape, (self.stride, 1), self.offset)

    def for_cublas(self, rows: int, columns: int) -> tuple[c_void_p, int]:
        """Return the matrix's address and leading dimension (row stride), as cuBLAS takes them."""
        if rows * columns >= 2**31:
            raise OverflowError("a matrix would overflow the ints in the cublas interface")
        width = rows if self.is_transposed else columns  # a single row may have any stride
        return c_void_p(self.array.address_of(self.offset)), max(self.stride, width)


def aligned_matrix(rows: int, columns: int, dtype: DTypeLike) -> StridedMatrix:
    stride = columns + -columns % (ROW_ALIGNMENT // np.dtype(dtype).itemsize)
    return StridedMatrix(empty([rows, stride], dtype), stride)


class Blas:
    """A cuBLAS handle. `precision` is float32 (which serves float64 too), tf32, bf16 or fp16."""

    def __init__(self, precision: str) -> None:
        self.precision, self.handle = precision, c_void_p()
        with driver.active():
            self.call("cublasCreate_v2", byref(self.handle))
            self.call("cublasSetStream_v2", self.handle, c_void_p(int(driver.gpu.stream)))
            # Without a workspace of ours, cuBLAS may allocate during a graph's capture.
            start, size = c_void_p(workspace().address), c_size_t(workspace().nbytes)
            self.call("cublasSetWorkspace_v2", self.handle, start, size)
            if precision == "tf32":
                self.call("cublasSetMathMode", self.handle, CUBLAS_TF32_TENSOR_OP_MATH)

    def call(self, name: str, *arguments: object) -> None:
        status = getattr(driver.gpu.libraries.cublas, name)(*arguments)
        if status == CUBLAS_STATUS_ALLOC_FAILED:
            raise GpuMemoryError(f"{name} failed: the GPU's memory is full")
        if status:
            raise driver.CudaError(f"{name} failed with the status {status}")

    @property
    def has_16_bits(self) -> bool:
        return self.precision in ("bf16", "fp16")

    def scale(self, M: StridedMatrix) -> int:
        return LOSS_SCALE if M.is_gradient and self.precision == "fp16" else 1

    def rounded(self, M: StridedMatrix, rows: int, columns: int) -> StridedMatrix:
        """Return the matrix M (rows, columns) rounded and aligned for the GPU's tensor cores.

        In float32, or if it already has that form, M itself is returned. The result can be reused
        in many matrix products.
        """
        is_ready = M.is_aligned and (self.precision == "tf32" or M.array.itemsize == 2)
        if self.precision == "float32" or is_ready:
            return M
        source = M.as_stored(rows, columns)
        m, n = source.shape
        target = aligned_matrix(m, n, "uint16" if self.has_16_bits else "float32")
        body = f"out = to_{self.precision}(scale * value);"
        elementwise(body, target.as_stored(m, n), value=source, scale=self.scale(M))
        return M._replace(array=target.array, stride=target.stride, offset=0)

    def multiply(
        self,
        m: int,
        n: int,
        k: int,
        A: StridedMatrix,
        B: StridedMatrix,
        C: StridedMatrix,
        *,
        add: bool = False,
    ) -> None:
        """Set C (m, n) to A (m, k)·B (k, n), or add the product to it."""
        A, B = self.rounded(A, m, k), self.rounded(B, k, n)
        if self.precision == "float32" or C.is_aligned:
            return self.gemm(m, n, k, A, B, C, add)
        self.gemm(m, n, k, A, B, product := aligned_matrix(m, n, "float32"), False)
        body = "out += product;" if add else "out = product;"
        elementwise(body, C.as_stored(m, n), product=product.as_stored(m, n))

    def gemm(
        self,
        m: int,
        n: int,
        k: int,
        A: StridedMatrix,
        B: StridedMatrix,
        C: StridedMatrix,
        add: bool,
    ) -> None:
        """Call cuBLAS to set C (m, n) to A·B, or with `add` to add A·B to C.

        cuBLAS stores matrices by columns, so it is asked for Cᵀ = Bᵀ·Aᵀ.
        """
        letter, real = REAL_TYPES[C.array.dtype.name]
        shape, beta = (B.is_transposed, A.is_transposed, n, m, k), byref(real(add))
        b, a, c = B.for_cublas(k, n), A.for_cublas(m, k), C.for_cublas(m, n)
        if not self.has_16_bits:
            alpha = byref(real(1))
            return self.call(f"cublas{letter}gemm_v2", self.handle, *shape, alpha, *b, *a, beta, *c)
        alpha, kind = byref(real(1 / self.scale(A) / self.scale(B))), DATA_TYPES[self.precision]
        factors, result = (b[0], kind, b[1], a[0], kind, a[1]), (c[0], CUDA_R_32F, c[1])
        method = CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT
        self.call("cublasGemmEx", self.handle, *shape, alpha, *factors, beta, *result, *method)


REAL_TYPES = {"float32": ("S", ctypes.c_float), "float64": ("D", ctypes.c_double)}

blas = cache(Blas)


@cache
def workspace() -> DeviceArray:
    """Return cuBLAS's scratch memory, of the size that NVIDIA advises. All handles share it."""
    is_large = driver.gpu.capability >= 90 and driver.gpu.total_memory > 2**32
    return empty([2**25 if is_large else 2**22], "int8")


@cache
def ones(count: int, dtype: np.dtype) -> DeviceArray:
    return upload(np.ones(count, dtype))


def add_column_sums(m: int, n: int, A: StridedMatrix, totals: StridedMatrix) -> None:
    """Add the sums of the columns of A (m, n) to `totals` (1, n), always in full precision."""
    left = StridedMatrix(ones(1 << m.bit_length(), A.array.dtype), m)
    blas("float32").gemm(1, n, m, left, A, totals, True)


def matmul(A: DeviceArray, B: DeviceArray, dtype: str) -> DeviceArray:
    """Return the batched matrix product of A (count, m, k) and B (count, k, n), of any strides."""
    (count, m, k), n = A.shape, B.shape[2]
    if B.shape != (count, k, n):
        raise ValueError(f"cannot multiply arrays of the shapes {A.shape} and {B.shape}")
    if not count * m * n * k:
        return zeros([count, m, n], dtype)
    C, handle = empty([count, m, n], dtype), blas("float32")
    left, right, result = (first_matrix(array, dtype) for array in (A, B, C))
    if count == 1:
        handle.gemm(m, n, k, left, right, result, False)
        return C
    letter, real = REAL_TYPES[dtype]
    handle.call(
        f"cublas{letter}gemmStridedBatched",
        handle.handle,
        *(right.is_transposed, left.is_transposed, n, m, k, byref(real(1))),
        *(*right.for_cublas(k, n), c_int64(right.array.strides[0])),
        *(*left.for_cublas(m, k), c_int64(left.array.strides[0])),
        *(byref(real(0)), *result.for_cublas(m, n), c_int64(m * n), count),
    )
    return C


def first_matrix(matrices: DeviceArray, dtype: str) -> StridedMatrix:
    """Return the first of a batch of matrices in the form that cuBLAS takes.

    The batch is copied if its strides or type do not suit cuBLAS.
    """
    (_, rows, columns), (between, down, across) = matrices.shape, matrices.strides
    if matrices.dtype == dtype and between >= 0:
        if (across == 1 or columns == 1) and (down >= columns or rows == 1):
            return StridedMatrix(matrices, down if rows > 1 else columns)
        if (down == 1 or rows == 1) and across >= rows:
            return StridedMatrix(matrices, across, is_transposed=True)
    return StridedMatrix(copy(matrices, dtype), columns)
