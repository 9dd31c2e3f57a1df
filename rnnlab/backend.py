"""Starts Theano 1.0.5 on today's Python and NumPy, on the device that was asked for.

`from rnnlab.backend import T, theano` starts it with the defaults. A command that has a
`--device` flag, or that needs no compiler, calls `start` first.
"""

import configparser
import ctypes
import importlib
import logging
import os
import platform
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from rnnlab import cuda
from rnnlab.errors import UserError
from rnnlab.folders import is_writable, scratch_folder
from rnnlab.launcher import mpi_hidden

Tensor: TypeAlias = Any  # a symbolic or shared variable; Theano has no type annotations
theano: Any
T: Any

log = logging.getLogger(__name__)

DEVICES = r"cpu|(cuda|gpu)\d*|opencl\d+:\d+"
BLAS_ROUTINES = [
    kind + name + "_" for kind in "sd" for name in ("gemm", "gemv", "ger", "dot", "axpy")
]
SLOW_AND_UNUSED = ("scipy.stats", "scipy.signal")  # half the time that Theano's import takes
CPU_INFO = "/proc/cpuinfo"
FLAGS_THAT_WE_SET = [
    *("floatX", "device", "mode", "cxx", "base_compiledir", "compiledir_format", "compile.wait"),
    *("print_active_device", "dnn.enabled", "blas.ldflags", "gcc.cxxflags"),
]
COMPILER_ADVICE = (
    "Install g++ and Python's headers (Debian: apt install g++ python3-dev; "
    "macOS: xcode-select --install)."
)


def __getattr__(name: str) -> Any:
    if name not in ("theano", "T"):
        raise AttributeError(name)
    start()
    return globals()[name]


def start(
    device: str | None = None,
    *,
    compiler: bool = True,
    missed: bool = True,
    rank: int | None = None,
) -> None:
    """Import Theano, once. `device` beats the user's own flags, which beat our defaults.

    `missed` says that the lack of a compiler is worth a warning.
    `rank` is this process's place among the MPI ranks of its machine, which picks its GPU.
    """
    global theano, T
    if "theano" in globals():
        return
    chosen = users_flags()
    flags = {"floatX": "float32", "compile.wait": "1", "print_active_device": "False"}
    flags["dnn.enabled"] = "False"  # today's cuDNN passes Theano's test, but lacks what it calls
    flags["compiledir_format"] = f"compiledir_%(short_platform)s-%(python_version)s-{processor()}"
    flags |= {} if "base_compiledir" in chosen else writable_compile_folder()
    flags |= chosen | {"gpuarray.single_stream": "True"}
    flags["device"] = checked_device(device or flags.get("device", "cpu"))
    if not (compiler and compiler_works(flags, missed)):
        flags = {"mode": "FAST_COMPILE"} | flags | {"cxx": ""}
    link_blas(flags)

    # A thread that waits at a barrier soon gives way, in case another program needs its core.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    vars(np).update(bool=bool, complex=complex)
    if sys.version_info >= (3, 11):  # scan's Cython loop does not compile; use its Python loop
        sys.modules["theano.scan_module.scan_perform_ext"] = None  # type: ignore[assignment]

    hook = sys.excepthook
    with nullcontext() if flags["device"] == "cpu" else starting_gpu(flags, rank):
        module = import_with(flags)
    theano, T = module, module.tensor
    if sys.excepthook is theano.gof.link.thunk_hook:  # which fails on today's tracebacks
        sys.excepthook = hook
    keep_ops_cached(theano.gof.cc.CLinker)


def checked_device(name: str) -> str:
    if not re.fullmatch(DEVICES, name):
        raise UserError(f"There is no device {name!r}. Use cpu, cuda, or cuda with a number.")
    today = name.replace("gpu", "cuda")
    if today != name:
        log.warning("The device %s is now called %s, so that is used.", name, today)
    return today


def users_flags() -> dict[str, str]:
    """What .theanorc and THEANO_FLAGS say, by Theano's own rules."""
    flags = {}
    rc = configparser.RawConfigParser()
    rc.read(Path(p).expanduser() for p in os.getenv("THEANORC", "~/.theanorc").split(os.pathsep))
    for name in FLAGS_THAT_WE_SET:
        section, _, option = name.rpartition(".")
        if rc.has_option(section or "global", option):
            flags[name] = rc.get(section or "global", option)
    for name in {"base_compiledir", "compiledir_format"} & set(flags):
        flags[name] = LEFT_TO_THEANO  # it may hold %(USER)s and the like, which Theano fills in

    pairs = shlex.shlex(os.getenv("THEANO_FLAGS", ""), posix=True)
    pairs.whitespace, pairs.whitespace_split = ",", True
    for name, equals, value in (pair.strip().partition("=") for pair in pairs):
        if equals:
            flags[name] = value
    return flags


LEFT_TO_THEANO = "<as in .theanorc>"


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
            subprocess.run(
                [
                    cxx,
                    "-x",
                    "c++",
                    "-",
                    "-shared",
                    "-fPIC",
                    f"-I{include}",
                    "-o",
                    f"{folder}/probe",
                ],
                input=b"#include <pyconfig.h>\n#include <cstddef>\n",
                capture_output=True,
                check=True,
            )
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


def import_with(flags: dict[str, str]) -> Any:
    """Theano reads its flags from the environment, which child processes get back unchanged."""
    inherited = os.environ.pop("THEANO_FLAGS", None)
    os.environ["THEANO_FLAGS"] = ",".join(
        shlex.quote(f"{name}={value}") for name, value in flags.items() if value != LEFT_TO_THEANO
    )
    unused = {name: ModuleType(name) for name in SLOW_AND_UNUSED if name not in sys.modules}
    sys.modules.update(unused)
    try:
        with warnings.catch_warnings(), redirect_stdout(sys.stderr), mpi_hidden():
            warnings.simplefilter("ignore")  # deprecations that only Theano could mend
            return importlib.import_module("theano")
    except (ValueError, TypeError) as error:
        raise UserError(f"Theano refuses THEANO_FLAGS or .theanorc: {error}") from error
    finally:
        for name in unused:
            del sys.modules[name]
        del os.environ["THEANO_FLAGS"]
        if inherited is not None:
            os.environ["THEANO_FLAGS"] = inherited


@contextmanager
def starting_gpu(flags: dict[str, str], rank: int | None) -> Iterator[None]:
    """Goes around Theano's import, which would only log a GPU's failure and go on with the CPU."""
    try:
        pygpu = importlib.import_module("pygpu")
    except ImportError as error:
        raise UserError(
            f"A GPU needs pygpu, which pip cannot install ({error}). "
            "Run make train-gpu, which makes the environment of environment-gpu.yml, or use"
            " --device cpu."
        ) from None
    if flags["device"].startswith("cuda"):
        flags["device"] = cuda.prepare(flags["device"], rank, flags.get("cxx", "g++"))
        cuda.name_whole_architecture(pygpu)
    if flags.get("mode") == "FAST_COMPILE":
        raise UserError("A GPU runs only compiled ops. Take mode=FAST_COMPILE out of your flags.")

    def refuse(error: BaseException | None) -> UserError:
        cause = str(error).strip().partition("\n")[0]
        return UserError(
            f"{flags['device']} did not start: {cause}\nSee docs/gpu.md, or use --device cpu."
        )

    def raise_failure(record: logging.LogRecord) -> bool:
        if record.exc_info:
            raise refuse(record.exc_info[1])
        return True

    # Theano's guard against a fork would also stop a new program that we start, or that starts us.
    guard, theanos_log = "THEANO_GPU_IS_ALREADY_ACTIVE", logging.getLogger("theano.gpuarray")
    os.environ.pop(guard, None)
    theanos_log.addFilter(raise_failure)
    try:
        yield
    finally:
        theanos_log.removeFilter(raise_failure)
        os.environ.pop(guard, None)
    gpuarray = sys.modules.get("theano.gpuarray")
    if not (gpuarray and gpuarray.pygpu_activated):
        raise refuse(RuntimeError("Theano was imported before rnnlab.backend, or gave up"))
    try:  # NVRTC and the driver first meet here, and NVRTC and the card
        pygpu.gpuarray.GpuKernel(TRIAL_KERNEL, "trial", ["int32"], gpuarray.get_context(None))
    except Exception as error:
        raise refuse(RuntimeError(f"NVRTC cannot compile for this card ({error})")) from error


TRIAL_KERNEL = '#include "cluda.h"\nKERNEL void trial(ga_int unused) {}'


def keep_ops_cached(linker: Any) -> None:
    """Theano takes an op's empty `__props__` for "unversioned", and compiles it at every start."""
    original = linker.cmodule_key_

    def cmodule_key_(self: Any, fgraph: Any, *args: Any, **kwargs: Any) -> Any:
        key = original(self, fgraph, *args, **kwargs)
        if key is None or key[0]:
            return key
        versions = []
        for node in fgraph.toposort():
            versions.append(node.op.c_code_cache_version_apply(node))
            versions += [v.type.c_code_cache_version() for v in node.inputs + node.outputs]
        return (tuple(versions), key[1]) if all(versions) else key

    linker.cmodule_key_ = cmodule_key_


def on_gpu() -> bool:
    start()
    return theano.config.device != "cpu"


def card_memory() -> int:
    return theano.gpuarray.get_context(None).total_gmem if on_gpu() else 0


def device_name() -> str:
    if not on_gpu():
        return "cpu"
    return f"{theano.config.device}, {theano.gpuarray.get_context(None).devname}"
