"""Theano's start: whose flags win, a poor machine, and each way in which a GPU is refused."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from model_table import MODELS
from rnnlab import backend, cli
from rnnlab.cli.device import ready_device
from rnnlab.system import cuda
from rnnlab.system.workers import usable_cores
from tests.runs import NO_NLTK

ROOT = Path(__file__).parents[2]
REPORT = """
import json, os
config = backend.theano.config
names = ["device", "floatX", "cxx", "mode", "base_compiledir"]
found = {name: str(getattr(config, name)) for name in names}
print(json.dumps(found | {"dnn": config.dnn.enabled, "flags": os.getenv("THEANO_FLAGS")}))
"""

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="CUDA is started only on Linux")


@pytest.fixture
def python(tmp_path):
    """Runs Python in a process of its own, since Theano starts only once."""

    def run(*arguments, **variables):
        dropped = ("THEANO_FLAGS", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH")
        inherited = {name: value for name, value in os.environ.items() if name not in dropped}
        ours = {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}", "THEANORC": tmp_path / "theanorc"}
        return subprocess.run(
            [sys.executable, *arguments], env=inherited | ours | variables, cwd=tmp_path,
            capture_output=True, text=True,
        )  # fmt: skip

    return run


@pytest.fixture
def start(python):
    """Theano's settings after `backend.start(arguments)`, and what was said on stderr."""

    def run(arguments="compiler=False", **variables):
        code = f"from rnnlab import backend\nbackend.start({arguments})\n{REPORT}"
        child = python("-c", code, **variables)
        assert child.returncode == 0, child.stderr
        return json.loads(child.stdout), child.stderr

    return run


@pytest.fixture
def refusal(python, tmp_path):
    """What train.py says as it refuses."""

    def run(*arguments, **variables):
        (tmp_path / "text.txt").write_text("A few words.\n")
        child = python(ROOT / "train.py", "--data", "text.txt", *arguments, **variables)
        assert child.returncode and not child.stdout and "Traceback" not in child.stderr
        assert 1 <= len(child.stderr[child.stderr.index("error: ") :].splitlines()) <= 2
        assert not list(tmp_path.rglob("*.dat"))
        return child.stderr

    return run


# Flags


def test_defaults(start):
    config, said = start()
    assert (config["device"], config["floatX"], config["dnn"]) == ("cpu", "float32", "False")
    assert config["flags"] is None and not said


def test_theanorc_beats_our_defaults(start, tmp_path):
    (tmp_path / "theanorc").write_text("[global]\nfloatX = float64\n")
    assert start()[0]["floatX"] == "float64"


def test_the_argument_beats_theano_flags_which_beat_theanorc(start, tmp_path):
    (tmp_path / "theanorc").write_text("[global]\nfloatX = float16\ndevice = cuda\n")
    flags = "floatX=float64, device=cuda1"
    config, _ = start("'cpu', compiler=False", THEANO_FLAGS=flags)
    assert (config["device"], config["floatX"], config["flags"]) == ("cpu", "float64", flags)


def test_a_theanorc_that_cannot_be_read_is_named(refusal, tmp_path):
    (tmp_path / "theanorc").write_text("floatX = float64\n")
    assert "cannot read .theanorc" in refusal()


@pytest.mark.parametrize("flags", ["floatX=float8", "device=tpu", "device=cudax"])
def test_a_bad_flag_is_named(refusal, flags):
    assert flags.partition("=")[2] in refusal(THEANO_FLAGS=flags)


# A poor machine


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_a_missing_or_broken_compiler_leaves_python_mode(start, compiler):
    config, said = start("", THEANO_FLAGS=f"cxx={compiler}")
    assert (config["cxx"], config["mode"]) == ("", "FAST_COMPILE")
    assert f"({compiler}) is missing or broken" in said and "slower" in said


def test_a_gpu_needs_the_compiler(refusal):
    assert "a GPU needs one" in refusal("--device", "cuda", THEANO_FLAGS="cxx=false")


def test_each_kind_of_processor_has_its_own_compile_cache(python):
    def folder(features):
        Path("cpuinfo").write_text(f"processor : 0\nflags : {features}\n")
        code = "from rnnlab import backend\nfrom rnnlab.system import toolchain\n"
        code += "toolchain.CPU_INFO = 'cpuinfo'\n"
        code += "backend.start(compiler=False)\nprint(backend.theano.config.compiledir)"
        return python("-c", code, THEANO_FLAGS="base_compiledir=theano").stdout

    assert folder("sse2 avx2") == folder("sse2 avx2") != folder("sse2 avx2 avx512f")


def test_more_threads_than_cores_are_cut_with_a_notice(caplog):
    assert ready_device(MODELS, 999)[1] == usable_cores() and "999 is cut" in caplog.text
    ready_device(MODELS)


def test_a_home_that_cannot_be_written(start, tmp_path):
    (tmp_path / "home").touch()  # a file, since root can write in any folder
    config, _ = start(HOME=tmp_path / "home", TMPDIR=tmp_path)
    assert Path(config["base_compiledir"]).parents[1] == tmp_path


# A GPU that cannot start

DRIVER = """
int cuDriverGetVersion(int *version) { *version = 12040; return STUB; }
int cuInit(unsigned) { return GPUS ? 0 : 100; }
int cuDeviceGetCount(int *count) { *count = GPUS; return 0; }
int cuGetErrorName(int, const char **name) { *name = "CUDA_ERROR_NO_DEVICE"; return 0; }
int cuDeviceGetName(char *name) { __builtin_strcpy(name, "Mock 9000"); return 0; }
int cuDeviceGetAttribute(int *part, int n) { *part = n == 75 ? SM / 10 : SM % 10; return 0; }
"""
NVRTC = """
int nvrtcVersion(int *major, int *minor) { *major = 12, *minor = MINOR; return 0; }
int nvrtcGetSupportedArchs(int *archs) { archs[0] = 75, archs[1] = MINOR ? 90 : 86; return 0; }
"""
CUBLAS = "int cublasGetProperty(int, int *value) { *value = 12; return 0; }"


def mock_library(path, source, soname=None, **macros):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["g++", "-x", "c++", "-", "-shared", "-fPIC", "-o", path]
    command += [f"-Wl,-soname,{soname or path.name}", *(f"-D{k}={v}" for k, v in macros.items())]
    subprocess.run(command, input=f'extern "C" {{ {source} }}', text=True, check=True)


@pytest.fixture
def machine(tmp_path):
    """A library folder, on a machine that has a mock of pygpu and nothing of NVIDIA's."""
    libraries = (cuda.DRIVER, cuda.NVRTC, cuda.CUBLAS)
    if any(cuda.probe(lib, file) for lib in libraries for file in cuda.candidates(lib)):
        pytest.skip("this machine has CUDA libraries, which would be found")
    (tmp_path / "pygpu.py").touch()
    return tmp_path / "lib"


def install(folder, *, gpus=1, nvrtc=4, cublas=True, capability=90):
    mock_library(folder / "libcuda.so.1", DRIVER, STUB=0, GPUS=gpus, SM=capability)
    if nvrtc is not None:
        mock_library(folder / "libnvrtc.so.12", NVRTC, MINOR=nvrtc)
    if cublas:
        mock_library(folder / "libcublas.so.12", CUBLAS)


@needs_compiler
@pytest.mark.parametrize(
    "arguments, flags, rc",
    [(["--device", "cuda"], "", ""), ([], "device=cuda0", ""), ([], "", "device = cuda")],
)
def test_each_way_to_ask_for_a_gpu_needs_pygpu(refusal, tmp_path, arguments, flags, rc):
    (tmp_path / "pygpu.py").write_text("raise ImportError('not here')")
    (tmp_path / "theanorc").write_text(f"[global]\n{rc}\n")
    said = refusal(*arguments, THEANO_FLAGS=flags)
    assert "needs pygpu" in said and "environment-gpu.yml" in said


@needs_compiler
def test_the_old_spelling_means_cuda(refusal, tmp_path):
    (tmp_path / "pygpu.py").write_text("raise ImportError('not here')")
    said = refusal(THEANO_FLAGS="device=gpu1")
    assert "gpu1 is now called cuda1" in said and "needs pygpu" in said


@needs_linux
@needs_compiler
def test_no_driver(refusal, machine):
    assert "driver (libcuda.so) was not found" in refusal("--device", "cuda")


@needs_linux
@needs_compiler
@pytest.mark.parametrize(
    "fault, device, expected",
    [
        ({"gpus": 0}, "cuda", "finds no GPU (CUDA_ERROR_NO_DEVICE)"),
        ({"gpus": 2}, "cuda2", "no cuda2: the driver sees 2 GPUs"),
        ({"nvrtc": None}, "cuda", "NVRTC (libnvrtc.so) was not found"),
        ({"nvrtc": 9}, "cuda", "12.9 is too new for the driver, which is for CUDA 12.4"),
        ({"capability": 70}, "cuda", "Mock 9000 (sm_70): 12.4 is too new for the GPU"),
        ({"capability": 120}, "cuda", "Mock 9000 (sm_120): 12.4 is too old for the GPU"),
        ({"cublas": False}, "cuda", "cuBLAS (libcublas.so) was not found"),
    ],
)
def test_the_missing_piece_is_named(refusal, machine, fault, device, expected):
    install(machine, **fault)
    assert expected in refusal("--device", device, LD_LIBRARY_PATH=machine)


@needs_linux
@needs_compiler
def test_python_mode_is_refused(refusal, machine):
    install(machine)
    said = refusal(THEANO_FLAGS="device=cuda,mode=FAST_COMPILE", LD_LIBRARY_PATH=machine)
    assert "FAST_COMPILE" in said


@needs_linux
@needs_compiler
def test_theano_may_not_fall_back_to_the_cpu(refusal, machine):
    """Our checks pass, and Theano's own start then fails on the empty pygpu."""
    install(machine)
    assert "cuda did not start" in refusal("--device", "cuda", LD_LIBRARY_PATH=machine)


@needs_linux
@needs_compiler
def test_the_right_files_get_the_plain_names(python, machine, tmp_path):
    """The driver beats the toolkit's stub, and a wheel's NVRTC beats those that do not suit."""
    install(machine, nvrtc=9, cublas=False)
    mock_library(machine / "libcuda.so", DRIVER, "libcuda.so.1", STUB=34, GPUS=0, SM=90)
    (machine / "libnvrtc.so").symlink_to("libnvrtc.so.12")
    mock_library(tmp_path / "nvidia/an_old_one/lib/libnvrtc.so.12", NVRTC, MINOR=0)
    mock_library(tmp_path / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12", NVRTC, MINOR=1)
    mock_library(tmp_path / "a toolkit/lib64/libcublas.so.12", CUBLAS)
    code = """if True:
        from ctypes import *
        from rnnlab.system import cuda
        cuda.prepare("cuda", None, "g++")
        gpus, major, minor, blas = (c_int() for _ in range(4))
        CDLL("libcuda.so").cuDeviceGetCount(byref(gpus))
        CDLL("libnvrtc.so").nvrtcVersion(byref(major), byref(minor))
        CDLL("libcublas.so").cublasGetProperty(0, byref(blas))
        print(gpus.value, minor.value, blas.value)
    """
    child = python("-c", code, LD_LIBRARY_PATH=machine, CUDA_HOME=tmp_path / "a toolkit")
    assert child.stdout.split() == ["1", "1", "12"], child.stderr


@needs_linux
@needs_compiler
def test_a_driver_that_cannot_start_is_passed_over(python, machine, tmp_path):
    """As under WSL2, where a Linux package's libcuda.so may come before the one that works."""
    install(machine)
    mock_library(tmp_path / "first/libcuda.so", DRIVER, STUB=0, GPUS=0, SM=90)
    code = "from rnnlab.system.cuda import prepare\nprint(prepare('cuda', None, 'g++'))"
    child = python("-c", code, LD_LIBRARY_PATH=f"{tmp_path / 'first'}:{machine}")
    assert child.stdout == "cuda\n", child.stderr


@needs_linux
@needs_compiler
def test_a_cpu_run_beside_a_driver_says_how_to_use_it(python, machine, comments):
    flags = ROOT / "train.py", "--data", comments, "--max-sentences", "1", "--hidden-dim", "2"
    flags += NO_NLTK
    install(machine)
    said = [
        python(*flags, *more, THEANO_FLAGS="cxx=", LD_LIBRARY_PATH=path).stderr.count("train-gpu")
        for path, more in [(machine, []), (machine, ["--device", "cpu"]), ("", [])]
    ]
    assert said == [1, 0, 0]


@needs_linux
@needs_compiler
def test_ranks_take_the_gpus_in_turn(python, machine):
    install(machine, gpus=2)
    asked = [("cuda", None), ("cuda", 1), ("cuda", 2), ("cuda1", 2)]
    code = f"from rnnlab.system.cuda import prepare\nprint(*(prepare(*a, 'g++') for a in {asked}))"
    child = python("-c", code, LD_LIBRARY_PATH=machine)
    assert child.stdout.split() == ["cuda", "cuda1", "cuda0", "cuda1"], child.stderr


@pytest.mark.parametrize(
    "error, expected",
    [
        (
            Exception("cuMemAlloc: CUDA_ERROR_OUT_OF_MEMORY: out of memory"),
            "Out of GPU memory.*--hidden-dim",
        ),
        (MemoryError(), "Out of memory.*--batch-size"),
    ],
)
def test_a_lack_of_memory_gives_advice(error, expected):
    with pytest.raises(SystemExit, match=expected), cli.command():
        raise error


def test_other_errors_keep_their_traceback():
    with pytest.raises(KeyError), cli.command():
        raise KeyError("a bug")


@pytest.mark.parametrize(
    ("number", "dtype"), [(127, "int8"), (128, "int16"), (-(2**40), "int64"), (0.1, "float64")]
)
def test_a_constant_keeps_its_value_under_any_numpy(float64, number, dtype):
    constant = backend.T.constant(number)
    assert (constant.dtype, constant.data.item()) == (dtype, number)


def test_compiled_ops_still_know_the_axis_that_means_all():
    T, v = backend.T, np.arange(6, dtype="float32").reshape(2, 3)
    x = T.fmatrix()
    compiled = backend.theano.function([x], [T.cumsum(x), T.argmax(x)], mode="FAST_RUN")
    sums, place = compiled(v)
    assert list(sums) == list(v.cumsum()) and place == 5
