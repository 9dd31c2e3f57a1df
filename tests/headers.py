"""A precompiled header, since reading Python's and the processor's is half of a small compile.

GCC takes the first file of `Python.h.gch/` that suits its options, or else the real header.
"""

import subprocess
from pathlib import Path

import portalocker

from rnnlab.system.toolchain import compile_folder_name

CACHE = Path.home() / ".theano" / "tests"
FOLDER = CACHE / compile_folder_name().replace("compiledir", "headers")
SOURCE = """#include <Python.h>
#include <math.h>
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>
#ifdef __AVX512F__
#include <immintrin.h>
#endif
"""


def precompile():
    """For the kernels, with the options that are in force."""
    from rnnlab.backend import theano
    from rnnlab.compiler.cpu.kernel import CpuKernel

    cxx, flags = theano.config.cxx, theano.config.gcc.cxxflags
    if Path(cxx).name != "g++" or FOLDER.as_posix() not in flags:
        return
    header = FOLDER / "Python.h.gch" / ("unoptimized" if "-O0" in flags else "optimized")
    if header.exists():
        return
    header.parent.mkdir(parents=True, exist_ok=True)
    with portalocker.Lock(FOLDER / "lock", timeout=300):
        if header.exists():
            return
        (FOLDER / "Python.h").write_text("#include_next <Python.h>\n")
        (FOLDER / "all.h").write_text(SOURCE)
        theanos = theano.gof.cmodule
        options = [*CpuKernel.c_compile_args(None), *theanos.GCC_compiler.compile_args()]
        options += [f"-I{folder}" for folder in theanos.std_include_dirs()]
        options.remove(f"-I{FOLDER.as_posix()}")
        subprocess.run([cxx, *options, "all.h", "-o", "draft"], cwd=FOLDER, check=True)
        (FOLDER / "draft").replace(header)
