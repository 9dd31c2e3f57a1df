"""Starts Theano 1.0.5 on today's Python and NumPy, on the device that was asked for.

`from rnnlab.backend import T, theano` starts it with the defaults. A command that has a
`--device` flag, or that needs no compiler, calls `start` first.
"""

import configparser
import importlib
import logging
import os
import re
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from types import ModuleType
from typing import Any, TypeAlias

from rnnlab.errors import UserError
from rnnlab.system import compatibility, toolchain
from rnnlab.system.launcher import mpi_hidden

Tensor: TypeAlias = Any  # a symbolic or shared variable; Theano has no type annotations
Function: TypeAlias = Any  # what `theano.function` gives
Node: TypeAlias = Any  # one use of an op in a graph
theano: Any
T: Any

log = logging.getLogger(__name__)

DEVICES = r"cpu|(cuda|gpu)\d*"
FLAGS_THAT_WE_SET = [
    *("floatX", "device", "mode", "cxx", "base_compiledir", "compiledir_format", "compile.wait"),
    *("print_active_device", "dnn.enabled", "blas.ldflags", "gcc.cxxflags"),
]
LEFT_TO_THEANO = "<as in .theanorc>"
TRIAL_KERNEL = '#include "cluda.h"\nKERNEL void trial(ga_int unused) {}'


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
    flags["compiledir_format"] = toolchain.compile_folder_name()
    flags |= {} if "base_compiledir" in chosen else toolchain.writable_compile_folder()
    flags |= chosen | {"gpuarray.single_stream": "True"}
    flags["device"] = checked_device(device or flags.get("device", "cpu"))
    if not (compiler and toolchain.find_compiler(flags, missed)):
        flags = {"mode": "FAST_COMPILE"} | flags | {"cxx": ""}
    toolchain.link_blas(flags)

    # A thread that waits at a barrier soon sleeps, in case another program needs its core.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    compatibility.restore_numpy()
    if "blas.ldflags" not in chosen:  # then its notice of NumPy's BLAS asks for nothing
        logging.getLogger("theano.tensor.blas").setLevel(logging.ERROR)

    hook = sys.excepthook
    with nullcontext() if flags["device"] == "cpu" else starting_gpu(flags, rank):
        module = import_with(flags)
    theano, T = module, module.tensor
    if sys.excepthook is theano.gof.link.thunk_hook:  # which fails on today's tracebacks
        sys.excepthook = hook
    compatibility.mend(theano)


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
    usual = "~/.theanorc" + f"{os.pathsep}~/.theanorc.txt" * (sys.platform == "win32")
    try:
        rc.read(map(os.path.expanduser, os.getenv("THEANORC", usual).split(os.pathsep)))
    except (configparser.Error, UnicodeError) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"Theano cannot read .theanorc: {cause}") from error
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


def import_with(flags: dict[str, str]) -> ModuleType:
    """Theano reads its flags from the environment, which child processes get back unchanged."""
    inherited = os.environ.pop("THEANO_FLAGS", None)
    os.environ["THEANO_FLAGS"] = ",".join(
        shlex.quote(f"{name}={value}") for name, value in flags.items() if value != LEFT_TO_THEANO
    )
    try:
        with warnings.catch_warnings(), redirect_stdout(sys.stderr), mpi_hidden():
            warnings.simplefilter("ignore")  # deprecations that only Theano could mend
            with compatibility.stand_ins():
                importlib.import_module("theano.gpuarray")  # which `scan` would import later
                return sys.modules["theano"]
    except (ValueError, TypeError) as error:
        raise UserError(f"Theano refuses THEANO_FLAGS or .theanorc: {error}") from error
    finally:
        del os.environ["THEANO_FLAGS"]
        if inherited is not None:
            os.environ["THEANO_FLAGS"] = inherited


@contextmanager
def starting_gpu(flags: dict[str, str], rank: int | None) -> Iterator[None]:
    """Goes around Theano's import, which would only log a GPU's failure and go on with the CPU."""
    from rnnlab.system import cuda

    try:
        pygpu = importlib.import_module("pygpu")
    except ImportError as error:
        raise UserError(
            f"A GPU needs pygpu, which pip cannot install ({error}). "
            "Run make train-gpu, which makes the environment of environment-gpu.yml, or use"
            " --device cpu."
        ) from None
    flags["device"] = cuda.prepare(flags["device"], rank, flags["cxx"])
    cuda.ask_each_context(pygpu)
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
    try:  # NVRTC and the driver first meet here, and NVRTC and the GPU
        pygpu.gpuarray.GpuKernel(TRIAL_KERNEL, "trial", ["int32"], gpuarray.get_context(None))
    except Exception as error:
        raise refuse(RuntimeError(f"NVRTC cannot compile for this GPU ({error})")) from error


def on_gpu() -> bool:
    start()
    return theano.config.device != "cpu"


def gpu_memory() -> int:
    return theano.gpuarray.get_context(None).total_gmem if on_gpu() else 0


def device_name() -> str:
    if not on_gpu():
        return "cpu"
    return f"{theano.config.device}, {theano.gpuarray.get_context(None).devname}"
