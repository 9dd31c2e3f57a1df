"""The GPU: its arrays, and its one stream, on which all work is queued in order."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import c_size_t, c_void_p
from functools import cache
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from rnnlab.backend import theano

Array: TypeAlias = Any  # pygpu's

recording: list[Callable[[np.ndarray], Array]] = []  # while a graph is recorded: its `upload`


class CudaError(RuntimeError):
    pass


def check(status: int, call: str) -> None:
    if status:
        raise CudaError(f"{call} failed with the status {status}")


def pygpu() -> ModuleType:
    """Only a GPU's environment has it."""
    return theano.gpuarray.pygpu


@cache
def context() -> Any:
    return theano.gpuarray.get_context(None)


@cache
def total_memory() -> int:
    return context().total_gmem


def empty(shape: Sequence[int], dtype: DTypeLike) -> Array:
    return pygpu().empty(tuple(map(int, shape)), dtype, context=context())


def zeros(shape: Sequence[int], dtype: DTypeLike) -> Array:
    return pygpu().zeros(tuple(map(int, shape)), dtype, context=context())


def upload(array: np.ndarray) -> Array:
    return recording[0](array) if recording else pygpu().array(array, context=context())


def address(array: Array, offset: int = 0) -> int:
    return array.gpudata + offset * array.itemsize


@cache
def extension(name: str, *argument_types: Any) -> Callable[..., int]:
    """One of libgpuarray's functions for CUDA alone, which returns a pointer."""
    find = ctypes.CDLL(pygpu().gpuarray.__file__).gpuarray_get_extension
    find.restype = ctypes.CFUNCTYPE(c_void_p, *argument_types)
    return find(name.encode())


def buffer_at(start: int, size: int) -> int:
    """One of libgpuarray's, over memory that it will not free."""
    return extension("cuda_make_buf", c_void_p, c_void_p, c_size_t)(context().ptr, start, size)


def view(memory: Array, offset: int, like: np.ndarray) -> Array:
    buffer, library = buffer_at(address(memory, offset), like.nbytes), pygpu().gpuarray
    shape, strides = [like.size], [like.itemsize]  # pygpu crashes without one of each
    array = library.from_gpudata(buffer, 0, like.dtype, shape, context(), strides, base=memory)
    ctypes.CDLL(library.__file__).gpudata_release(c_void_p(buffer))  # the array now holds it
    return array.reshape(like.shape)


@cache
def stream() -> c_void_p:
    return c_void_p(extension("cuda_get_stream", c_void_p)(context().ptr))


@cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so")


def call(name: str, *arguments: object) -> None:
    check(getattr(driver(), name)(*arguments), name)


def synchronize() -> None:
    call("cuStreamSynchronize", stream())
