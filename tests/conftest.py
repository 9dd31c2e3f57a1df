"""Graphs run in Theano's Python mode. Only the kernels, and a few whole runs, are compiled.

Outside `compiler/` the kernels are not optimized, which takes a third of the time to compile.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import hypothesis
import pytest

ROOT = Path(__file__).parent.parent
QUICK = "mode=FAST_COMPILE,gcc.cxxflags=-O0"
# A worker of pytest-xdist inherits what this file has set in the first process.
USERS_FLAGS = re.sub(f"^{QUICK},base_compiledir=[^,]*,", "", os.getenv("THEANO_FLAGS", ""))

if not any(name in USERS_FLAGS for name in ("cuda", "gpu")):
    # Theano compiles under one lock for each cache, at which the workers would wait for each other.
    cache = Path.home() / ".theano" / f"tests-{os.getenv('PYTEST_XDIST_WORKER', 'gw0')}"
    os.environ["THEANO_FLAGS"] = f"{QUICK},base_compiledir={cache.as_posix()},{USERS_FLAGS}"
os.environ["LSTM_THEANO_DATA_URL"] = "http://127.0.0.1:9/comments.csv"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests themselves run side by side
for variable in ("LEARNING_RATE", "VOCABULARY_SIZE", "EMBEDDING_DIM", "HIDDEN_DIM", "NEPOCH",
                 "PRINT_EVERY", "INPUT_DATA_FILE", "MODEL_OUTPUT_FILE"):  # fmt: skip
    os.environ.pop(variable, None)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LSTM_THEANO_CACHE", str(tmp_path / ".cache"))
    monkeypatch.setenv("LSTM_THEANO_KERNELS", "1")


@pytest.fixture(autouse=True)
def quick_loss_curve(request, monkeypatch):
    """Drawing one takes longer than a small run's epoch."""
    if not request.node.get_closest_marker("draws"):
        blank = SimpleNamespace(savefig=lambda file, format: None)
        monkeypatch.setattr("rnnlab.training.saving.loss_curve", lambda history: blank)


@pytest.fixture
def plain(monkeypatch):
    """Graphs are built without the kernels."""
    monkeypatch.setenv("LSTM_THEANO_KERNELS", "0")


@pytest.fixture(params=["scan", "kernels"])
def both_paths(request):
    if request.param == "scan":
        request.getfixturevalue("plain")


@pytest.fixture
def float64():
    from rnnlab.backend import theano

    with theano.change_flags(floatX="float64"):
        yield


class Command:
    """Runs a command in this process, which spares each test Theano's start."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, module, *arguments):
        self.capsys.readouterr()
        module.main(list(map(str, arguments)))
        return self.capsys.readouterr()

    def refusal(self, module, *arguments):
        """The message of a command that must fail."""
        with pytest.raises(SystemExit) as stop:
            self(module, *arguments)
        assert stop.value.code not in (0, None)
        message = stop.value.code
        message = message if isinstance(message, str) else self.capsys.readouterr().err
        assert len(message.strip().splitlines()) <= 2
        return message


@pytest.fixture
def command(capsys):
    return Command(capsys)


@pytest.fixture
def spawn():
    """Starts a script in a process of its own."""
    children = []

    def start(script, *arguments, before=(), compiled=False, env=(), **options):
        as_users_run = os.environ["THEANO_FLAGS"].removeprefix("mode=FAST_COMPILE,")
        flags = {"THEANO_FLAGS": as_users_run} if compiled else {}
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        line = [*before, sys.executable, ROOT / script, *arguments]
        child = subprocess.Popen(
            list(map(str, line)),
            env=os.environ | flags | dict(env),
            **pipes | {"text": True} | options,
        )
        children.append(child)
        return child

    yield start
    for child in children:
        child.kill()
        child.wait()


@pytest.fixture
def comments(tmp_path):
    """A small corpus, in which a model has something to learn."""
    animals, verbs = ["cat", "dog", "fox", "hen", "owl"], ["sees", "likes", "doesn't see"]
    lines = [f"The {a} {v} the {b}." for a in animals for v in verbs for b in animals if a != b]
    path = tmp_path / "comments.txt"
    path.write_text("\n".join([*lines, "I love you.", "I love you so much!", "I love it."]))
    return path


@pytest.fixture
def tiny(comments):
    """The flags of a run of 15 steps an epoch."""
    return "--data", comments, "--hidden-dim", 6, "--batch-size", 4, "--epochs", 2


@pytest.fixture
def after_step(monkeypatch):
    """`after_step[n] = action` has the next run that takes n steps call `action(run)` then."""
    from rnnlab.training.run import Run

    actions, record = {}, Run.record

    def record_and_act(run, loss):
        record(run, loss)
        if action := actions.pop(run.progress.steps, None):
            action(run)

    monkeypatch.setattr(Run, "record", record_and_act)
    return actions
