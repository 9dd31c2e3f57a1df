"""The GPU: its arrays, its kernels and its one stream, on which all work is queued in order."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import byref, c_void_p
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from rnnlab.backend import theano

Array: TypeAlias = Any  # pygpu's
THREADS = 256
RELAXED = 2  # the mode of capture in which memory may still be allocated and freed


class CudaError(RuntimeError):
    pass


def check(status: int, call: str) -> None:
    if status:
        raise CudaError(f"{call} failed with the status {status}")


def pygpu() -> ModuleType:
    """Only a GPU's environment has it."""
    return theano.gpuarray.pygpu


def context() -> Any:
    return theano.gpuarray.get_context(None)


def empty(shape: Sequence[int], dtype: DTypeLike) -> Array:
    return pygpu().empty(tuple(map(int, shape)), dtype, context=context())


def zeros(shape: Sequence[int], dtype: DTypeLike) -> Array:
    return pygpu().zeros(tuple(map(int, shape)), dtype, context=context())


def upload(array: np.ndarray) -> Array:
    return pygpu().array(array, context=context())


def address(array: Array, offset: int = 0) -> int:
    return array.gpudata + offset * array.itemsize


@cache
def read(name: str) -> str:
    return Path(__file__).with_name(f"{name}.cu").read_text(encoding="utf-8")


def whole_source(code: str, dtype: str) -> str:
    return f"typedef {'float' if dtype == 'float32' else 'double'} real;\n{read('common')}\n{code}"


@cache
def kernel(code: str, name: str, dtype: str) -> Callable[..., None]:
    """A function of the blocks, and of the kernel's arguments: arrays, addresses or `long`s.

    Left to work out the blocks and threads itself, pygpu makes some 15 calls of the driver.
    """
    parameters = code.partition(f" {name}(")[2].partition(")")[0].split(",")
    source, types = whole_source(code, dtype), ["int64"] * len(parameters)
    compiled = pygpu().gpuarray.GpuKernel(source.encode(), name, types, context=context())

    def launch(blocks: int, *values: Array | int, threads: int = THREADS) -> None:
        if blocks:
            compiled(*(getattr(value, "gpudata", value) for value in values), gs=blocks, ls=threads)

    return launch


def blocks_for(count: int) -> int:
    """For a kernel that goes over `count` entries with EACH."""
    return min(-(-count // THREADS), 8192)


@cache
def stream() -> c_void_p:
    extension = ctypes.CDLL(pygpu().gpuarray.__file__).gpuarray_get_extension
    extension.restype = ctypes.CFUNCTYPE(c_void_p, c_void_p)
    return c_void_p(extension(b"cuda_get_stream")(context().ptr))


@cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so")


def synchronize() -> None:
    check(driver().cuStreamSynchronize(stream()), "cuStreamSynchronize")


class Graph:
    """The launches that `work` makes, recorded to be made again by one call. None of them runs."""

    def __init__(self, work: Callable[[], None]) -> None:
        self.executable, graph = c_void_p(), c_void_p()
        check(driver().cuStreamBeginCapture_v2(stream(), RELAXED), "cuStreamBeginCapture")
        try:
            work()
        finally:
            status = driver().cuStreamEndCapture(stream(), byref(graph))
        check(status, "cuStreamEndCapture")
        no_flags = ctypes.c_ulonglong(0)
        status = driver().cuGraphInstantiateWithFlags(byref(self.executable), graph, no_flags)
        driver().cuGraphDestroy(graph)
        check(status, "cuGraphInstantiate")

    def launch(self) -> None:
        check(driver().cuGraphLaunch(self.executable, stream()), "cuGraphLaunch")

    def destroy(self) -> None:
        driver().cuGraphExecDestroy(self.executable)
