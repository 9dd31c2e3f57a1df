"""A few lines over the driver and NVRTC, for the programs that test_emulator.py runs.

They use nothing of rnnlab, so that a fault in the product cannot hide one in the emulator.
"""

import ctypes
import os

import numpy as np
from cuda.bindings import driver


def call(function, *arguments):
    error, *results = getattr(driver, function)(*arguments)
    if error:
        raise RuntimeError(f"{function}: {error.name}")
    return results[0] if results else None


def start():
    call("cuInit", 0)
    call("cuCtxSetCurrent", call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", 0)))


def preloaded(library):
    """The oldest generation of "nvrtc" or "cublas" that the environment has."""
    name = min(name for name in os.environ["LD_PRELOAD"].split() if library in name)
    return ctypes.CDLL(name, os.RTLD_NOLOAD)


def compile_cubin(source, architecture=90):
    nvrtc, program, size = preloaded("nvrtc"), ctypes.c_void_p(), ctypes.c_size_t()
    options = (ctypes.c_char_p * 1)(f"--gpu-architecture=sm_{architecture}".encode())
    assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, 0, None, None)
    assert not nvrtc.nvrtcCompileProgram(program, 1, options)
    nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    cubin = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetCUBIN(program, cubin)
    return cubin.raw


def load(cubin):
    return call("cuModuleGetFunction", call("cuModuleLoadData", cubin), b"kernel")


def kernel(body, dtype="float"):
    return load(compile_cubin(f'extern "C" __global__ void kernel({dtype} *x) {{\n{body}\n}}'))


def upload(array):
    address = call("cuMemAlloc", array.nbytes)
    call("cuMemcpyHtoDAsync", address, array.ctypes.data, array.nbytes, 0)
    return address


def download(address, like):
    array = np.empty_like(like)
    call("cuMemcpyDtoHAsync", array.ctypes.data, address, array.nbytes, 0)
    return array


def launch(function, address, blocks=1, threads=1, shared=0, stream=0):
    arguments = (int(address),), (ctypes.c_void_p,)
    call("cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, shared, stream, arguments, 0)


def run(function, array, **shape):
    """Returns the array as the kernel leaves it."""
    address = upload(array)
    launch(function, address, **shape)
    return download(address, array)
