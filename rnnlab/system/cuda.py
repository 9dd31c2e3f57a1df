"""Finds NVIDIA's driver, NVRTC and cuBLAS, and loads them under the names that pygpu opens.

Those are libcuda.so, libnvrtc.so and libcublas.so, which only a full toolkit installs.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from rnnlab.errors import UserError

Version = tuple[int, int]
Answer = tuple[Version, list[int], str]  # with the architectures that it knows, and its file

CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76  # a GPU's attributes
ARCHITECTURE_NAME = 7  # a property of libgpuarray's context

versions: dict[str, Version] = {}  # of the libraries that `prepare` loaded, and the "capability"
in_use: list[int] = []  # the number of the GPU that the context is on


class Gpu(NamedTuple):
    name: str
    capability: int  # 90 for sm_90
    driver: Version  # the newest CUDA that it serves


@dataclass(frozen=True)
class Library:
    title: str
    name: str
    majors: tuple[int, ...]  # the endings of its versioned names
    query: str  # Python that sets `major` and `minor` to the CUDA version of `lib`, and any `archs`
    remedy: str
    companions: str = ""  # what it opens by name, though its folder may be on no search path


DRIVER = Library(
    "NVIDIA's driver",
    "libcuda.so",
    (1,),
    "assert not lib.cuDriverGetVersion(byref(minor))\n"  # the toolkit's stub fails here
    "assert not lib.cuInit(0) or sys.argv[2:]\n"  # under WSL2, one that cannot may come first
    "major.value, minor.value = minor.value // 1000, minor.value % 1000 // 10",
    "Install a driver for CUDA 12 or 13 (in Docker, add --gpus all), or use --device cpu.",
)
NVRTC = Library(
    "NVRTC",
    "libnvrtc.so",
    (13, 12),
    "assert not lib.nvrtcVersion(byref(major), byref(minor))\n"
    "if hasattr(lib, 'nvrtcGetSupportedArchs'):  # from CUDA 11.2 on\n"
    "    lib.nvrtcGetSupportedArchs(archs)",
    "make train-gpu installs one that suits both.",
    "libnvrtc-builtins.so.*",
)
CUBLAS = Library(
    "cuBLAS",
    "libcublas.so",
    (13, 12),
    "assert not lib.cublasGetProperty(0, byref(major))",  # any minor version serves
    "make train-gpu installs one that suits both.",
    "libcublasLt.so.*",
)


def prepare(device: str, rank: int | None, cxx: str) -> str:
    """Load all three libraries, and return the device: under MPI, with its rank's GPU."""
    driver = load(DRIVER, None, cxx)
    gpus = count_gpus(driver)
    if (number := device.removeprefix("cuda")) and int(number) >= gpus:
        raise UserError(
            f"There is no {device}: the driver sees {gpus} GPU{'s' * (gpus > 1)}, "
            "numbered from 0. Use --device cuda, and check CUDA_VISIBLE_DEVICES."
        )
    index = int(number) if number else (rank or 0) % gpus
    gpu = describe_gpu(driver, index)
    for library in (NVRTC, CUBLAS):
        load(library, gpu, cxx)
    return device if number or rank is None else f"cuda{index}"


def describe_gpu(driver: ctypes.CDLL, index: int) -> Gpu:
    name, major, minor = ctypes.create_string_buffer(256), ctypes.c_int(), ctypes.c_int()
    driver.cuDeviceGetName(name, len(name), index)
    driver.cuDeviceGetAttribute(ctypes.byref(major), CAPABILITY_MAJOR, index)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), CAPABILITY_MINOR, index)
    return Gpu(name.value.decode(), 10 * major.value + minor.value, versions[DRIVER.name])


def attribute(which: int) -> int:
    """Of the GPU in use."""
    ctypes.CDLL(DRIVER.name).cuDeviceGetAttribute(
        ctypes.byref(value := ctypes.c_int()), which, *in_use
    )
    return value.value


def capability() -> int:
    major, minor = versions["capability"]
    return 10 * major + minor


def ask_each_context(pygpu: ModuleType) -> None:
    """Plain "cuda" is the first GPU that is free, so only the context knows which it is.

    libgpuarray also cuts compute_120 to compute_12, though its buffer has room for the rest.
    """
    original: Any = vars(pygpu).get("init")

    def init(*args: object, **options: object) -> object:
        context, number, buffer = original(*args, **options), ctypes.c_int(), ctypes.c_void_p()
        with context:
            ctypes.CDLL(DRIVER.name).cuCtxGetDevice(ctypes.byref(number))
        in_use[:] = [number.value]
        versions["capability"] = attribute(CAPABILITY_MAJOR), attribute(CAPABILITY_MINOR)
        ask, pointer = ctypes.CDLL(pygpu.gpuarray.__file__).gpucontext_property, context.ptr
        if not ask(ctypes.c_void_p(pointer), ARCHITECTURE_NAME, ctypes.byref(buffer)):
            name = b"compute_%d\0" % capability()
            ctypes.memmove(buffer, name, len(name))
        return context

    vars(pygpu).update(init=init)


def has_driver() -> bool:
    """Without starting it. Our GPU path is for Linux alone, where it has this name."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def count_gpus(driver: ctypes.CDLL) -> int:
    count, name = ctypes.c_int(), ctypes.c_char_p(b"it counts none")
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        driver.cuGetErrorName(status, ctypes.byref(name))
    if not count.value:
        raise UserError(
            f"NVIDIA's driver finds no GPU ({(name.value or b'unknown error').decode()}). "
            "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu."
        )
    return count.value


def load(library: Library, gpu: Gpu | None, cxx: str) -> ctypes.CDLL:
    """The first copy that works, and that suits both the GPU and its driver."""
    rejected = []
    for name, answer in copies_that_work(library):
        version, architectures, file = answer
        if gpu and (reason := incompatibility(library, version, architectures, gpu)):
            rejected.append(f"{version[0]}.{version[1]} is {reason}")
            continue
        for companion in companions(library, file):
            with suppress(OSError):
                ctypes.CDLL(companion)
        loaded = ctypes.CDLL(file)
        if name != library.name:
            load_alias(library.name, file, cxx)
        versions[library.name] = version
        return loaded
    problem = "was not found"
    if gpu and rejected:
        found = "; ".join(dict.fromkeys(rejected))
        problem = f"does not suit {gpu.name} (sm_{gpu.capability}): {found}"
    raise UserError(f"{library.title} ({library.name}) {problem}. {library.remedy}")


def copies_that_work(library: Library) -> Iterator[tuple[str, Answer]]:
    """Last come the drivers that cannot start, whose error says why."""
    for leniency in ([], ["lenient"]) if library is DRIVER else ([],):
        for name in candidates(library):
            if answer := probe(library, name, *leniency):
                yield name, answer


def incompatibility(
    library: Library, version: Version, architectures: list[int], gpu: Gpu
) -> str | None:
    if version > gpu.driver:  # the driver rejects a newer NVRTC's code
        return "too new for the driver, which is for CUDA {}.{}".format(*gpu.driver)
    if library is CUBLAS:
        return "too new for the GPU" if version >= (13, 0) and gpu.capability < 75 else None
    if gpu.capability in architectures:
        return None
    return f"too {'new' if gpu.capability < min(architectures, default=0) else 'old'} for the GPU"


def candidates(library: Library) -> Iterator[str]:
    """Those on LD_LIBRARY_PATH, then this environment's, and only then the system's.

    The driver must match the kernel's module, so there the loader's choice comes first.
    """
    names = [library.name, *(f"{library.name}.{major}" for major in library.majors)]
    if library is DRIVER:
        yield from names
    folders = [Path(p) for p in os.getenv("LD_LIBRARY_PATH", "").split(os.pathsep) if p]
    folders.append(Path(sys.prefix, "lib"))
    for entry in sys.path:
        folders += sorted(Path(entry).glob("nvidia/*/lib"))
    toolkits = [os.getenv("CUDA_HOME"), os.getenv("CUDA_PATH"), "/opt/cuda", "/usr/local/nvidia"]
    toolkits += map(str, sorted(Path("/usr/local").glob("cuda*")))
    folders += [Path(root, "lib64") for root in toolkits if root]
    folders += Path("/usr/lib").glob("*-linux-gnu")
    folders += [Path("/usr/lib64"), Path("/usr/lib/wsl/lib")]
    files = (folder / name for folder in folders for name in names)
    yield from dict.fromkeys(str(file.absolute()) for file in files if os.access(file, os.R_OK))
    if library is not DRIVER:
        yield from names


def companions(library: Library, file: str) -> list[str]:
    if not library.companions:
        return []
    return sorted(map(str, Path(file).parent.glob(library.companions)))


def probe(library: Library, file: str, *options: str) -> Answer | None:
    """Ask in another process: a copy that was loaded and rejected would shadow the right one."""
    script = (
        "import sys\nfrom ctypes import *\n"
        "lib, major, minor = CDLL(sys.argv[1]), c_int(), c_int()\n"
        "archs = (c_int * 256)()\n"
        f"{library.query}\nprint(major.value, minor.value, *filter(None, archs), flush=True)\n"
        "sys.stdout.buffer.write(cast(lib._handle, POINTER(c_char_p))[1])"  # its link_map's l_name
    )
    command = [sys.executable, "-I", "-S", "-c", script, file, *options]
    if (child := subprocess.run(command, capture_output=True)).returncode:
        return None
    *_, numbers, found = child.stdout.splitlines()
    major, minor, *architectures = map(int, numbers.split())
    return (major, minor), architectures, os.fsdecode(found)


def load_alias(name: str, file: str, cxx: str) -> None:
    """Load an empty library that is called `name` and depends on `file`.

    dlopen(name) then returns it, and dlsym looks on into `file`. A symbolic link would need
    LD_LIBRARY_PATH, which is read only as a process starts.
    """
    with tempfile.TemporaryDirectory() as folder:
        alias = Path(folder, name)
        command = [cxx, "-shared", "-o", str(alias), f"-Wl,-soname,{name},--no-as-needed", file]
        try:
            subprocess.run(command, capture_output=True, check=True)
            ctypes.CDLL(str(alias))
        except (OSError, subprocess.CalledProcessError) as error:
            raise UserError(
                f"Could not load {file} as {name}. Make a link with that name in a folder "
                "on LD_LIBRARY_PATH."
            ) from error
