"""Theano's start: whose flags win, a poor machine, and each way in which a GPU is refused."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from model_table import MODELS
from rnnlab import backend, cli
from rnnlab.cli.device import set_up_device
from rnnlab.errors import GpuMemoryError, UserError
from rnnlab.system import cuda
from rnnlab.system.workers import usable_cores
from tests.runs import NO_NLTK

ROOT = Path(__file__).parents[2]
REPORT = """
import json, os
config = backend.theano.config
names = ["device", "floatX", "cxx", "mode", "base_compiledir"]
found = {name: str(getattr(config, name)) for name in names}
print(json.dumps(found | {"flags": os.getenv("THEANO_FLAGS")}))
"""

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs LD_LIBRARY_PATH")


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
    assert (config["device"], config["floatX"]) == ("cpu", "float32")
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


def test_each_kind_of_processor_has_its_own_compile_cache(python):
    def folder(features):
        Path("cpuinfo").write_text(f"processor : 0\nflags : {features}\n")
        code = "from rnnlab import backend\nfrom rnnlab.system import toolchain\n"
        code += "toolchain.CPU_INFO = 'cpuinfo'\n"
        code += "backend.start(compiler=False)\nprint(backend.theano.config.compiledir)"
        return python("-c", code, THEANO_FLAGS="base_compiledir=theano").stdout

    assert folder("sse2 avx2") == folder("sse2 avx2") != folder("sse2 avx2 avx512f")


def test_more_threads_than_cores_are_cut_with_a_notice(caplog):
    assert set_up_device(MODELS, 999)[1] == usable_cores() and "999 is cut" in caplog.text
    set_up_device(MODELS)


def test_a_home_that_cannot_be_written(start, tmp_path):
    (tmp_path / "home").touch()  # a file, since root can write in any folder
    config, _ = start(HOME=tmp_path / "home", TMPDIR=tmp_path)
    assert Path(config["base_compiledir"]).parents[1] == tmp_path


# A GPU that cannot start


@pytest.fixture
def no_driver():
    if cuda.has_driver():
        pytest.skip("this machine has NVIDIA's driver")


@pytest.fixture
def empty_driver(tmp_path):
    """A folder with a library that has the driver's name, and nothing in it."""
    command = ["g++", "-x", "c++", os.devnull, "-shared", "-o", tmp_path / cuda.DRIVER]
    subprocess.run(command, check=True)
    return tmp_path


@pytest.mark.parametrize(
    "arguments, flags, rc",
    [(["--device", "cuda"], "", ""), ([], "device=gpu1", ""), ([], "", "device = cuda")],
)
def test_each_way_to_ask_for_a_gpu_needs_the_driver(
    refusal, no_driver, tmp_path, arguments, flags, rc
):
    (tmp_path / "theanorc").write_text(f"[global]\n{rc}\n")
    said = refusal(*arguments, THEANO_FLAGS=flags)
    assert f"driver ({cuda.DRIVER}) was not found" in said
    assert ("gpu1 is now called cuda1" in said) == ("gpu1" in flags)


@needs_linux
@needs_compiler
def test_a_missing_extra_is_named(refusal, empty_driver, tmp_path):
    (tmp_path / "cuda").mkdir()
    (tmp_path / "cuda/__init__.py").touch()  # it hides any real package of that name
    assert "pip install '.[cuda]'" in refusal("--device", "cuda", LD_LIBRARY_PATH=empty_driver)


@needs_linux
@needs_compiler
def test_a_cpu_run_beside_a_driver_says_how_to_use_it(python, no_driver, empty_driver, comments):
    flags = ROOT / "train.py", "--data", comments, "--max-sentences", "1", "--hidden-dim", "2"
    flags += NO_NLTK
    said = [
        python(*flags, *more, THEANO_FLAGS="cxx=", LD_LIBRARY_PATH=path).stderr.count("train-gpu")
        for path, more in [(empty_driver, []), (empty_driver, ["--device", "cpu"]), ("", [])]
    ]
    assert said == [1, 0, 0]


@pytest.mark.parametrize(
    ("installed", "capability", "driver", "expected"),
    [
        ([(12, 9), (13, 0)], 90, (13, 0), 13),
        ([(12, 9), (13, 0)], 90, (12, 0), 12),
        ([(12, 9), (13, 0)], 70, (13, 0), 12),
        ([(12, 9)], 52, (12, 0), 12),
        ([(12, 9)], 120, (13, 1), 12),
        ([(12, 6), (13, 0)], 120, (13, 0), 13),
        (
            [(12, 6)],
            120,
            (12, 8),
            'pip install --upgrade "nvidia-cuda-nvrtc-cu12==12.*" "nvidia-cu',
        ),
        ([(13, 0)], 70, (13, 0), '"nvidia-cublas-cu12==12.*"'),
        ([(13, 0)], 90, (12, 4), '"nvidia-cublas-cu12==12.*"'),
        ([(12, 9)], 110, (13, 0), '"nvidia-cublas==13.*"'),
        ([(12, 9)], 86, (11, 8), "Update it to version 525"),
        ([(12, 9)], 37, (12, 0), "is too old"),
    ],
)
def test_the_generation_of_cuda_suits_the_gpu_and_its_driver(
    monkeypatch, installed, capability, driver, expected
):
    by_major = {version[0]: version for version in installed}
    monkeypatch.setattr(
        cuda, "installed_version", lambda wheel: by_major.get(12 if "cu12" in wheel else 13, ())
    )
    if isinstance(expected, int):
        assert cuda.choose_generation("A GPU", capability, driver).major == expected
    else:
        with pytest.raises(UserError, match=re.escape(expected)):
            cuda.choose_generation("A GPU", capability, driver)


@pytest.mark.parametrize(
    "error, expected",
    [
        (GpuMemoryError(), "Out of GPU memory.*--hidden-dim"),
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


def test_expressions_are_stabilized_with_no_compiler(spawn, tmp_path):
    script = tmp_path / "overflow.py"
    script.write_text(
        "from rnnlab.backend import T, theano\n"
        "x = T.fvector()\n"
        "outputs = [T.log(1 + T.exp(x)).sum(), T.log(T.exp(x).sum())]\n"
        "print(*theano.function([x], outputs)([200]))\n"
    )
    child = spawn(script, env={"THEANO_FLAGS": "cxx="})
    assert child.communicate()[0].split() == ["200.0", "200.0"]
