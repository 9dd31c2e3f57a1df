"""Finds the C++ compiler and the BLAS library for Theano, and chooses its compile cache folder."""

import _ctypes
import ctypes
import locale
import logging
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from rnnlab.system import compatibility
from rnnlab.system.folders import is_writable, scratch_folder

log = logging.getLogger(__name__)

CPU_INFO = "/proc/cpuinfo"
BLAS_ROUTINES = [
    kind + name + "_" for kind in "sd" for name in ("gemm", "gemv", "ger", "dot", "axpy")
]
PROBE = """#include <pyconfig.h>
#include <cstddef>
extern "C" char *needs_the_runtime() { try { return new char; } catch (...) { return 0; } }
"""
COMPILERS = ("clang++",) if sys.platform == "darwin" else ("g++", "clang++")
COMPILER_ADVICE = {
    "win32": "Install MinGW's g++, as with: winget install BrechtSanders.WinLibs.POSIX.UCRT",
    "darwin": "Install Apple's, with: xcode-select --install",
}.get(sys.platform, "Install g++ and Python's headers, as with: apt install g++ python3-dev")


def cpu_hash() -> str:
    """Return a short hash of this CPU's features.

    Code is compiled for the local CPU, and cluster nodes with different CPUs may share one home
    folder. The hash keeps their compiled code apart.
    """
    try:
        with Path(CPU_INFO).open(encoding="ascii") as lines:
            features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    except OSError:
        features = os.getenv("PROCESSOR_IDENTIFIER", "")
    return f"{zlib.crc32(features.encode()):08x}"


def compile_folder_name() -> str:
    """Return the name of Theano's cache folder for this platform, Python, NumPy and CPU.

    The name is kept short because Windows limits a path to 260 characters.
    """
    versions = f"{platform.python_version()}-numpy{np.__version__}"
    return f"compiledir_{sysconfig.get_platform()}-{versions}-{cpu_hash()}"


def writable_compile_folder() -> dict[str, str]:
    """Return a Theano flag that moves its cache to a temporary folder, if home is read-only."""
    usual = Path(os.path.expanduser("~/.theano"))  # noqa: PTH111 (Path's needs a home folder)
    if sys.platform == "win32" and "LOCALAPPDATA" in os.environ:
        usual = Path(os.environ["LOCALAPPDATA"], "Theano")
    is_usable = usual.is_absolute() and is_writable(usual)
    return {} if is_usable else {"base_compiledir": str(scratch_folder() / "theano")}


def targets() -> list[list[str]]:
    """Return alternative sets of compiler flags that select the instruction set, fastest first."""
    if sysconfig.get_platform().endswith(("aarch64", "arm64")) or platform.machine() == "arm64":
        return [["-march=armv8-a"]]
    if sys.platform == "win32":
        # On Windows, GCC saves AVX registers to a misaligned stack and crashes (GCC bug 54412).
        # The assembler option below works around that, but needs binutils 2.38 or later.
        return [["-march=native", "-Wa,-muse-unaligned-vector-move"], ["-march=nehalem"]]
    return [["-march=native"], []]


def program(cxx: str) -> str:
    """Return the full path of the compiler named `cxx`, or the name itself if it is not found."""
    return shutil.which(cxx.strip('"')) or cxx  # `which` also finds g++.bat on Windows.


def build_library(cxx: str, source: str, options: Sequence[str], library: Path) -> bool:
    """Compile C++ source into a shared library, and return whether that succeeded.

    The source is written to a .cpp file next to the library.
    """
    (file := library.with_suffix(".cpp")).write_text(source, encoding="utf-8")
    command = [program(cxx), "-shared", "-fPIC", str(file), "-o", str(library), *options]
    try:
        return not subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode
    except OSError:
        return False


def find_compiler(flags: dict[str, str], warn_if_no_compiler: bool = True) -> bool:
    """Return whether a working C++ compiler exists. If so, add it and its options to `flags`.

    The compiler is tested on a three-line program, so that a broken installation gives one line of
    advice instead of a page of C++ errors.
    """
    cxx = flags.setdefault("cxx", next(filter(shutil.which, COMPILERS), COMPILERS[0]))
    user_options = flags.get("gcc.cxxflags", "")
    include = f"-I{sysconfig.get_path('include')}"
    cause = f"The C++ compiler ({cxx}) is missing or broken" if cxx else "No C++ compiler is set"
    with tempfile.TemporaryDirectory() as folder:
        probe = Path(folder, "probe.so")
        for target in targets():
            if cxx and build_library(cxx, PROBE, [include, *target], probe):
                if sys.platform == "win32" and not find_dlls(cxx, probe):
                    cause = f"The DLLs of {cxx}, such as libstdc++-6.dll, are not on the PATH"
                    break
                options = ["-g0", "-Wno-narrowing", *compatibility.macros()]
                # This keeps different CPUs' code apart even if the user chose a shared cache.
                options.append(f"-DPROCESSOR_{cpu_hash()}")
                options += target[1:] if "-march=" in user_options else target
                if sys.platform == "win32":
                    # An old MinGW can link to Python's DLL but not to its .lib file. Warnings are
                    # turned off because they come in the system's encoding and Theano reads UTF-8.
                    options += [f'-L"{sys.base_prefix}"', "-w"]
                flags["gcc.cxxflags"] = " ".join([*options, user_options]).strip()
                return True
    if warn_if_no_compiler:
        log.warning("%s, so Theano runs in Python, many times slower. %s", cause, COMPILER_ADVICE)
    return False


def find_dlls(cxx: str, library: Path) -> bool:
    """On Windows, make the compiler's runtime DLLs loadable, and return whether that worked.

    Python does not search the PATH for DLLs, so we add candidate folders until `library` loads.
    """
    if sys.platform == "win32":
        for folder in filter(Path.is_dir, dll_folders(cxx)):
            added = os.add_dll_directory(str(folder.resolve()))
            try:
                # Unload the test library at once, or Windows could not delete its file.
                _ctypes.FreeLibrary(ctypes.CDLL(str(library))._handle)
                return True
            except OSError:
                added.close()
    return False


def dll_folders(cxx: str) -> Iterator[Path]:
    """Yield the folders that may hold the compiler's runtime DLLs.

    They are normally next to g++, but the g++ on the PATH may be only a launcher, as with Scoop.
    """
    yield Path(program(cxx)).resolve().parent
    output = subprocess.run([program(cxx), "-print-libgcc-file-name"], capture_output=True).stdout
    libgcc = output.decode(locale.getpreferredencoding(False), "replace").strip()
    for parent in Path(libgcc).parents:  # libgcc is in ROOT/lib/gcc/TARGET/VERSION.
        yield from (parent, parent / "bin")
    yield from map(Path, os.get_exec_path())


def defines(cxx: str, options: Sequence[str], macro: str) -> bool:
    """Return whether the compiler predefines this macro when it is given these options."""
    source = f"#ifndef {macro}\n#error\n#endif\n"
    with tempfile.TemporaryDirectory() as folder:
        return build_library(cxx, source, options, Path(folder, "probe.so"))


def link_blas(flags: dict[str, str]) -> None:
    """Set the flags that let Theano's C code call the BLAS library that SciPy has loaded.

    Theano's own search for a BLAS crashes on NumPy's wheels. We make SciPy's BLAS symbols global
    instead, which needs no library path and starts no second thread pool. Windows has no global
    symbols, and on macOS Theano tests the BLAS in a separate program that lacks SciPy. On those two
    systems, Theano multiplies matrices through NumPy.
    """
    if "blas.ldflags" in flags:
        return
    flags["blas.ldflags"] = ""
    if sys.platform in ("win32", "darwin"):
        return
    from scipy.linalg import cython_blas

    blas = ctypes.CDLL(cython_blas.__file__, ctypes.RTLD_GLOBAL)
    if hasattr(blas, "scipy_sgemm_"):
        renamed = (f"-D{name}=scipy_{name}" for name in BLAS_ROUTINES)
        flags["gcc.cxxflags"] = " ".join([*renamed, flags.get("gcc.cxxflags", "")]).strip()
    if hasattr(blas, "scipy_sgemm_") or hasattr(blas, "sgemm_"):
        flags["blas.ldflags"] = "-lm"  # Theano takes any non-empty value to mean that BLAS exists.
