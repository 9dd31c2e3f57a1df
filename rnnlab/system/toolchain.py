"""The C++ compiler that Theano calls, the folder for its results, and the BLAS that they link."""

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


def processor() -> str:
    """Code is compiled for the processor at hand, and a cluster's nodes may share one home."""
    try:
        with Path(CPU_INFO).open(encoding="ascii") as lines:
            features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    except OSError:
        features = os.getenv("PROCESSOR_IDENTIFIER", "")
    return f"{zlib.crc32(features.encode()):08x}"


def compile_folder_name() -> str:
    """It is short, since Windows limits a path to 260 characters."""
    versions = f"{platform.python_version()}-numpy{np.__version__}"
    return f"compiledir_{sysconfig.get_platform()}-{versions}-{processor()}"


def writable_compile_folder() -> dict[str, str]:
    usual = Path(os.path.expanduser("~/.theano"))  # noqa: PTH111 (pathlib's fails with no home)
    if sys.platform == "win32" and "LOCALAPPDATA" in os.environ:
        usual = Path(os.environ["LOCALAPPDATA"], "Theano")
    is_usable = usual.is_absolute() and is_writable(usual)
    return {} if is_usable else {"base_compiledir": str(scratch_folder() / "theano")}


def targets() -> list[list[str]]:
    """Ways to compile for this processor, the best first."""
    if sysconfig.get_platform().endswith(("aarch64", "arm64")) or platform.machine() == "arm64":
        return [["-march=armv8-a"]]
    if sys.platform == "win32":
        # GCC spills AVX registers to a stack that Windows does not align for them (its bug 54412).
        # The assembler can mend that from binutils 2.38 on.
        return [["-march=native", "-Wa,-muse-unaligned-vector-move"], ["-march=nehalem"]]
    return [["-march=native"], []]


def program(cxx: str) -> str:
    return shutil.which(cxx.strip('"')) or cxx  # which also finds a g++.bat


def build_library(cxx: str, source: str, options: Sequence[str], library: Path) -> bool:
    """Whether the compiler can. The source is left beside the library."""
    (file := library.with_suffix(".cpp")).write_text(source, encoding="utf-8")
    command = [program(cxx), "-shared", "-fPIC", str(file), "-o", str(library), *options]
    try:
        return not subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode
    except OSError:
        return False


def find_compiler(flags: dict[str, str], missed: bool = True) -> bool:
    """Try it on three lines, so that a fault gives advice and not a page of C++."""
    cxx = flags.setdefault("cxx", next(filter(shutil.which, COMPILERS), COMPILERS[0]))
    users = flags.get("gcc.cxxflags", "")
    include = f"-I{sysconfig.get_path('include')}"
    cause = f"The C++ compiler ({cxx}) is missing or broken" if cxx else "No C++ compiler is set"
    with tempfile.TemporaryDirectory() as folder:
        probe = Path(folder, "probe.so")
        for target in targets():
            if cxx and build_library(cxx, PROBE, [include, *target], probe):
                if sys.platform == "win32" and not find_dlls(cxx, probe):
                    cause = f"The DLLs of {cxx}, such as libstdc++-6.dll, are not on the PATH"
                    break
                ours = ["-g0", "-Wno-narrowing", *compatibility.macros()]
                ours.append(f"-DPROCESSOR_{processor()}")  # in case the user's folder is shared
                ours += target[1:] if "-march=" in users else target
                if sys.platform == "win32":
                    # An old MinGW links only Python's DLL, and not its .lib. Theano's -DMS_WIN64
                    # draws a warning in the system's code page, which Theano reads as UTF-8.
                    ours += [f'-L"{sys.base_prefix}"', "-w"]
                flags["gcc.cxxflags"] = " ".join([*ours, users]).strip()
                return True
    if missed:
        log.warning("%s, so Theano runs in Python, many times slower. %s", cause, COMPILER_ADVICE)
    return False


def find_dlls(cxx: str, library: Path) -> bool:
    """Python does not look along the PATH for DLLs. It is given a folder with which this loads."""
    if sys.platform == "win32":
        for folder in filter(Path.is_dir, dll_folders(cxx)):
            added = os.add_dll_directory(str(folder.resolve()))
            try:
                _ctypes.FreeLibrary(ctypes.CDLL(str(library))._handle)  # so that it can be deleted
                return True
            except OSError:
                added.close()
    return False


def dll_folders(cxx: str) -> Iterator[Path]:
    """They lie beside g++, but the one on the PATH may only start the real one, as Scoop's does."""
    yield Path(program(cxx)).resolve().parent
    said = subprocess.run([program(cxx), "-print-libgcc-file-name"], capture_output=True).stdout
    libgcc = said.decode(locale.getpreferredencoding(False), "replace").strip()
    for parent in Path(libgcc).parents:  # ROOT/lib/gcc/TARGET/VERSION/libgcc.a
        yield from (parent, parent / "bin")
    yield from map(Path, os.get_exec_path())


def defines(cxx: str, options: Sequence[str], macro: str) -> bool:
    source = f"#ifndef {macro}\n#error\n#endif\n"
    with tempfile.TemporaryDirectory() as folder:
        return build_library(cxx, source, options, Path(folder, "probe.so"))


def link_blas(flags: dict[str, str]) -> None:
    """Let Theano's C code call the BLAS that SciPy has loaded.

    Theano's own search crashes on NumPy's wheels. Making the symbols global needs no path
    (in which a space would break the link) and starts no further thread pool. Windows has no
    global symbols. On macOS, Theano tests the BLAS in a program of its own, which has no SciPy, and
    then makes `sdot_` abort. So on those two it multiplies through NumPy.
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
        flags["blas.ldflags"] = "-lm"  # anything but empty means "there is a BLAS"
