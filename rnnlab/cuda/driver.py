"""The GPU that this process uses, and its one stream, on which all work is queued in order."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cuda.bindings import driver as api

from rnnlab.errors import GpuMemoryError, UserError
from rnnlab.system import cuda


class CudaError(RuntimeError):
    """A call to the driver, NVRTC or cuBLAS has failed."""


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    capability: int  # 90 stands for compute capability 9.0
    driver_version: tuple[int, int]  # the newest CUDA that the driver supports
    total_memory: int  # in bytes
    max_shared_memory: int  # the most bytes of shared memory that a CUDA thread block may use
    libraries: cuda.Libraries
    context: Any
    stream: Any
    process_id: int


gpu: Gpu  # this process's GPU, which is set by `start`
_lock = threading.RLock()


def call(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    """Call a CUDA driver function, raise if it fails, and return its first result if any."""
    status, *results = function(*arguments)
    if status == api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise GpuMemoryError(f"{function.__name__} failed: the GPU's memory is full")
    if status != api.CUresult.CUDA_SUCCESS:
        raise CudaError(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None


def is_started() -> bool:
    return "gpu" in globals()


def start(index: int | None, rank: int | None) -> None:
    """Start the GPU with this index.

    With no index, the MPI ranks of a machine take its GPUs in turn, and a process on its own takes
    the first GPU that accepts it.
    """
    global gpu
    count = count_gpus()
    if index is not None and index >= count:
        raise UserError(
            f"There is no cuda{index}: the driver sees {count} GPU{'s' * (count > 1)}, "
            "numbered from 0. Use --device cuda, and check CUDA_VISIBLE_DEVICES."
        )
    if index is None and rank is not None:
        index = rank % count
    for candidate in range(count) if index is None else [index]:
        try:
            gpu = open_gpu(candidate)
            return
        # For example, another process has exclusive use of this GPU.
        except (CudaError, GpuMemoryError) as error:
            failure = f"cuda{candidate} did not start: {error}."
    raise UserError(f"{failure} nvidia-smi shows what is using it. Or use --device cpu.")


def count_gpus() -> int:
    try:
        call(api.cuInit, 0)
        if count := call(api.cuDeviceGetCount):
            return count
        cause = "it counts none"
    except CudaError as error:
        cause = str(error)
    except RuntimeError as error:  # the bindings cannot load a driver for CUDA 11
        raise UserError(
            f"NVIDIA's driver cannot be used ({error}). "
            "Update it to version 525 or later, or use --device cpu."
        ) from error
    raise UserError(
        f"NVIDIA's driver finds no GPU ({cause}). "
        "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu."
    )


def open_gpu(index: int) -> Gpu:
    device = call(api.cuDeviceGet, index)

    def attribute(name: str) -> int:
        which = getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return call(api.cuDeviceGetAttribute, which, device)

    name = call(api.cuDeviceGetName, 256, device).partition(b"\0")[0].decode()
    capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
    major, rest = divmod(call(api.cuDriverGetVersion), 1000)
    driver_version = major, rest // 10
    generation = cuda.choose_generation(name, capability, driver_version)

    # The primary context is the one that PyTorch and the other libraries of a process share.
    context = call(api.cuDevicePrimaryCtxRetain, device)
    call(api.cuCtxPushCurrent, context)
    try:
        # The stream is non-blocking so that other libraries' work on the default stream does not
        # wait for ours, which would spoil the recording of a CUDA graph.
        stream = call(api.cuStreamCreate, api.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
    finally:
        call(api.cuCtxPopCurrent)
    return Gpu(
        index=index,
        name=name,
        capability=capability,
        driver_version=driver_version,
        total_memory=call(api.cuDeviceTotalMem, device),
        max_shared_memory=max(48 * 1024, attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")),
        libraries=cuda.load_libraries(generation),
        context=context,
        stream=stream,
        process_id=os.getpid(),
    )


@contextmanager
def active() -> Iterator[None]:
    """A context manager that must surround all use of the GPU. It admits one thread at a time.

    It makes our CUDA context current, and afterwards restores whichever context the thread had.
    """
    if os.getpid() != gpu.process_id:
        raise UserError(
            "A forked process cannot use its parent's GPU. "
            'Start workers with multiprocessing.get_context("spawn").'
        )
    with _lock:
        call(api.cuCtxPushCurrent, gpu.context)
        try:
            yield
        finally:
            call(api.cuCtxPopCurrent)


def synchronize() -> None:
    """Wait until the GPU has done all the work that has been queued."""
    call(api.cuStreamSynchronize, gpu.stream)
