"""Compiles CUDA source with NVRTC, NVIDIA's run-time compiler, and launches its kernels.

NVRTC compiles to a cubin, which is machine code, and not to PTX. A driver accepts cubins from a
newer NVRTC of its own generation, but it refuses that NVRTC's PTX.
"""

import ctypes
import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import theano

from rnnlab.cuda import driver
from rnnlab.cuda.array import DeviceArray
from rnnlab.cuda.driver import CudaError, api, call
from rnnlab.errors import UserError
from rnnlab.system.atomic import atomic_write

THREADS = 256  # the threads in a CUDA block, unless a launch asks for another number
MAX_BLOCKS = 8192  # the most CUDA thread blocks for a kernel that loops with the EACH macro
# The bytes of shared memory that a CUDA thread block may use without asking for more.
DEFAULT_SHARED_MEMORY = 48 * 1024
PRELUDE = Path(__file__).with_name("prelude.cu").read_text("utf-8")


def nvrtc(name: str, *arguments: object) -> None:
    if status := getattr(driver.gpu.libraries.nvrtc, name)(*arguments):
        raise CudaError(f"{name} failed with the status {status}")


@cache
def architecture() -> int:
    """Return the newest compute capability that NVRTC can compile for and this GPU can run."""
    nvrtc("nvrtcGetNumSupportedArchs", byref(count := c_int()))
    nvrtc("nvrtcGetSupportedArchs", known := (c_int * count.value)())
    capability = driver.gpu.capability
    if usable := [n for n in known if n // 10 == capability // 10 and n <= capability]:
        return max(usable)
    raise UserError(
        f"The installed NVRTC cannot compile for {driver.gpu.name} (sm_{capability}). "
        f"Run: pip install --upgrade {' '.join(driver.gpu.libraries.versions)}"
    )


def compile_to_cubin(source: str, options: Sequence[str]) -> tuple[bytes, str]:
    """Compile CUDA source with NVRTC, and return the GPU machine code and the compiler's log."""
    program = c_void_p()

    def read(what: str) -> bytes:
        nvrtc(f"nvrtcGet{what}Size", program, byref(size := c_size_t()))
        nvrtc(f"nvrtcGet{what}", program, contents := ctypes.create_string_buffer(size.value))
        return contents.raw

    nvrtc("nvrtcCreateProgram", byref(program), source.encode(), b"kernel.cu", 0, None, None)
    try:
        encoded = (c_char_p * len(options))(*(option.encode() for option in options))
        failed = driver.gpu.libraries.nvrtc.nvrtcCompileProgram(program, len(options), encoded)
        log = read("ProgramLog").decode(errors="replace").rstrip("\0")
        if failed:
            raise CudaError(f"NVRTC cannot compile a kernel: {log}")
        return read("CUBIN"), log
    finally:
        nvrtc("nvrtcDestroyProgram", byref(program))


@cache
def load_module(source: str) -> Any:
    """Load CUDA source onto the GPU as a module, compiling it unless it is cached on disk."""
    options = [f"--gpu-architecture=sm_{architecture()}"]
    key = repr([source, options, driver.gpu.libraries.versions])
    name = hashlib.sha256(key.encode()).hexdigest()[:32]
    file = Path(theano.config.base_compiledir, "cubins", f"{name}.cubin")
    try:
        cubin = file.read_bytes()
    except OSError:
        cubin, _ = compile_to_cubin(source, options)
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(file) as output:
                output.write(cubin)
    return call(api.cuModuleLoadData, cubin)


@cache
def kernel(code: str, name: str, shared_bytes: int = 0) -> Callable[..., None]:
    """Return a function that launches the kernel `name` of this code.

    The function takes the number of thread blocks, and then the kernel's arguments. Each of those
    has 64 bits: an array, an address or an `int64_t`. `shared_bytes` is for `extern __shared__`
    memory.
    """
    function = call(api.cuModuleGetFunction, load_module(PRELUDE + code), name.encode())
    if shared_bytes > DEFAULT_SHARED_MEMORY:
        attribute = api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call(api.cuFuncSetAttribute, function, attribute, shared_bytes)
    count = code.partition(f" {name}(")[2].partition(")")[0].count(",") + 1
    arguments = (c_int64 * count)()
    pointers = (c_void_p * count)(*(ctypes.addressof(arguments) + 8 * n for n in range(count)))

    def launch(blocks: int, *values: DeviceArray | int, threads: int = THREADS) -> None:
        arguments[:] = [v.address if isinstance(v, DeviceArray) else v for v in values]
        if blocks:
            sizes = int(blocks), 1, 1, threads, 1, 1, shared_bytes
            stream = driver.gpu.stream
            call(api.cuLaunchKernel, function, *sizes, stream, ctypes.addressof(pointers), 0)

    return launch


def blocks_for(count: int) -> int:
    """Return how many CUDA thread blocks to launch for a loop over `count` elements."""
    return min(-(-count // THREADS), MAX_BLOCKS)
