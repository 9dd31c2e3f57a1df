"""The C++ compiler that Theano calls, the folder for its results, and the BLAS that they link."""

import ctypes
import logging
import os
import platform
import subprocess
import sysconfig
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

from rnnlab.errors import UserError
from rnnlab.system.folders import is_writable, scratch_folder

log = logging.getLogger(__name__)

CPU_INFO = "/proc/cpuinfo"
BLAS_ROUTINES = [
    kind + name + "_" for kind in "sd" for name in ("gemm", "gemv", "ger", "dot", "axpy")
]
COMPILER_ADVICE = (
    "Install g++ and Python's headers (Debian: apt install g++ python3-dev; "
    "macOS: xcode-select --install)."
)


def processor() -> str:
    """Code is compiled for the processor at hand, and a cluster's nodes may share one home."""
    features = ""
    with suppress(OSError), Path(CPU_INFO).open(encoding="ascii") as lines:
        features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return f"{platform.machine()}-{zlib.crc32(features.encode()):08x}"


def writable_compile_folder() -> dict[str, str]:
    usual = Path(os.path.expanduser("~/.theano"))  # noqa: PTH111 (pathlib's fails with no home)
    is_usable = usual.is_absolute() and is_writable(usual)
    return {} if is_usable else {"base_compiledir": str(scratch_folder() / "theano")}


def compiler_works(flags: dict[str, str], missed: bool = True) -> bool:
    """Try the compiler on one line, so that a fault gives advice and not a page of C++."""
    cxx = flags.get("cxx", "g++")
    include = sysconfig.get_path("include")
    try:
        with tempfile.TemporaryDirectory() as folder:
            options = ["-x", "c++", "-shared", "-fPIC", f"-I{include}", "-o", f"{folder}/probe"]
            source = b"#include <pyconfig.h>\n#include <cstddef>\n"
            subprocess.run([cxx, *options, "-"], input=source, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        cause = (
            f"The C++ compiler ({cxx}) is missing or broken" if cxx else "No C++ compiler is set"
        )
        if flags["device"] != "cpu":
            raise UserError(f"{cause}, and a GPU needs one. {COMPILER_ADVICE}") from None
        if missed:
            log.warning(
                "%s, so Theano runs in Python, many times slower. %s", cause, COMPILER_ADVICE
            )
        return False
    return True


def link_blas(flags: dict[str, str]) -> None:
    """Let Theano's C code call the BLAS that SciPy has loaded.

    Theano's own search crashes on NumPy's wheels. Making the symbols global needs no path
    (in which a space would break the link) and starts no further thread pool.
    """
    options = ["-g0"]
    if "blas.ldflags" not in flags:
        from scipy.linalg import cython_blas

        blas = ctypes.CDLL(cython_blas.__file__, ctypes.RTLD_GLOBAL)
        if hasattr(blas, "scipy_sgemm_"):
            options += [f"-D{name}=scipy_{name}" for name in BLAS_ROUTINES]
        found = hasattr(blas, "scipy_sgemm_") or hasattr(blas, "sgemm_")
        flags["blas.ldflags"] = "-lm" if found else ""  # anything but empty means "there is a BLAS"
    flags["gcc.cxxflags"] = " ".join([*options, flags.get("gcc.cxxflags", "")]).strip()
