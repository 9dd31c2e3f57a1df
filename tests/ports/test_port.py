"""The commands, as users run them, in the Python that the launcher named by PORT starts.

With no PORT it is this Python, as on a real Windows machine or Mac.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import utils
from tests.runs import assert_same, hidden_files, progress

pytestmark = pytest.mark.port

ROOT = Path(__file__).parents[2]
PORT = os.getenv("PORT")
SHIPPED = ROOT / "models/reddit-lstm.dat"

# train.py, with some code that runs after its tenth step.
AT_STEP_10 = """
import os, signal, subprocess, sys
sys.path.insert(0, {root!r})
import train
from rnnlab.training.divergence import LossMonitor
record = LossMonitor.record
def record_and_act(monitor, loss, tokens):
    record(monitor, loss, tokens)
    if monitor.state.steps == 10:
        {action}
LossMonitor.record = record_and_act
train.main(sys.argv[1:])
"""


def start(*arguments, flags="", **variables):
    python = Path(__file__).with_name(PORT) if PORT else sys.executable
    env = os.environ | {"THEANO_FLAGS": flags, "OMP_NUM_THREADS": "2"} | variables
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(list(map(str, [python, *arguments])), env=env, **pipes)


def run(*arguments, status=0, text="", **options):
    child = start(*arguments, **options)
    out, err = (part.decode() for part in child.communicate(text.encode(), timeout=1500))
    assert child.returncode == status and "Traceback" not in err, out + err
    return out, err


def with_action(action):
    Path("program.py").write_text(AT_STEP_10.format(root=str(ROOT), action=action))
    return "program.py"


def test_the_goldens_hold_on_the_kernels():
    goldens = ROOT / "tests/graph/test_golden.py"
    command = "-m", "pytest", "-p", "no:cacheprovider", goldens, "-k", "float32"
    assert "4 passed" in run(*command, flags="mode=FAST_RUN,gcc.cxxflags=")[0]


def test_training_is_interrupted_and_resumed_to_the_same_bits(tiny):
    _, err = run(ROOT / "train.py", *tiny, "--output", "whole.dat")
    assert "runs on fused kernels" in err and "Warning" not in err
    ctrl_c = with_action("signal.raise_signal(signal.SIGINT)")
    _, err = run(ctrl_c, *tiny, "--output", "cut.dat", status=128 + signal.SIGINT)
    assert "Stopped and saved" in err and progress("cut.last.dat")["steps"] == 10
    run(ROOT / "train.py", "--resume", "cut.dat")
    assert_same("whole.last.dat", "cut.last.dat")
    assert not hidden_files()

    out, _ = run(ROOT / "score.py", "cut.dat", text="The cat sees the dog.\n")
    here = utils.load("cut.dat").score("The cat sees the dog.")
    assert float(out.split()[0]) == pytest.approx(here, abs=1e-3)


def test_a_run_holds_its_lock(tiny):
    second = "assert not lock.try_to_lock(os.open(outputs.lock, os.O_RDWR), outputs); print('held')"
    action = f"from rnnlab.checkpoint import lock; outputs = run.saver.lock.outputs; {second}"
    assert "held" in run(with_action(action), *tiny, "--output", "m.dat")[0]


def test_the_shipped_model_generates_as_it_does_here():
    out, _ = run(ROOT / "generate.py", SHIPPED, "--prompt", "café 猫", "--next", 1)
    assert out.split()[0] == utils.load(SHIPPED).next_words("café 猫", 1)[0][0]
    flags = "--prompt", "i think", "-n", 2, "--seed", 0
    assert run(ROOT / "generate.py", SHIPPED, *flags)[0].count("i think") >= 2


def test_the_shipped_model_answers_each_line_of_a_pipe_as_it_comes():
    child, model = start(ROOT / "score.py", SHIPPED), utils.load(SHIPPED)
    for line in ("I think so.", "Un café, 猫 и чай."):
        child.stdin.write(f"{line}\n".encode())
        child.stdin.flush()
        score, text = child.stdout.readline().decode().rstrip().split("\t")
        assert text == line and float(score) == pytest.approx(model.score(line), abs=1e-3)
    child.communicate()
    assert child.returncode == 0


def test_a_console_that_is_not_utf8_gets_escapes():
    out, _ = run(ROOT / "score.py", SHIPPED, text="猫\n", PYTHONIOENCODING="cp437")
    assert "\\u732b" in out


def test_the_ptb_preset_trains_on_the_threads_that_it_reports(comments):
    count = "from rnnlab.compiler.cpu.kernel import openmp; print('OpenMP:', bool(openmp()))"
    flags = "--preset", "ptb", "--data", comments, "--valid", comments, "--hidden-dim", 16
    flags += "--batch-size", 2, "--window", 10, "--epochs", 3, "--output", "m.dat"
    out, err = run(with_action(count), *flags)
    is_parallel = "OpenMP: True" in out
    assert ("2 threads" if is_parallel else "1 thread)") in err
    assert is_parallel != ("has no OpenMP" in err)
    losses = [json.loads(line)["loss"] for line in Path("m.log.jsonl").read_text().splitlines()]
    assert min(losses) < np.log(len(utils.load("m.dat").vocabulary))


def test_with_no_compiler_a_run_ends_and_says_what_to_install(tiny):
    _, err = run(ROOT / "train.py", *tiny, "--epochs", 1, flags="cxx=no-such-compiler")
    assert "slower. Install" in err and "Finished" in err


@pytest.mark.skipif(PORT != "windows", reason="needs both the emulator and Wine")
def test_windows_nvrtc_compiles_the_gpus_kernels_to_the_same_bytes_as_linuxs():
    """They would differ if a kernel depended on the size of `long`."""
    script = Path(__file__).with_name("gpu_kernels.py")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "THEANO_FLAGS": "", "EMULATOR_FAULT": "idle"}
    Path("linux").mkdir()
    collect = ROOT / "tests/cuda/emulate", "python", script, "collect", "linux"
    subprocess.run(collect, env=env, check=True)
    shutil.copytree("linux", "windows")
    subprocess.run([sys.executable, script, "compile", "linux"], check=True)
    run(script, "compile", "windows")
    cubins = list(Path("linux").glob("*.cubin"))
    assert len(cubins) > 20
    for cubin in cubins:
        assert cubin.read_bytes() == Path("windows", cubin.name).read_bytes(), cubin
