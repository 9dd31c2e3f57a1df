"""On a GPU: THEANO_FLAGS=device=cuda pytest tests/test_gpu.py. With none: make test-cuda"""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy.special import log_softmax

from rnnlab import backend
from rnnlab.graph.config import ModelConfig

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT / "benchmarks"))

import gpu_checks  # noqa: E402

pytestmark = pytest.mark.gpu

RELEASED = Path(__file__).parent / "released"


@pytest.fixture(autouse=True, scope="module")
def gpu():
    if not backend.on_gpu():
        pytest.skip("no GPU context: set THEANO_FLAGS=device=cuda (see docs/gpu.md)")


def linked_step(model):
    """What the GPU's linker has made of the model's training step."""
    return gpu_checks.compiled_step(model).fn


def assert_gives_the_cpus_numbers(name):
    model, batches = gpu_checks.CASES[name].make()
    errors = gpu_checks.differences(gpu_checks.results(model, batches), cpu_results(name))
    assert all(error < gpu_checks.TOLERANCE for error in errors.values()), errors
    assert linked_step(model).program.host_ops == []
    return model


@cache
def cpu_results(name):
    return gpu_checks.cpu_results([name])[name]


def kernels_in(model):
    nodes = linked_step(model).program.nodes
    return {node.op.call.function for node in nodes if hasattr(node.op, "call")}


@pytest.mark.parametrize("name", gpu_checks.CASES)
def test_training_on_the_kernels_gives_the_cpus_numbers_with_each_strategy(name, monkeypatch):
    from rnnlab.cuda.memory import allocator

    # On the emulator, fresh memory is full of NaN, and a race or an access out of bounds fails.
    monkeypatch.setenv("EMULATOR_RACES", "1")
    monkeypatch.setattr(allocator, "reuses_memory", False)
    for strategy in ("kernel", "graph"):
        monkeypatch.setenv("LSTM_THEANO_GPU_LOOP", strategy)
        model = assert_gives_the_cpus_numbers(name)
        loop = "heads" if name in ("mlstm", "deltanet") else "layer"
        assert {f"{loop}_forward", f"{loop}_backward"} <= kernels_in(model)
        assert not model.backend.unfused
        assert linked_step(model).can_be_recorded == ("adaptive" not in name)


@pytest.mark.parametrize(("H", "B"), [(1, 1), (100, 3), (256, 65), (300, 2)])
def test_each_strategy_agrees_with_the_others_and_with_numpy_at_any_size(H, B):
    import utils

    model, rng, found = utils.LSTM_Theano(9, H, seed=0), np.random.default_rng(0), []
    X = list(rng.integers(9, size=(B, 3)))
    for model.backend.loop in ("calls", "kernel"):
        found.append(model.functions.evaluate(model.gradients, model.batch(X, X)))
        losses, _ = model.losses(model.batch(X, X))
        advance, states = model.in_numpy(), model.zero_state(B)
        for words, wanted in zip(np.transpose(X), losses, strict=True):
            logits, states = advance(words, states)
            np.testing.assert_allclose(-log_softmax(logits, 1)[range(B), words], wanted, atol=1e-5)
    for one, other in zip(*found, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-4)


def test_logits_in_several_blocks_give_what_one_block_gives(monkeypatch):
    from rnnlab.compiler.gpu import embedding_softmax

    model, batches = gpu_checks.CASES["lstm"].make()
    found = []
    for most in (embedding_softmax.MAX_LOGITS, 4 * gpu_checks.N):
        monkeypatch.setattr(embedding_softmax, "MAX_LOGITS", most)
        found.append(model.functions.evaluate(model.gradients, batches[0]))
    for one, other in zip(*found, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)


@pytest.mark.parametrize("name", ["lstm", "gru", "muon", "adaptive", "hawk", "translate"])
def test_training_without_kernels_gives_the_cpus_numbers(name, plain):
    assert not kernels_in(assert_gives_the_cpus_numbers(name))


@pytest.mark.usefixtures("both_paths")
def test_dropout_and_a_carried_state_leave_nothing_on_the_host():
    case = gpu_checks.CASES["lstm"]
    dropouts = {"dropout": 0.3, "embedding_dropout": 0.1, "weight_drop": 0.2}
    model, batches = replace(case, model=case.model | dropouts).make()
    model.hidden_state = model.parameters.buffer("carried", model.zero_state(5).shape)
    model.step(batches[0], 0.01, 0.9)
    assert linked_step(model).program.host_ops == [] and linked_step(model).can_be_recorded
    assert model.hidden_state.get_value().any()


def test_a_checkpoint_from_the_pygpu_release_resumes_to_its_losses(command):
    import train

    shutil.copy(RELEASED / "v4-gpu/lstm.dat", "m.dat")
    command(train, "--resume", "m.dat", "--data", RELEASED / "text.txt")
    losses = [json.loads(line)["loss"] for line in Path("m.log.jsonl").read_text().splitlines()]
    expected = json.loads((RELEASED / "v4-gpu/expected.json").read_text())["lstm"]
    assert losses == pytest.approx(expected["epoch_losses_on_gpu"], abs=1e-4)


@pytest.mark.parametrize("path", sorted(RELEASED.glob("v*/*.dat")), ids=lambda p: str(p)[-20:])
def test_a_stored_model_passes_its_fingerprint_on_the_gpu(path):
    from model_table import MODELS
    from rnnlab.checkpoint.format import Checkpoint, kind_of
    from rnnlab.checkpoint.language_model import restore_network
    from rnnlab.cuda.shared import DeviceStorage
    from rnntasks.task_data import TASKS

    checkpoint = Checkpoint.load(path, kind := kind_of(path))
    if kind in TASKS:
        network = TASKS[kind].restore(checkpoint, path).network
    else:
        network = restore_network(MODELS, checkpoint, path)
    assert checkpoint.fingerprint and isinstance(network.c.container.storage, DeviceStorage)


def test_a_users_update_rule_takes_the_cpus_steps(command, tiny, spawn):
    import train

    manual = (RELEASED.parents[1] / "docs/extending.md").read_text("utf-8")
    Path("lion.py").write_text(manual.rpartition("```python\n")[2].partition("```")[0], "utf-8")
    flags = *tiny, "--optimizer", "lion.py:lion", "--tokenizer", "whitespace", "--epochs", 1
    command(train, *flags, "--output", "gpu.dat")
    spawn("train.py", *flags, "--output", "cpu.dat", env={"THEANO_FLAGS": "cxx="}).communicate()
    gpu, cpu = (
        json.loads(Path(f"{name}.log.jsonl").read_text())["loss"] for name in ("gpu", "cpu")
    )
    assert gpu == pytest.approx(cpu, abs=1e-3)


def test_dropout_keeps_its_share_and_follows_the_seed():
    from rnnlab.compiler.choice import choose_backend
    from rnnlab.graph.dropout import Dropout

    x, dropout = backend.T.matrix(), Dropout(ModelConfig(dropout=0.25))
    draw = backend.theano.function(
        [x, dropout.seed], choose_backend().fuse([dropout(x), dropout(x)])
    )
    ones, seed = np.ones((300, 301), x.dtype), 2**62 + 1
    (first, second), (again, _), (other, _) = (draw(ones, n) for n in (seed, seed, seed + 1))
    assert np.unique(first) == pytest.approx([0, 4 / 3])
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert (first == again).all()
    for unrelated in (second, other, np.roll(first, 1)):
        assert abs(np.corrcoef(first.ravel(), unrelated.ravel())[0, 1]) < 0.02


def test_the_awd_preset_resumes_bit_for_bit_and_scores_dynamically(command, comments):
    import score
    import train

    flags = "--preset", "awd", "--data", comments, "--hidden-dim", 6, "--embedding-dim", 4
    flags = *flags, "--window", 8, "--batch-size", 8, "--warmup", 5, "--stall", 9, "--epochs", 4
    command(train, *flags, "--output", "whole.dat")
    command(train, *flags, "--output", "cut.dat", "--max-sentences", 150)
    command(train, "--resume", "cut.dat", "--max-sentences", 10_000)
    with np.load("whole.last.dat") as whole, np.load("cut.last.dat") as cut:
        assert "live_E" in whole and not (whole["live_E"] == whole["E"]).all()
        assert all((whole[name] == cut[name]).all() for name in whole if name != "json")
    plain, adapted = (
        sum(float(line.split()[0]) for line in out.splitlines())
        for more in ([], ["--dynamic", "--cache", 50])
        for out in [command(score, "whole.dat", comments, "--stream", *more).out]
    )
    assert adapted > plain


def test_a_checkpoint_moves_between_devices_and_precisions(tmp_path):
    text, model = tmp_path / "text.txt", tmp_path / "model.dat"
    text.write_text("".join(f"the cat sat on {'a b c d'[: n % 7 + 1]}\n" for n in range(12)))
    on_gpu = os.getenv("THEANO_FLAGS", "")
    on_cpu = "device=cpu,floatX=float64,cxx="

    def run(flags, script, *arguments):
        command = [sys.executable, ROOT / script, *arguments]
        child = subprocess.run(
            command, env=os.environ | {"THEANO_FLAGS": flags}, capture_output=True, text=True
        )
        assert child.returncode == 0, child.stderr
        assert ("Device: cpu" in child.stderr) == (flags == on_cpu and script == "train.py")
        return child.stdout

    sizes = ["--hidden-dim", "12", "--batch-size", "4", "--tokenizer", "whitespace"]
    run(on_gpu, "train.py", "--data", text, "--output", model, "--epochs", "1", *sizes)
    run(on_cpu, "train.py", "--resume", model, "--epochs", "2")
    run(on_gpu, "train.py", "--resume", model, "--epochs", "3")
    assert run(on_cpu, "generate.py", model, "-n", "1").strip()
    ours, theirs = (
        [json.loads(line)["logprob"] for line in scores.splitlines()]
        for scores in (run(flags, "score.py", model, text, "--json") for flags in (on_gpu, on_cpu))
    )
    assert len(ours) == 12 and ours == pytest.approx(theirs, abs=1e-4)
