"""What only an emulated GPU can show: other GPUs, counts, small memories and faults."""

import ctypes
import gc
import json
import os
import re
import sys
from dataclasses import replace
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


@pytest.mark.parametrize("capability", [52, 75, 89, 120])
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
    from rnnlab.cuda import driver
    from rnnlab.cuda.blas import StridedMatrix, blas
    from rnnlab.cuda.transfers import download, upload

    rng = np.random.default_rng(0)
    x = (rng.normal(size=999) * 2.0 ** rng.integers(-30, 14, 999)).astype("float32")
    x[:4] = 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8  # ties, in one format or the other
    with driver.active():
        factor = blas(precision).rounded(StridedMatrix(upload(x), 999), 1, 999)
        bits = download(factor.array)[0, :999]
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
    from rnnlab.cuda import driver
    from rnnlab.cuda.blas import StridedMatrix, blas
    from rnnlab.cuda.transfers import download, upload

    with driver.active():
        small, one, result = (
            StridedMatrix(upload(np.full(4, x, "float32")), 4) for x in (1e-8, 1, 0)
        )
        blas("fp16").multiply(1, 1, 1, small._replace(is_gradient=True), one, result)
        assert download(result.array)[0] == pytest.approx(1e-8, rel=0.02)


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
    report = ctypes.CDLL("libcuda.so.1").emulatorCounts
    report.restype = ctypes.c_char_p
    return json.loads(report())


def made_by(work):
    before = counts()
    work()
    return {name: n - before[name] for name, n in counts().items() if n != before[name]}


def assert_is_one_launch(made):
    """The host may also wait for the two copies of the step eight before this one."""
    assert made.pop("event_waits", 0) <= 2
    assert made == {"graph_launches": 1, "to_device": 1, "to_host": 1}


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
    assert_is_one_launch(made)


@pytest.mark.parametrize(
    "cell",
    [
        "hawk.py:Hawk",
        "mlstm.py:MLSTM",
        "deltanet.py:DeltaNet",
        "residual.py:Residual",
        "smoothed.py:Smoothed",
        "mixture.py:MixtureLSTM",
    ],
)
def test_what_a_user_writes_outside_scan_is_in_that_launch_and_agrees(cell, monkeypatch):
    import lstm_theano
    import utils

    root = Path(__file__).parents[2]
    monkeypatch.syspath_prepend(root / "benchmarks")
    from blocks import from_manual

    is_example = (root / "examples" / cell.partition(":")[0]).exists()
    kind = utils.MODELS.choose(
        f"{root}/examples/{cell}" if is_example else from_manual(cell, Path())
    )
    model = kind(50, 12, layers=1, dropout=0.1, seed=0)
    model.optimizer = lstm_theano.Optimizer(lstm_theano.adam, clip=1, mean_loss=True)
    for words in (17, 18, 19, 20):
        X = [np.arange(words), np.arange(3)]
        made = made_by(partial(model.step, model.batch(X, X), 0.01, 0.9))
    assert_is_one_launch(made)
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
    from rnnlab.compiler.gpu.gpu_backend import GpuBackend
    from rnnlab.cuda import graphs

    monkeypatch.setattr(graphs, "MAX_GRAPHS", 2)
    model = utils.LSTM_Theano(9, 4, backend=GpuBackend(loop="kernel"))

    def steps(*lengths):
        for length in lengths:
            model.sgd_step([1] * length, [2] * length, 0.01)

    gc.collect()
    steps(2, 2)  # the next recording destroys the graphs that have been dropped
    made = made_by(lambda: steps(*[2, 4, 6] * 3, *[8] * 9))
    assert (made["captures"], made["live_graphs"]) == (2, 1)


def test_a_shape_whose_graph_would_take_too_much_memory_runs_without(monkeypatch):
    import utils
    from rnnlab.compiler.gpu.gpu_backend import GpuBackend
    from rnnlab.cuda import memory

    monkeypatch.setattr(memory, "arena", memory.Arena())
    monkeypatch.setattr(memory, "ARENA_SHARE", 2**-16)  # 128 KiB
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


@pytest.mark.parametrize("precision", ["float32", "tf32", "bf16", "fp16"])
def test_a_wide_layers_time_step_has_one_kernel_beside_its_product(precision):
    import utils
    from rnnlab.compiler.gpu.gpu_backend import GpuBackend

    model = utils.LSTM_Theano(50, 650, layers=2, backend=GpuBackend(precision, "calls"))
    short, long = (
        made_by(partial(model.train_batch, [[1] * words] * 2, [[1] * words] * 2, 0.001))
        for words in (2, 4)
    )
    passes = 2 * 2 * (4 - 2)  # two layers, forward and backward, for each further word
    assert long["launches"] - short["launches"] == long["cublas"] - short["cublas"] == passes


@pytest.mark.parametrize("cell", ["gru", "layer-norm", "mogrifier"])
def test_factors_that_a_kernel_has_rounded_give_nearly_the_gradients_of_float32(cell):
    import utils
    from rnnlab.compiler.gpu.gpu_backend import GpuBackend

    exact, *rounded = (
        utils.MODELS[cell](9, 10, seed=0, backend=GpuBackend(precision, "calls")).bptt(
            [1, 2, 3, 4], [2, 3, 4, 5]
        )
        for precision in ("float32", "bf16", "fp16")
    )
    for gradients in rounded:
        pairs = zip(gradients, exact, strict=True)
        errors = [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]
        assert 0 < max(errors) < 0.1


def test_the_cached_verdict_expires_with_any_source_or_library(monkeypatch, tmp_path):
    from rnnlab.backend import gpu
    from rnnlab.compiler.gpu import device_cache

    files = device_cache.source_files()
    names = {file.name for file in files}
    assert {"lstm_theano.py", "source.py", "schedule.py", "prelude.cu", "linker.py"} <= names
    edited = tmp_path / "edited.py"
    monkeypatch.setattr(device_cache, "source_files", lambda: [*files, edited])
    digests = set()
    for text, library in [("a", None), ("b", None), *(("b", n) for n in gpu().libraries.versions)]:
        edited.write_text(text)
        if library:
            monkeypatch.setitem(gpu().libraries.versions, library, "99")
        digests.add(device_cache.digest.__wrapped__())
    assert len(digests) == 5


@pytest.mark.parametrize(
    ("flags", "settings", "expected"),
    [
        ((), {"FAULT": "no-device"}, "finds no GPU (cuInit failed with CUDA_ERROR_NO_DEVICE)"),
        (("--device", "cuda2"), {}, "no cuda2: the driver sees 1 GPU,"),
        (("--device", "cuda0"), {"FAULT": "busy"}, "cuda0 did not start"),
        ((), {"CAPABILITY": 37}, "(sm_37) is too old"),
    ],
)
def test_a_gpu_that_cannot_start_is_an_error(train, flags, settings, expected):
    status, err = train(*flags, **settings)
    assert status == 1 and expected in err and "pygpu" not in err


def test_an_old_driver_and_float64_train_to_the_cpus_loss(loss):
    expected = loss(env={"THEANO_FLAGS": "device=cpu,cxx=,floatX=float64"})
    found = loss(env={"THEANO_FLAGS": "device=cuda,floatX=float64"}, DRIVER=12000)
    assert found == pytest.approx(expected, abs=1e-9) and "pygpu" not in loss.err


def test_two_mpi_ranks_train_to_the_loss_of_one(spawn, comments, on_the_cpu):
    flags = "--data", comments, *TINY, "--output", "m.dat", "--overwrite"
    child = spawn("train.py", *flags, before=[Path(sys.prefix, "bin/mpiexec"), "-n", 2])
    _, err = child.communicate(timeout=600)
    assert child.returncode == 0 and "cuda0" in err and "2 MPI ranks" in err, err
    found = json.loads(Path("m.log.jsonl").read_text().splitlines()[-1])["loss"]
    assert found == pytest.approx(on_the_cpu, abs=1e-4)


def words(count, lengths):
    ids = np.split(np.arange(sum(lengths)) % count, np.cumsum(lengths)[:-1])
    Path("words.txt").write_text("".join(" ".join(f"w{n}" for n in line) + "\n" for line in ids))
    return "--data", "words.txt", "--tokenizer", "whitespace", "--held-out", 0, "--epochs", 1


def test_thirty_thousand_words_fit_a_small_gpu(loss):
    flags = *words(30_000, np.repeat(np.arange(4, 64, 8), 120)), "--vocabulary-size", 30_000
    loss(*flags, "--hidden-dim", 4, env=UNCHECKED, MEMORY_MIB=4096, COUNTS="counts.json")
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
    status, err = train(*flags, env=UNCHECKED, MEMORY_MIB=64)
    assert status == 1, err
    (advice,) = re.findall("error: Out of GPU memory.*", err)
    assert flag in advice and ("--batch-size" in advice) == (flag == "--batch-size")
    assert train(*flags, flag, less, env=UNCHECKED, MEMORY_MIB=64)[0] == 0


def test_a_matrix_past_the_limit_of_cublas_names_the_batch():
    from rnnlab.cli.sizes import memory_advice
    from rnnlab.cuda import driver
    from rnnlab.cuda.blas import StridedMatrix, blas
    from rnnlab.cuda.transfers import upload

    with driver.active(), pytest.raises(OverflowError) as error:
        A = StridedMatrix(upload(np.zeros(1, "float32")), 2**11)
        blas("float32").multiply(2**20, 2**11, 1, A, A, A)
    assert "--batch-size" in memory_advice(error.value)


@pytest.mark.parametrize(("architecture", "shared_kib"), [(75, 64), (90, 227), (120, 99)])
def test_no_kernel_of_a_stock_model_spills_registers_or_uses_long(
    architecture, shared_kib, monkeypatch
):
    import utils
    from rnnlab.compiler.gpu import kernel
    from rnnlab.compiler.gpu.gpu_backend import GpuBackend
    from rnnlab.cuda import driver, elementwise, launch, reduction

    sources = set()

    def collect(code, name, shared_bytes=0):
        sources.add(launch.PRELUDE + code)
        return lambda *arguments, **options: None

    monkeypatch.setattr(launch, "kernel", collect)
    monkeypatch.setattr(driver, "gpu", replace(driver.gpu, max_shared_memory=1024 * shared_kib))
    caches = kernel.compile_kernel, elementwise.elementwise_kernel, reduction.reduction_kernel
    try:
        for cached in caches:
            cached.cache_clear()
        for kind in utils.MODELS.values():
            model = kind(5, 128, layers=1, backend=GpuBackend("bf16", "calls"))
            for model.backend.loop, B in [("calls", 1), ("kernel", 1), ("kernel", 65)]:
                model.train_batch([[1]] * B, [[1]] * B, 0.001)
    finally:
        for cached in caches:
            cached.cache_clear()
    assert sum("loop(" in source for source in sources) == 4 * len(utils.MODELS)

    for source in sources:
        options = [f"--gpu-architecture=sm_{architecture}", "--ptxas-options=-v"]
        _, report = launch.compile_to_cubin(source, options)
        assert set(re.findall(r"(\d+) bytes (?:spill|stack)", report)) == {"0"}, report
        assert not re.search(r"\blong\b", re.sub(r"long long|/\*.*?\*/", "", source))
