"""A test runs on plain Theano, in Python mode, unless it asks for the `kernels`.

Tests that train the stock LSTM ask for them, as a run then takes less than half the time.
Outside `compiler/` they are not optimized, which takes a third of the time to compile.
"""

import gc
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import hypothesis
import pytest

from tests import headers, remembering
from tests.runs import as_users_run

ROOT = Path(__file__).parent.parent
QUICK = (
    "mode=FAST_COMPILE,traceback.limit=0,"
    f"gcc.cxxflags=-I{headers.FOLDER.as_posix()} -O0,base_compiledir={headers.CACHE.as_posix()},"
)
if " " in str(headers.FOLDER):  # at which Theano would split the option
    QUICK = QUICK.replace(f"-I{headers.FOLDER.as_posix()} ", "")
# A worker of pytest-xdist inherits what this file has set in the first process.
USERS_FLAGS = os.getenv("THEANO_FLAGS", "").removeprefix(QUICK)

if not any(name in USERS_FLAGS for name in ("cuda", "gpu")):
    os.environ["THEANO_FLAGS"] = QUICK + USERS_FLAGS
os.environ["LSTM_THEANO_DATA_URL"] = "http://127.0.0.1:9/comments.csv"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each child would compile the package again
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests themselves run side by side
for variable in ("LEARNING_RATE", "VOCABULARY_SIZE", "EMBEDDING_DIM", "HIDDEN_DIM", "NEPOCH",
                 "PRINT_EVERY", "INPUT_DATA_FILE", "MODEL_OUTPUT_FILE"):  # fmt: skip
    os.environ.pop(variable, None)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    """Collect garbage less often. At the usual rate it takes a quarter of the tests' time."""
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture(autouse=True, scope="session")
def no_work_twice():
    with pytest.MonkeyPatch.context() as patch:
        remembering.install(patch)
        yield


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LSTM_THEANO_CACHE", str(tmp_path / ".cache"))


@pytest.fixture(autouse=True)
def default_backend(request, monkeypatch):
    """Turn the kernels off, except in the tests of other devices and systems."""
    elsewhere = any(map(request.node.get_closest_marker, ["gpu", "emulated", "port"]))
    monkeypatch.setenv("LSTM_THEANO_KERNELS", "1" if elsewhere else "0")


@pytest.fixture
def kernels(default_backend, monkeypatch):
    headers.precompile()
    monkeypatch.setenv("LSTM_THEANO_KERNELS", "1")


@pytest.fixture(autouse=True)
def quick_loss_curve(request, monkeypatch):
    """Skip drawing the loss curve, which takes longer than a small run's epoch."""
    if not request.node.get_closest_marker("draws"):
        blank = SimpleNamespace(savefig=lambda file, format: None)
        monkeypatch.setattr("rnnlab.training.checkpointer.loss_curve", lambda history: blank)


@pytest.fixture
def plain(default_backend, monkeypatch):
    """Use plain Theano for one test, in a file whose other tests use the kernels."""
    monkeypatch.setenv("LSTM_THEANO_KERNELS", "0")


@pytest.fixture(params=["scan", "kernels"])
def both_paths(request):
    request.getfixturevalue("plain" if request.param == "scan" else "kernels")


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
        """Run a command that must fail, and return its error message."""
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
        flags = {"THEANO_FLAGS": as_users_run()} if compiled else {}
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
    """The flags of a run with 15 steps in each epoch, at a constant learning rate."""
    sizes = "--data", comments, "--hidden-dim", 6, "--batch-size", 4, "--epochs", 2
    return *sizes, "--schedule", "constant", "--learning-rate", 0.005


@pytest.fixture
def after_step(monkeypatch):
    """After `after_step[n] = action`, the next run to take step n calls `action(network)` then."""
    from rnnlab.training.divergence import LossMonitor

    actions, record = {}, LossMonitor.record

    def record_and_act(monitor, loss, tokens):
        record(monitor, loss, tokens)
        if action := actions.pop(monitor.state.steps, None):
            action(monitor.network)

    monkeypatch.setattr(LossMonitor, "record", record_and_act)
    return actions
