"""Imports Theano 1.0.5 so that it works with today's Python and NumPy, on the chosen device.

`from rnnlab.backend import T, theano` starts Theano with the default settings. A command that has a
`--device` flag, or that needs no C++ compiler, calls `start` first.
"""

import configparser
import importlib
import logging
import os
import re
import shlex
import sys
import warnings
from contextlib import redirect_stdout
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

from rnnlab.errors import UserError
from rnnlab.system import batch_compile, compatibility, fast_rewriting, toolchain
from rnnlab.system.launcher import mpi_hidden

if TYPE_CHECKING:
    from rnnlab.cuda.driver import Gpu

Tensor: TypeAlias = Any  # a Theano tensor, symbolic or stored; Theano has no type annotations
Function: TypeAlias = Any  # a compiled function, as `theano.function` returns
Node: TypeAlias = Any  # one application of an op to its inputs, in a Theano graph
theano: Any
T: Any

log = logging.getLogger(__name__)

DEVICES = r"cpu|(cuda|gpu)\d*"
FLAGS_THAT_WE_SET = [
    *("floatX", "device", "mode", "cxx", "base_compiledir", "compiledir_format", "compile.wait"),
    *("blas.ldflags", "gcc.cxxflags", "optimizer_including"),
]
# With no C++ compiler, skip Theano's slow graph optimizations, except those that prevent overflow.
PYTHON_MODE = {"mode": "FAST_COMPILE", "optimizer_including": "stabilize:local_log_sum_exp"}
LEFT_TO_THEANO = "<as in .theanorc>"


def __getattr__(name: str) -> Any:
    """Start Theano the first time that `theano` or `T` is imported from this module."""
    if name not in ("theano", "T"):
        raise AttributeError(name)
    start()
    return globals()[name]


def start(
    device: str | None = None,
    *,
    compiler: bool = True,
    warn_if_no_compiler: bool = True,
    rank: int | None = None,
) -> None:
    """Configure and import Theano. Calls after the first one do nothing.

    `device` overrides the user's Theano flags, which override our defaults. With `compiler=False`,
    Theano runs its ops in Python. `rank` is this process's index among the MPI processes on its
    machine, and picks its GPU.
    """
    global theano, T
    if "theano" in globals():
        return
    chosen = user_theano_flags()
    flags = {"floatX": "float32", "compile.wait": "1"}
    flags["compiledir_format"] = toolchain.compile_folder_name()
    flags |= {} if "base_compiledir" in chosen else toolchain.writable_compile_folder()
    flags |= chosen
    flags["device"] = checked_device(device or flags.get("device", "cpu"))
    if flags["device"] != "cpu":
        flags |= {"device": start_gpu(flags["device"], rank), "cxx": ""}  # a GPU needs no g++
    elif not (compiler and toolchain.find_compiler(flags, warn_if_no_compiler)):
        flags = PYTHON_MODE | flags | {"cxx": ""}
    toolchain.link_blas(flags)

    # Make waiting OpenMP threads sleep sooner, in case another program needs their cores.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    compatibility.restore_numpy()
    if "blas.ldflags" not in chosen:  # Hide a warning about BLAS that needs no action.
        logging.getLogger("theano.tensor.blas").setLevel(logging.ERROR)

    hook = sys.excepthook
    theano = import_with(flags)
    T = theano.tensor
    if sys.excepthook is theano.gof.link.thunk_hook:  # Theano's hook crashes on newer Pythons.
        sys.excepthook = hook
    compatibility.patch_theano(theano)
    batch_compile.install(theano)
    fast_rewriting.install(theano)
    if on_gpu():
        importlib.import_module("rnnlab.cuda.linker").install()


def checked_device(name: str) -> str:
    """Validate a device name and return it, with the old name "gpu" changed to "cuda"."""
    if not re.fullmatch(DEVICES, name):
        raise UserError(f"There is no device {name!r}. Use cpu, cuda, or cuda with a number.")
    current_name = name.replace("gpu", "cuda")
    if current_name != name:
        log.warning("The device %s is now called %s, so that is used.", name, current_name)
    return current_name


def user_theano_flags() -> dict[str, str]:
    """Return the Theano settings from the user's .theanorc and THEANO_FLAGS, which overrides it."""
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
        flags[name] = LEFT_TO_THEANO  # Theano itself must expand %(USER)s and such in these paths.

    pairs = shlex.shlex(os.getenv("THEANO_FLAGS", ""), posix=True)
    pairs.whitespace, pairs.whitespace_split = ",", True
    for name, equals, value in (pair.strip().partition("=") for pair in pairs):
        if equals:
            flags[name] = value
    return flags


def import_with(flags: dict[str, str]) -> ModuleType:
    """Import Theano with these settings and return the module.

    Theano reads its settings from THEANO_FLAGS. That variable is restored afterwards, so that child
    processes see the user's own value.
    """
    inherited = os.environ.pop("THEANO_FLAGS", None)
    os.environ["THEANO_FLAGS"] = ",".join(
        shlex.quote(f"{name}={value}") for name, value in flags.items() if value != LEFT_TO_THEANO
    )
    try:
        with warnings.catch_warnings(), redirect_stdout(sys.stderr), mpi_hidden():
            warnings.simplefilter("ignore")  # Theano's own code uses deprecated features.
            with compatibility.stub_modules():
                hide_theanos_gpu_backend()
                importlib.import_module("theano.ifelse")
                return sys.modules["theano"]
    except (ValueError, TypeError) as error:
        raise UserError(f"Theano refuses THEANO_FLAGS or .theanorc: {error}") from error
    finally:
        del os.environ["THEANO_FLAGS"]
        if inherited is not None:
            os.environ["THEANO_FLAGS"] = inherited


def hide_theanos_gpu_backend() -> None:
    """Replace `theano.gpuarray` with an inactive stub, because the real one needs pygpu.

    Theano imports that package when its device is a GPU, and `scan` imports it on any device.
    """
    stub, unused_class = ModuleType("theano.gpuarray"), type("Unused", (), {})
    vars(stub).update(__path__=[], pygpu_activated=False, host_from_gpu=None)
    vars(stub).update(GpuArrayType=unused_class, GpuFromHost=unused_class)
    for submodule in ("", ".basic_ops", ".type"):
        sys.modules[stub.__name__ + submodule] = stub


def start_gpu(device: str, rank: int | None) -> str:
    """Start the GPU, and return its name for Theano's `device` flag."""
    from rnnlab.system.cuda import DRIVER, has_driver

    if not has_driver():
        raise UserError(
            f"NVIDIA's driver ({DRIVER}) was not found. Install version 525 or later "
            "(in Docker, add --gpus all), or use --device cpu."
        )
    if not (find_spec("cuda") and find_spec("cuda.bindings")):
        raise UserError(
            "A GPU needs NVIDIA's wheels. Run: pip install '.[cuda]' in the project's folder."
        )
    if "theano" in sys.modules:
        raise UserError("Theano was imported too early to use a GPU. Import lstm_theano first.")
    from rnnlab.cuda import driver

    number = device.removeprefix("cuda")
    driver.start(int(number) if number else None, rank)
    return device if rank is None else f"cuda{driver.gpu.index}"


def on_gpu() -> bool:
    start()
    return theano.config.device != "cpu"


def gpu() -> "Gpu":
    """Return the GPU that is in use. Call this only if `on_gpu()` is true."""
    from rnnlab.cuda import driver

    return driver.gpu


def device_name() -> str:
    return f"{theano.config.device}, {gpu().name}" if on_gpu() else "cpu"
