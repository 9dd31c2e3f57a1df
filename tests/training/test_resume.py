"""A run that is stopped and resumed ends with the same bits as one that was never stopped.

To cover a new kind of run, add a row to RUNS. To cover a new way of stopping, add it to STOPS.
"""

import re
import shutil
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from runs import assert_same

import task
import train
import utils
from rnnlab.checkpoint.format import Checkpoint, kind_of

pytestmark = pytest.mark.usefixtures("kernels")

ROOT = Path(__file__).parents[2]
OWN_UPDATE_RULES = """
from rnnlab.backend import T, theano

def momentum(gradients, state, rate, decay):
    for theta, g in gradients.items():
        velocity = theano.shared(0 * theta.get_value())
        yield velocity, decay * velocity + g
        yield theta, theta - rate * velocity

def noisy(gradients, state, rate, decay):
    for theta, g in gradients.items():
        n = theano.shared(2**30 + 1)  # like MRG_RandomStreams: an integer that float32 cannot hold
        n.default_update = n * 48271 % (2**31 - 1)
        noise = T.shared_randomstreams.RandomStreams(7).normal(g.shape)
        yield theta, theta - rate * (g + noise + (n / 2**31).astype("float32"))
"""
TEXT = "--data comments.txt --hidden-dim 6 --batch-size 8 --epochs 3"
STREAM = f"{TEXT} --stream --window 8"
TASK = "--hidden-dim 4 --batch-size 1 --epochs 8 --patience 0"
RUNS = {
    "cosine and dropout": f"{TEXT} --dropout 0.3 --layers 2",
    "no held-out text": f"{TEXT} --held-out 0",
    "rate cuts": f"{TEXT} --optimizer adam --clip 1 --rate-cut 2 --learning-rate 0.3",
    "plain Theano": f"{TEXT} --no-kernels --cell rnn --bptt-truncate 3",
    "stream": f"{STREAM} --dropout 0.2 --optimizer sgd --state-reset 0.5",
    "averaging": f"{STREAM} --preset awd --embedding-dim 4 --warmup 5 --stall 9 --epochs 4",
    "rule with Theano's state": f"{TEXT} --optimizer rules.py:momentum",
    "rule with random state": f"{TEXT} --optimizer rules.py:noisy",
    "own stack": f"{STREAM} --cell hawk.py:Hawk --layers 1 --cell-options taps=2 --dropout 0.1",
    "matrix state": f"{STREAM} --cell mlstm.py:MLSTM --tied",
    "tag": f"tag train --data tags.conll --valid tags.conll --embedding-dim 3 {TASK}",
    "classify": f"classify train --data labels.csv --valid labels.csv --embedding-dim 3 {TASK}",
    "translate": f"translate train --data pairs.tsv --valid pairs.tsv --embedding-dim 3 {TASK}",
    "compose": f"compose train --data music.json --valid music.json {TASK}",
}


def pause(run, step, after_step):
    assert "To go on" in run("--pause-at", step).err


def send_signal(run, step, after_step):
    after_step[step] = lambda _: signal.raise_signal(signal.SIGTERM)
    with pytest.raises(SystemExit):
        run()


def kill(run, step, after_step):
    """Leave only what the timer has saved, as SIGKILL would."""

    def die(_):
        raise SystemExit(137)

    after_step[step + 1] = die
    with pytest.raises(SystemExit):
        run("--save-every", 1e-9)


STOPS = {"pause": pause, "signal": send_signal, "kill": kill}
# Saving does not depend on the model, so only the first runs are stopped in every way.
CASES = [(name, "pause") for name in RUNS]
CASES += [(name, stop) for name in list(RUNS)[:2] for stop in ("signal", "kill")]


@pytest.fixture
def inputs(comments):
    Path("rules.py").write_text(OWN_UPDATE_RULES)
    for name in ("tags.conll", "labels.csv", "pairs.tsv", "music.json"):
        shutil.copy(ROOT / "tests/released" / name, name)
    for name in ("hawk.py", "mlstm.py"):
        shutil.copy(ROOT / "examples" / name, name)


def checkpoints(stem):
    return [Checkpoint.load(path, kind_of(path)) for path in sorted(Path().glob(f"{stem}*.dat"))]


@pytest.mark.parametrize(("name", "stop"), CASES)
def test_resuming_changes_no_bit(command, inputs, after_step, name, stop):
    flags = RUNS[name].split()
    script = [train] if flags[0] == "--data" else [task, flags.pop(0), flags.pop(0)]
    own_code = re.findall(r"(--\w+) (\S+\.py:\w+)", RUNS[name])
    resume = ["--resume", "cut.dat", *(word for pair in own_code for word in pair)]
    command(*script, *flags, "--output", "whole.dat")
    history = checkpoints("whole")[-1].training["progress"]["history"]

    # Stop within the first epoch, at its end, and just before the end of the run.
    flags += ["--output", "cut.dat"]
    for step in sorted({1, history[0]["steps"], history[-1]["steps"] - 1}):
        STOPS[stop](partial(command, *script, *flags), step, after_step)
        assert checkpoints("cut")[-1].training["progress"]["steps"] == step
        flags = resume
    if own_code:
        assert own_code[0][0] in command.refusal(*script, "--resume", "cut.dat")
    command(*script, *resume)

    whole, cut = checkpoints("whole"), checkpoints("cut")
    np.testing.assert_equal([each.arrays for each in cut], [each.arrays for each in whole])
    losses = [report["loss"] for report in cut[-1].training["progress"]["history"]]
    assert losses == [report["loss"] for report in history]
    assert ("live_E" in cut[-1].arrays) == (name == "averaging")


@pytest.mark.parametrize("end", [{"max_sentences": 75}, {"on_report": lambda _: True}], ids=min)
def test_a_run_that_ended_early_goes_on_from_another_folder(comments, monkeypatch, end):
    options = {"hidden_dim": 6, "batch_size": 8, "epochs": 3, "print_every": 20}
    utils.train(comments.name, **options, output="whole.dat")
    utils.train(comments.name, **options, **end, output="cut.dat")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    utils.train(resume="../cut.dat", max_sentences=10_000)
    assert_same("../whole.last.dat", "../cut.last.dat")


def test_resuming_on_other_data_or_another_cell_is_refused_by_name(command, comments):
    command(train, "--data", comments, "--output", "m.dat", "--hidden-dim", 4, "--epochs", 1)
    assert "already reached --epochs 1" in command(train, "--resume", "m.dat").err
    assert "--cell gru" in command.refusal(train, "--resume", "m.dat", "--cell", "gru")
    comments.write_text(comments.read_text().replace("owl", "elk"))
    assert "comments.txt) has changed" in command.refusal(train, "--resume", "m.dat", "--epochs", 2)


def damage(name):
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: len(content) // 2])


@pytest.mark.parametrize("name", ["cut.dat", "cut.last.dat"])
def test_either_checkpoint_serves_when_the_other_is_damaged(command, comments, name):
    Path("valid.txt").write_text("much so you owl owl much\n")  # so the best is an early one
    flags = "--data", comments, "--valid", "valid.txt", "--hidden-dim", 6, "--learning-rate", 0.04
    flags += "--schedule", "constant", "--batch-size", 32
    command(train, *flags, "--output", "whole.dat", "--epochs", 4)
    command(train, *flags, "--output", "cut.dat", "--epochs", 3)
    assert Path("cut.dat").read_bytes() != Path("cut.last.dat").read_bytes()
    damage(name)
    assert f"{name} is damaged" in command(train, "--resume", "cut.dat", "--epochs", 4).err
    assert_same("whole.last.dat", "cut.last.dat")
    assert_same("cut.dat", "cut.last.dat" if name == "cut.dat" else "whole.dat")


def test_a_kill_after_the_last_save_costs_no_line_of_the_log(command, comments):
    command(train, "--data", comments, "--output", "m.dat", "--hidden-dim", 6, "--epochs", 1)
    log = Path("m.log.jsonl").read_text()
    Path("m.log.jsonl").unlink()
    command(train, "--resume", "m.dat")
    assert Path("m.log.jsonl").read_text() == log
