"""Chooses between the installed wheels of CUDA 12 and 13, and loads their NVRTC and cuBLAS.

Both generations may be installed at once, as they are beside PyTorch. The choice is made from the
wheels' version numbers, because a library that has been loaded cannot be unloaded again.
"""

import ctypes
import os
import re
import sys
from contextlib import suppress
from importlib import metadata
from typing import NamedTuple

from rnnlab.errors import UserError

Version = tuple[int, ...]

DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"

# The first CUDA release that supports each GPU compute capability that CUDA 12.0 does not.
FIRST_RELEASE = {100: (12, 8), 101: (12, 8), 103: (12, 9), 110: (13, 0), 120: (12, 8), 121: (12, 9)}


class Generation(NamedTuple):
    major: int
    oldest_driver: int  # the oldest NVIDIA driver version that this CUDA runs on
    oldest_capability: int  # 75 stands for compute capability 7.5
    nvrtc_wheel: str
    cublas_wheel: str


GENERATIONS = (  # in order of preference
    Generation(13, 580, 75, "nvidia-cuda-nvrtc", "nvidia-cublas"),
    Generation(12, 525, 50, "nvidia-cuda-nvrtc-cu12", "nvidia-cublas-cu12"),
)


class Libraries(NamedTuple):
    nvrtc: ctypes.CDLL
    cublas: ctypes.CDLL
    versions: dict[str, str]  # each installed CUDA wheel's version, by its name


def has_driver() -> bool:
    """Whether NVIDIA's driver is installed. This does not initialize it."""
    try:
        ctypes.CDLL(DRIVER)
    except OSError:
        return False
    return True


def installed_version(wheel: str) -> Version:
    """The wheel's major and minor version, or an empty tuple if it is not installed."""
    try:
        return tuple(map(int, metadata.version(wheel).split(".")[:2]))
    except metadata.PackageNotFoundError:
        return ()


def choose_generation(name: str, capability: int, driver_version: Version) -> Generation:
    """Return the newest installed major version of CUDA that supports this GPU and its driver."""
    gpu = f"{name} (sm_{capability})"
    is_newer_than_the_table = capability > max(FIRST_RELEASE)
    oldest = FIRST_RELEASE.get(capability, (13, 0) if is_newer_than_the_table else (12, 0))
    for_this_gpu = [
        generation
        for generation in GENERATIONS
        if capability >= generation.oldest_capability and generation.major >= oldest[0]
    ]
    if not for_this_gpu:
        raise UserError(f"{gpu} is too old: CUDA 12 needs sm_50 (Maxwell). Use --device cpu.")
    usable = [generation for generation in for_this_gpu if generation.major <= driver_version[0]]
    if not usable:
        raise UserError(
            f"NVIDIA's driver supports only CUDA {driver_version[0]}.{driver_version[1]}. "
            f"Update it to version {for_this_gpu[-1].oldest_driver} or later, or use --device cpu."
        )
    for generation in usable:
        versions = map(installed_version, (generation.nvrtc_wheel, generation.cublas_wheel))
        if all(version >= oldest and version[0] == generation.major for version in versions):
            return generation
    wanted = usable[-1]
    wheels = (wanted.nvrtc_wheel, wanted.cublas_wheel)
    requirements = " ".join(f'"{wheel}=={wanted.major}.*"' for wheel in wheels)
    raise UserError(
        f"No installed NVRTC and cuBLAS support {gpu} with this driver. "
        f"Run: pip install --upgrade {requirements}"
    )


def load_libraries(generation: Generation) -> Libraries:
    # NVRTC and cuBLAS find their helper libraries only if those are loaded first.
    load_library(generation.nvrtc_wheel, "nvrtc-builtins")
    nvrtc = load_library(generation.nvrtc_wheel, "nvrtc")
    cublas = loaded_already(f"libcublas.so.{generation.major}")
    if not cublas:
        load_library(generation.cublas_wheel, "cublasLt")
        cublas = load_library(generation.cublas_wheel, "cublas")
    wheels = (generation.nvrtc_wheel, generation.cublas_wheel, "cuda-bindings")
    return Libraries(nvrtc, cublas, {wheel: metadata.version(wheel) for wheel in wheels})


def load_library(wheel: str, stem: str) -> ctypes.CDLL:
    """Load a CUDA library, such as libnvrtc.so.12 or nvrtc64_120_0.dll, from its wheel."""
    pattern = rf"lib{stem}\.so\.[\d.]+|{stem}64_[\d_]+\.dll"
    files = [file for file in metadata.files(wheel) or () if re.fullmatch(pattern, file.name)]
    try:
        if not files:
            raise OSError("the wheel has no such file")
        return loaded_already(files[0].name) or ctypes.CDLL(str(files[0].locate()))
    except OSError as error:
        raise UserError(
            f"Cannot load {stem}: {error}. Run: pip install --force-reinstall {wheel}"
        ) from error


def loaded_already(name: str) -> ctypes.CDLL | None:
    """Return this shared library if it is loaded already, as by PyTorch. None on Windows."""
    if sys.platform != "win32":
        with suppress(OSError):
            return ctypes.CDLL(name, os.RTLD_NOLOAD)
    return None
