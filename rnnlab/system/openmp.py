"""Detects whether the compiler supports OpenMP, which the CPU kernels use for multithreading."""

import ctypes
import sys
import tempfile
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rnnlab.system.toolchain import build_library, program

PROBE = """#include <omp.h>
extern "C" int use_threads(int count) {
    omp_set_dynamic(0);
    omp_set_num_threads(count < omp_get_thread_limit() ? count : omp_get_thread_limit());
    return omp_get_max_threads();
}
"""
OPTIONS = [["-fopenmp"]]
ADVICE = "Install its OpenMP library, as with: apt install libomp-dev"
if sys.platform == "darwin":  # Apple's clang supports OpenMP but does not ship its library.
    ADVICE = "Install its OpenMP library, with: brew install libomp"
    OPTIONS += [
        ["-Xpreprocessor", "-fopenmp", f"-I{at}/include", f"-L{at}/lib", "-lomp"]
        for at in ("/opt/homebrew/opt/libomp", "/usr/local/opt/libomp")
    ]


class OpenMP(NamedTuple):
    options: list[str]  # the compiler flags that turn OpenMP on
    probe: ctypes.CDLL  # a small library that sets the thread count of the kernels' OpenMP runtime


loaded: list[OpenMP] = []


@cache
def find_openmp(cxx: str, folder: str) -> OpenMP | None:
    """Return the OpenMP flags that work with this compiler, or None if it has no OpenMP.

    The test library stays in `folder`, because Windows cannot delete a library that is loaded.
    """
    compiler = Path(program(cxx)).resolve()
    for options in OPTIONS:
        key = repr([PROBE, options, compiler, compiler.stat().st_mtime])
        library = Path(folder, f"openmp-{zlib.crc32(key.encode()):08x}.so")
        with suppress(OSError):  # The build failed, or the OpenMP runtime does not load.
            if not library.exists():
                with tempfile.TemporaryDirectory(dir=folder) as scratch:
                    build_library(cxx, PROBE, options, built := Path(scratch, library.name))
                    built.replace(library)
            loaded.append(OpenMP(options, ctypes.CDLL(str(library))))
            return loaded[-1]
    return None
