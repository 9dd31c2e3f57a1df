"""From CUDA source to a kernel that can be launched.

pygpu's own kernels cannot be given more than 48 KiB of shared memory.
"""

import ctypes
import hashlib
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int64, c_void_p
from functools import cache
from pathlib import Path

from rnnlab.compiler.gpu import device, device_cache
from rnnlab.compiler.gpu.device import Array, CudaError
from rnnlab.system import cuda

THREADS = 256
USUAL_SHARED_BYTES = 48 * 1024
MOST_SHARED_BYTES, DYNAMIC_SHARED_BYTES = 97, 8  # attributes of a GPU, and of a kernel


@cache
def read(name: str) -> str:
    return Path(__file__).with_name(f"{name}.cu").read_text(encoding="utf-8")


def whole_source(code: str, dtype: str) -> str:
    return f"typedef {'float' if dtype == 'float32' else 'double'} real;\n{read('common')}\n{code}"


def compile_to_ptx(source: str, capability: int, library: str = "libnvrtc.so") -> str:
    nvrtc, program, size = ctypes.CDLL(library), c_void_p(), ctypes.c_size_t()
    status = nvrtc.nvrtcCreateProgram(byref(program), source.encode(), b"kernel.cu", 0, None, None)
    device.check(status, "nvrtcCreateProgram")
    failed = nvrtc.nvrtcCompileProgram(program, 1, (c_char_p * 1)(b"-arch=compute_%d" % capability))
    result = "ProgramLog" if failed else "PTX"
    getattr(nvrtc, f"nvrtcGet{result}Size")(program, byref(size))
    getattr(nvrtc, f"nvrtcGet{result}")(program, text := ctypes.create_string_buffer(size.value))
    nvrtc.nvrtcDestroyProgram(byref(program))
    if failed:
        raise CudaError(f"NVRTC refuses a kernel: {text.value.decode()}")
    return text.value.decode()


@cache
def module(source: str) -> c_void_p:
    key, loaded = hashlib.sha256(source.encode()).hexdigest()[:32], c_void_p()
    if not (ptx := device_cache.load(key)):
        device_cache.store(key, ptx := compile_to_ptx(source, cuda.capability()))
    device.call("cuModuleLoadData", byref(loaded), ptx.encode())
    return loaded


@cache
def kernel(code: str, name: str, dtype: str, shared_bytes: int = 0) -> Callable[..., None]:
    """A function of the blocks, and of the kernel's arguments: arrays, addresses or `long`s."""
    function = c_void_p()
    loaded = module(whole_source(code, dtype))
    device.call("cuModuleGetFunction", byref(function), loaded, name.encode())
    if shared_bytes > USUAL_SHARED_BYTES:
        device.call("cuFuncSetAttribute", function, DYNAMIC_SHARED_BYTES, shared_bytes)
    count = code.partition(f" {name}(")[2].partition(")")[0].count(",") + 1
    arguments = (c_int64 * count)()
    pointers = (c_void_p * count)(*(ctypes.addressof(arguments) + 8 * n for n in range(count)))

    def launch(blocks: int, *values: Array | int, threads: int = THREADS) -> None:
        arguments[:] = [getattr(value, "gpudata", value) for value in values]
        if blocks:
            shape = int(blocks), 1, 1, threads, 1, 1, shared_bytes
            device.call("cuLaunchKernel", function, *shape, device.stream(), pointers, None)

    return launch


def blocks_for(count: int) -> int:
    """For a kernel that goes over `count` entries with EACH."""
    return min(-(-count // THREADS), 8192)


@cache
def most_shared_bytes() -> int:
    """That one block may have."""
    return max(USUAL_SHARED_BYTES, cuda.attribute(MOST_SHARED_BYTES))
