"""What only an emulated GPU can show: other GPUs, counts, small memories and faults."""

import ctypes
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = [
    pytest.mark.emulated,
    pytest.mark.skipif("EMULATOR_FOLDER" not in os.environ, reason="run make test-cuda"),
]

TINY = "--hidden-dim", 12, "--batch-size", 8, "--epochs", 2, "--tokenizer", "whitespace"
UNCHECKED = {"LSTM_THEANO_GPU_CHECK": "0"}
CACHING = {"THEANO_FLAGS": os.getenv("THEANO_FLAGS", "") + ",gpuarray.preallocate=0"}


@pytest.fixture
def train(spawn, comments):
    """Runs train.py, and returns its status and stderr. Settings in capitals are the GPU's."""

    def run(*flags, env=(), **settings):
        variables = {f"EMULATOR_{name}": str(value) for name, value in settings.items()} | dict(env)
        data = () if {"--data", "--resume"} & set(flags) else ("--data", comments, *TINY)
        child = spawn("train.py", *data, *flags, env=variables)
        _, err = child.communicate(timeout=1200)
        assert "Traceback" not in err, err
        return child.returncode, err

    return run


@pytest.fixture
def loss(train):
    def run(*flags, **options):
        status, run.err = train(*flags, "--output", "m.dat", "--overwrite", **options)
        assert status == 0, run.err
        return json.loads(Path("m.log.jsonl").read_text().splitlines()[-1])["loss"]

    return run


@pytest.fixture
def on_the_cpu(loss):
    return loss(env={"THEANO_FLAGS": "device=cpu,cxx="})


@pytest.mark.parametrize("capability", [70, 75, 89, 90, 100, 120])
def test_each_gpu_checks_itself_and_trains_to_the_cpus_loss(loss, on_the_cpu, capability):
    assert loss(CAPABILITY=capability) == pytest.approx(on_the_cpu, abs=1e-4)
    assert f"sm_{capability}" in loss.err and "on fused kernels" in loss.err
    assert "Checking this GPU" in loss.err


def test_the_check_and_the_timing_are_cached_and_a_checkpoint_keeps_its_strategy(loss, train):
    def loops():
        return json.loads(np.load("m.last.dat")["json"].item())["training"]["platform"]["loops"]

    loss()
    assert set(loops().values()) <= {"kernel", "graph"} and len(loops()) == 2
    for strategy in ("kernel", "graph"):
        for file in Path(".cache").rglob("*-rows.json"):
            file.write_text(f'"{strategy}"')
        if strategy == "kernel":
            loss()
            assert "Checking" not in loss.err
        else:
            status, err = train("--resume", "m.dat", "--epochs", 3)
            assert status == 0 and "last bits" not in err
        assert set(loops().values()) == {"kernel"}


def test_kernels_that_disagree_fall_back_to_the_plain_graph(loss, on_the_cpu):
    unwritable = {"LSTM_THEANO_CACHE": "comments.txt"}
    assert loss(FAULT="graphs", env=unwritable) == pytest.approx(on_the_cpu, abs=1e-4)
    assert "kernels fail on this GPU" in loss.err and "under theano.scan" in loss.err


def test_a_gpu_whose_plain_graph_disagrees_too_is_refused(train):
    status, err = train(FAULT="cublas")
    assert status == 1 and "plain graph fails on cuda" in err and not list(Path().rglob("*.dat"))


def test_training_goes_on_where_a_capture_fails(loss, on_the_cpu):
    found = loss(FAULT="capture", env=UNCHECKED | {"LSTM_THEANO_GPU_LOOP": "graph"})
    assert found == pytest.approx(on_the_cpu, abs=1e-4) and loss.err.count("no CUDA graphs") == 1


def test_tf32_rounds_only_where_it_is_asked_for_and_the_gpu_has_it(loss, train):
    env = UNCHECKED | {"LSTM_THEANO_GPU_LOOP": "kernel"}
    exact = loss(env=env)
    assert 0 < abs(loss("--precision", "tf32", env=env) - exact) < 1e-2
    assert loss(env=env, CAPABILITY=75) == exact
    status, err = train("--precision", "tf32", env=env, CAPABILITY=75)
    assert status == 1 and "a GPU of sm_80 or later" in err


@pytest.mark.parametrize("strategy", ["kernel", "graph"])
def test_a_resumed_run_has_the_same_bits_in_either_order_of_the_threads(train, strategy):
    env, flags = UNCHECKED | {"LSTM_THEANO_GPU_LOOP": strategy}, ("--dropout", 0.2, "--clip", 3)
    train(*flags, "--output", "whole.dat", env=env)
    train(*flags, "--output", "cut.dat", "--max-sentences", 75, env=env, REVERSE=1)
    train("--resume", "cut.dat", "--max-sentences", 9999, env=env)
    whole, cut = (dict(np.load(f"{name}.last.dat")) for name in ("whole", "cut"))
    np.testing.assert_equal(whole | {"json": 0}, cut | {"json": 0})


def counts():
    report = ctypes.CDLL("libcuda.so").emulatorCounts
    report.restype = ctypes.c_char_p
    return json.loads(report())


@pytest.mark.parametrize(
    ("cell", "H", "strategy", "most"),
    [
        *(("lstm", H, strategy, 25) for H in (32, 128) for strategy in ("kernel", "graph")),
        *(("gru", 32, strategy, 40) for strategy in ("kernel", "graph")),
        ("lstm", 650, None, 25),
    ],
)
def test_a_steps_calls_are_few_do_not_grow_and_never_wait(cell, H, strategy, most):
    import utils
    from rnnlab.compiler.gpu.backend import GpuBackend

    model, made = utils.MODELS[cell](50, H, backend=GpuBackend(loop=strategy)), []
    for words in (60, 20):
        X = [np.arange(words) % 50, np.arange(3)]
        for _ in range(5):  # the buffers settle, and then the graphs are recorded
            before = counts()
            model.step(model.batch(X, X), 0.001, 0.9)
        made.append({name: count - before[name] for name, count in counts().items()})
    print(cell, H, strategy, made[0])
    assert all(made[0][name] == made[1][name] for name in made[0] if name != "peak_bytes")
    assert 10 < sum(made[0][name] for name in ("launches", "cublas", "graph_launches")) <= most
    assert made[0]["syncs"] == made[0]["to_host"] == 0


def words(count, lengths):
    ids = np.split(np.arange(sum(lengths)) % count, np.cumsum(lengths)[:-1])
    Path("words.txt").write_text("".join(" ".join(f"w{n}" for n in line) + "\n" for line in ids))
    return "--data", "words.txt", "--tokenizer", "whitespace", "--held-out", 0, "--epochs", 1


def test_thirty_thousand_words_fit_a_small_gpu(loss):
    flags = *words(30_000, np.repeat(np.arange(4, 64, 8), 120)), "--vocabulary-size", 30_000
    loss(*flags, "--hidden-dim", 4, env=UNCHECKED | CACHING, MEMORY_MIB=4096, COUNTS="counts.json")
    assert "30,000 words" in loss.err
    assert json.loads(Path("counts.json").read_text())["peak_bytes"] < 2**30


@pytest.mark.parametrize(
    ("too_much", "flag", "less"),
    [
        (("--hidden-dim", 32, "--batch-size", 1024), "--batch-size", 32),
        (("--hidden-dim", 1500), "--hidden-dim", 12),
        (("--hidden-dim", 900), "--hidden-dim", 12),
    ],
)
def test_a_full_gpu_names_a_flag_that_helps(train, too_much, flag, less):
    flags = *words(20, [40] * 1024), "--max-sentences", 1, *too_much
    status, err = train(*flags, env=UNCHECKED | CACHING, MEMORY_MIB=64)
    (advice,) = re.findall("error: Out of GPU memory.*", err)
    assert status == 1 and flag in advice and ("--batch-size" in advice) == (flag == "--batch-size")
    assert train(*flags, flag, less, env=UNCHECKED | CACHING, MEMORY_MIB=64)[0] == 0


def test_a_matrix_past_the_limit_of_cublas_names_the_batch():
    from rnnlab.cli.device import memory_advice
    from rnnlab.compiler.gpu import device
    from rnnlab.compiler.gpu.blas import Rows, blas

    A = Rows(device.zeros([1], "float32"), 2**11)
    with pytest.raises(OverflowError) as error:
        blas(False).multiply(2**20, 2**11, 1, A, A, A)
    assert "--batch-size" in memory_advice(error.value)


@pytest.mark.parametrize("architecture", [75, 90, 120])
def test_no_register_is_spilled_by_a_stock_cell(architecture, monkeypatch):
    import utils
    from rnnlab.compiler.gpu import device
    from rnnlab.compiler.gpu.backend import GpuBackend

    sources = set()

    def collect(code, name, dtype):
        sources.add(device.whole_source(code, dtype))
        return lambda *arguments, **options: None

    monkeypatch.setattr(device, "kernel", collect)
    for kind in utils.MODELS.values():
        model = kind(5, 128, layers=1, backend=GpuBackend(loop="kernel"))
        for model.backend.loop, B in [("kernel", 1), ("kernel", 65), ("calls", 1)]:
            model.train_batch([[1]] * B, [[1]] * B, 0.001)
    assert sum("loop(" in source for source in sources) == 4 * len(utils.MODELS)

    for source in sources:
        Path("k.ptx").write_bytes(ptx_of(source, architecture))
        command = ["ptxas", "-v", f"-arch=sm_{architecture}", "k.ptx"]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, report


def ptx_of(source, architecture):
    nvrtc = ctypes.CDLL(str(Path(sys.prefix, "lib/libnvrtc.so.12")))
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    options = (ctypes.c_char_p * 1)(b"-arch=compute_%d" % architecture)
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"k", 0, None, None)
    assert nvrtc.nvrtcCompileProgram(program, 1, options) == 0
    nvrtc.nvrtcGetPTXSize(program, ctypes.byref(size))
    nvrtc.nvrtcGetPTX(program, ptx := ctypes.create_string_buffer(size.value))
    return ptx.value
