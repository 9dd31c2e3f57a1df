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

from rnnlab.errors import UserError

Version = tuple[int, int]


@dataclass(frozen=True)
class Library:
    title: str
    name: str
    majors: tuple[int, ...]  # the endings of its versioned names
    query: str  # Python that sets `major` and `minor` to the CUDA version of `lib`
    remedy: str
    companions: str = ""  # what it opens by name, though its folder may be on no search path


DRIVER = Library(
    "NVIDIA's driver",
    "libcuda.so",
    (1,),
    "assert not lib.cuDriverGetVersion(byref(minor))\n"  # the toolkit's stub fails here
    "major.value, minor.value = minor.value // 1000, minor.value % 1000 // 10",
    "Install a driver for CUDA 12 or 13 (in Docker, add --gpus all), or use --device cpu.",
)
NVRTC = Library(
    "NVRTC",
    "libnvrtc.so",
    (13, 12),
    "assert not lib.nvrtcVersion(byref(major), byref(minor))",
    "Install conda-forge's cuda-nvrtc, no newer than the driver, or put it on LD_LIBRARY_PATH.",
    "libnvrtc-builtins.so.*",
)
CUBLAS = Library(
    "cuBLAS",
    "libcublas.so",
    (13, 12),
    "assert not lib.cublasGetProperty(0, byref(major))",  # any minor version serves
    "Install conda-forge's libcublas, no newer than the driver, or put it on LD_LIBRARY_PATH.",
    "libcublasLt.so.*",
)


def prepare(device: str, rank: int | None, cxx: str) -> str:
    """Load all three libraries, and return the device: under MPI, with its rank's card."""
    driver, newest = load(DRIVER, None, cxx)
    cards = count_cards(driver)
    if (number := device.removeprefix("cuda")) and int(number) >= cards:
        raise UserError(
            f"There is no {device}: the driver sees {cards} GPU{'s' * (cards > 1)}, "
            "numbered from 0. Use --device cuda, and check CUDA_VISIBLE_DEVICES."
        )
    for library in (NVRTC, CUBLAS):
        load(library, newest, cxx)
    return device if number or rank is None else f"cuda{rank % cards}"


def count_cards(driver: ctypes.CDLL) -> int:
    count, name = ctypes.c_int(), ctypes.c_char_p(b"it counts none")
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        driver.cuGetErrorName(status, ctypes.byref(name))
    if not count.value:
        raise UserError(
            f"NVIDIA's driver finds no GPU ({(name.value or b'unknown error').decode()}). "
            "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu."
        )
    return count.value


def load(library: Library, newest: Version | None, cxx: str) -> tuple[ctypes.CDLL, Version]:
    """The first copy that works and that the driver can serve: it rejects a newer NVRTC's code."""
    problem = "was not found"
    for file in candidates(library):
        if (version := probe(library, file)) is None:
            continue
        if newest and version > newest:
            problem = "is for CUDA {}.{}, and the driver for {}.{}".format(*version, *newest)
            continue
        for companion in companions(library, file):
            with suppress(OSError):
                ctypes.CDLL(companion)
        loaded = ctypes.CDLL(file)
        if file != library.name:
            load_alias(library.name, file, cxx)
        return loaded, version
    raise UserError(f"{library.title} ({library.name}) {problem}. {library.remedy}")


def candidates(library: Library) -> Iterator[str]:
    """The plain name, for the loader to find; then files in the toolkit and in NVIDIA's wheels."""
    yield library.name
    names = [f"{library.name}.{major}" for major in library.majors]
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
    yield from filter(None, map(in_loader_cache, names))


def in_loader_cache(name: str) -> str | None:
    with suppress(OSError):
        listing = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, text=True).stdout
        for line in listing.splitlines():
            if line.split()[:1] == [name]:
                return line.rpartition(" => ")[2]
    return None


def companions(library: Library, file: str) -> list[str]:
    if file == library.name or not library.companions:
        return []
    return sorted(map(str, Path(file).parent.glob(library.companions)))


def probe(library: Library, file: str) -> Version | None:
    """Ask in another process: a copy that was loaded and rejected would shadow the right one."""
    script = (
        "import sys\nfrom ctypes import *\n"
        "lib, major, minor = CDLL(sys.argv[1]), c_int(), c_int()\n"
        f"{library.query}\nprint(major.value, minor.value)"
    )
    child = subprocess.run([sys.executable, "-I", "-S", "-c", script, file], capture_output=True)
    if child.returncode:
        return None
    major, minor = map(int, child.stdout.split()[-2:])
    return major, minor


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
