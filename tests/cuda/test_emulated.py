"""What only an emulated GPU can show: other GPUs, counts, small memories and faults."""

import ctypes
import gc
import json
import os
import re
import subprocess
import sys
from functools import partial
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


@pytest.mark.parametrize(
    ("fault", "part"),
    [("graphs", "CUDA graphs"), ("loop", "the one-kernel loop")],
)
def test_only_the_part_that_disagrees_is_given_up(loss, on_the_cpu, fault, part):
    assert loss(FAULT=fault) == pytest.approx(on_the_cpu, abs=1e-4)
    assert loss.err.count("Going on without") == 1 and f"without {part}: it differs" in loss.err
    assert "on fused kernels" in loss.err
    assert loss() == pytest.approx(on_the_cpu, abs=1e-4) and "it disagreed" in loss.err


def test_tensor_cores_that_disagree_are_refused(train):
    status, err = train("--precision", "bf16", FAULT="tensor-cores")
    assert status == 1 and "needs a GPU on which it agrees" in err


def test_an_error_in_the_check_is_not_remembered(loss, on_the_cpu):
    assert loss(FAULT="launch") == pytest.approx(on_the_cpu, abs=1e-4)
    assert "without the kernels" in loss.err and "under theano.scan" in loss.err
    loss()
    assert "on fused kernels" in loss.err and "Going on" not in loss.err
    loss("--hidden-dim", 13)
    assert "Checking this GPU" in loss.err


def test_plain_cuda_describes_the_gpu_that_it_runs_on(loss):
    loss("--precision", "bf16", env=UNCHECKED, FAULT="busy", CAPABILITY=120)
    assert "multiplies in bf16" in loss.err


def test_a_gpu_whose_plain_graph_disagrees_too_is_refused(train):
    status, err = train(FAULT="cublas")
    assert status == 1 and "plain graph fails on cuda" in err and not list(Path().rglob("*.dat"))


def test_training_goes_on_where_a_capture_fails(loss, on_the_cpu):
    found = loss(FAULT="capture", env=UNCHECKED | {"LSTM_THEANO_GPU_LOOP": "graph"})
    assert found == pytest.approx(on_the_cpu, abs=1e-4) and loss.err.count("no CUDA graph") == 1


def test_a_failed_recording_costs_only_its_own_shape(loss, on_the_cpu):
    env = UNCHECKED | {"LSTM_THEANO_GPU_LOOP": "kernel"}
    found = loss("--epochs", 2, FAULT="first-capture", COUNTS="counts.json", env=env)
    assert found == pytest.approx(on_the_cpu, abs=1e-4) and "no CUDA graph" in loss.err
    assert json.loads(Path("counts.json").read_text())["graph_launches"] > 0


def test_a_gpu_that_lacks_a_format_says_which_it_has(train):
    status, err = train("--precision", "bf16", env=UNCHECKED, CAPABILITY=75)
    assert status == 1 and "this sm_75 has fp16" in err
    assert train("--precision", "fp16", CAPABILITY=75)[0] == 0


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_the_16_bit_formats_round_to_nearest_even(precision):
    from rnnlab.compiler.gpu import device
    from rnnlab.compiler.gpu.blas import Rows, blas

    rng = np.random.default_rng(0)
    x = (rng.normal(size=999) * 2.0 ** rng.integers(-30, 14, 999)).astype("float32")
    x[:4] = 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8  # ties, in one format or the other
    with device.context():
        factor = blas(precision).factor(Rows(device.upload(x), 999), 1, 999)
    bits = np.asarray(factor.array)[0, :999]
    assert factor.stride == 1000
    if precision == "fp16":
        np.testing.assert_array_equal(bits, x.astype("float16").view("uint16"))
    else:
        fractions, exponents = np.frexp(x)
        expected = np.ldexp(np.rint(fractions * 256) / 256, exponents)
        np.testing.assert_array_equal((bits.astype("uint32") << 16).view("float32"), expected)


def test_rounded_products_train_to_within_a_hundredth_of_float32():
    import utils
    from rnnlab.compiler.gpu.gpu_backend import GpuBackend

    def final_loss(precision):
        model = utils.LSTM_Theano(51, 13, seed=0, backend=GpuBackend(precision, "graph"))
        rng = np.random.default_rng(0)
        text = [(rng.integers(51) + np.cumsum(rng.integers(3, size=7))) % 51 for _ in range(1600)]
        X, Y = [s[:-1] for s in text], [s[1:] for s in text]
        for n in range(0, 1600, 8):
            model.train_batch(X[n : n + 8], Y[n : n + 8], 0.01)
        return model.calculate_loss(X, Y)

    exact, *rounded = map(final_loss, ["float32", "bf16", "fp16"])
    print(exact, rounded)
    assert exact < 2.5 and all(0 < abs(loss / exact - 1) < 0.01 for loss in rounded)


def test_fp16_keeps_small_gradients_by_scaling_them():
    from rnnlab.compiler.gpu import device
    from rnnlab.compiler.gpu.blas import Rows, blas

    small, one, result = (device.upload(np.full(4, x, "float32")) for x in (1e-8, 1, 0))
    with device.context():
        blas("fp16").multiply(
            1, 1, 1, Rows(small, 1, is_gradient=True), Rows(one, 1), Rows(result, 4)
        )
    assert np.asarray(result)[0] == pytest.approx(1e-8, rel=0.02)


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


def made_by(work):
    before = counts()
    work()
    return {name: n - before[name] for name, n in counts().items() if n != before[name]}


@pytest.mark.parametrize(
    ("cell", "H", "strategy", "precision", "regularised"),
    [
        ("lstm", 128, "kernel", "float32", False),
        ("gru", 32, "graph", "float32", False),
        ("lstm", 32, "kernel", "float32", True),
        ("gru", 30, "graph", "fp16", True),
        ("lstm", 650, None, "bf16", False),
    ],
)
def test_a_known_shape_is_one_launch_and_two_copies(cell, H, strategy, precision, regularised):
    import lstm_theano
    import utils
    from rnnlab.compiler.gpu.gpu_backend import GpuBackend

    options = {"dropout": 0.2, "embedding_dropout": 0.1, "weight_drop": 0.1} if regularised else {}
    model = utils.MODELS[cell](50, H, backend=GpuBackend(precision, strategy), **options)
    if regularised:
        model.optimizer = lstm_theano.Optimizer(lstm_theano.adam, clip=1, mean_loss=True)
    for words in (17, 18, 19, 20):  # one bucket
        X = [np.arange(words), np.arange(3)]
        made = made_by(partial(model.step, model.batch(X, X), 0.001, 0.9))
    assert made == {"graph_launches": 1, "to_device": 1, "to_host": 1}


@pytest.mark.parametrize(
    "cell",
    ["hawk.py:Hawk", "residual.py:Residual", "smoothed.py:Smoothed", "mixture.py:MixtureLSTM"],
)
def test_what_a_user_writes_outside_scan_is_in_that_launch_and_agrees(cell, monkeypatch):
    import lstm_theano
    import utils

    root = Path(__file__).parents[2]
    monkeypatch.syspath_prepend(root / "benchmarks")
    from blocks import HAWK, from_manual

    kind = utils.MODELS.choose(HAWK if "hawk" in cell else from_manual(cell, Path()))
    model = kind(50, 12, layers=1, dropout=0.1, seed=0)
    model.optimizer = lstm_theano.Optimizer(lstm_theano.adam, clip=1, mean_loss=True)
    for words in (17, 18, 19, 20):
        X = [np.arange(words), np.arange(3)]
        made = made_by(partial(model.step, model.batch(X, X), 0.01, 0.9))
    assert made == {"graph_launches": 1, "to_device": 1, "to_host": 1}
    assert model.parameters.clipping.take()[0] == 4
    advance, states, loss = model.in_numpy(), model.zero_state(1), 0
    for word in range(5):
        logits, states = advance([word], states)
        loss += np.logaddexp.reduce(logits[0]) - logits[0, word]
    assert model.ce_error(range(5), range(5)) == pytest.approx(loss, abs=1e-4)


def test_replaying_gives_the_bits_of_launching_one_by_one():
    """The rate, the seed and the batch all change, and other arrays are made in between."""
    import lstm_theano
    from rnnlab.compiler.gpu.gpu_backend import GpuBackend

    def run(strategy):
        options = {"dropout": 0.2, "embedding_dropout": 0.2, "temporal_penalty": 1, "layers": 2}
        model = lstm_theano.LSTM_Theano(20, 8, seed=0, backend=GpuBackend(loop=strategy), **options)
        model.optimizer = lstm_theano.Optimizer(lstm_theano.adam, clip=1, mean_loss=True)
        rng, losses = np.random.default_rng(0), []
        for step in range(30):
            X = [rng.integers(20, size=rng.integers(1, 7)) for _ in range(3)]
            losses.append(model.step(model.batch(X, X), 0.1 / (1 + step), 0.9, step))
            if step == 20:
                model.c.set_value(np.ones(20, model.dtype))
        return list(map(float, losses)), model.parameters.arrays()

    np.testing.assert_equal(run("graph"), run("calls"))


def test_graphs_are_few_and_those_that_are_dropped_are_destroyed(monkeypatch):
    import utils
    from rnnlab.compiler.gpu import graphs
    from rnnlab.compiler.gpu.gpu_backend import GpuBackend

    monkeypatch.setattr(graphs, "MOST_GRAPHS", 2)
    model = utils.LSTM_Theano(9, 4, backend=GpuBackend(loop="kernel"))

    def steps(*lengths):
        for length in lengths:
            model.sgd_step([1] * length, [2] * length, 0.01)

    gc.collect()
    made = made_by(lambda: steps(*[2, 4, 6] * 3, *[8] * 9))
    assert (made["captures"], made["live_graphs"]) == (3, 2)
    assert made.get("memory_queries", 0) <= 1


def test_a_shape_whose_graph_would_take_too_much_memory_runs_without(monkeypatch):
    import utils
    from rnnlab.compiler.gpu import graphs
    from rnnlab.compiler.gpu.gpu_backend import GpuBackend

    monkeypatch.setattr(graphs, "SHARE_OF_MEMORY", 2**-16)  # 128 KiB
    model = utils.LSTM_Theano(9, 4, backend=GpuBackend(loop="kernel"))
    for B, launches in ((1, 1), (500, None)):
        X = [[1, 2, 3, 4]] * B
        made = [made_by(partial(model.train_batch, X, X, 0.01)) for _ in range(3)]
        assert made[-1].get("graph_launches") == launches
    assert np.isfinite(model.calculate_loss(X, X))


def test_buckets_are_few_and_add_little():
    from rnnlab.compiler.gpu.gpu_backend import bucket

    assert len({bucket(T) for T in range(1, 129)}) == 20
    assert all(T <= bucket(T) <= max(T + 1, 1.25 * T) for T in range(1, 10_001))


def test_the_one_kernel_loop_holds_all_of_the_blogs_w_on_an_h100():
    import utils
    from rnnlab.compiler.gpu.gpu_backend import GpuBackend

    model = utils.LSTM_Theano(9, 128, backend=GpuBackend(loop="kernel"))
    model.sgd_step([1, 2], [2, 3], 0.01)
    assert counts()["most_shared"] > model.W.get_value().nbytes / 2  # and half is in registers


def test_the_environment_does_not_see_the_users_own_packages():
    code = "import site; print(site.ENABLE_USER_SITE)"
    env = {name: value for name, value in os.environ.items() if name != "PYTHONNOUSERSITE"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True) == "False\n"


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
    from rnnlab.cli.sizes import memory_advice
    from rnnlab.compiler.gpu import device
    from rnnlab.compiler.gpu.blas import Rows, blas

    A = Rows(device.zeros([1], "float32"), 2**11)
    with pytest.raises(OverflowError) as error:
        blas("float32").multiply(2**20, 2**11, 1, A, A, A)
    assert "--batch-size" in memory_advice(error.value)


@pytest.mark.parametrize(("architecture", "shared_kib"), [(75, 64), (90, 227), (120, 99)])
def test_no_register_is_spilled_by_a_stock_cell(architecture, shared_kib, monkeypatch):
    import utils
    from rnnlab.compiler.gpu import launch
    from rnnlab.compiler.gpu.gpu_backend import GpuBackend

    sources = {launch.whole_source(launch.read("formats"), "float32")}

    def collect(code, name, dtype, shared=0):
        sources.add(launch.whole_source(code, dtype))
        return lambda *arguments, **options: None

    monkeypatch.setattr(launch, "kernel", collect)
    monkeypatch.setattr(launch, "most_shared_bytes", lambda: 1024 * shared_kib)
    for kind in utils.MODELS.values():
        model = kind(5, 128, layers=1, backend=GpuBackend(loop="calls"))
        for model.backend.loop, B in [("calls", 1), ("kernel", 1), ("kernel", 65)]:
            model.train_batch([[1]] * B, [[1]] * B, 0.001)
    assert sum("loop(" in source for source in sources) == 4 * len(utils.MODELS)

    real_nvrtc = str(Path(sys.prefix, "lib/libnvrtc.so.12"))
    for source in sources:
        Path("k.ptx").write_text(launch.compile_to_ptx(source, architecture, real_nvrtc))
        command = ["ptxas", "-v", f"-arch=sm_{architecture}", "k.ptx"]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert set(re.findall(r"(\d+) bytes (?:spill|stack)", report)) == {"0"}, report
