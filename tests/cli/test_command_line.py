"""What all the commands share: full disks, limits, pipes, and text that holds escape codes."""

import os
import resource
import select
from pathlib import Path

import pytest

import generate
import score
import train
from rnnlab import cli

MODEL = Path(__file__).parents[1] / "released/v1/lstm.dat"

needs_full = pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")


@needs_full
@pytest.mark.parametrize("words", [("generate.py", MODEL, "--seed", 0), ("train.py", "--help")])
def test_output_that_cannot_be_written_is_one_line_of_error(spawn, words):
    with Path("/dev/full").open("w") as full:
        child = spawn(*words, stdout=full)
    _, err = child.communicate(timeout=120)
    assert child.returncode == 1
    assert err.startswith("error: No space left") and err.count("\n") == 1


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (OSError(28, os.strerror(28), "run.dat"), "No space left on device, in writing run.dat"),
        (Exception(f"Compilation failed\nmod.cpp: {os.strerror(28)}\n"), "No space left on device"),
        (PermissionError(13, os.strerror(13), "cache"), "cache: Permission denied"),
    ],
)
def test_the_systems_refusal_is_explained_wherever_it_comes_from(error, cause):
    with pytest.raises(SystemExit, match=f"^error: {cause}"), cli.command():
        raise error


def test_a_fault_of_the_programs_own_keeps_its_traceback():
    with pytest.raises(KeyError), cli.command():
        raise KeyError("E")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--layers", 10_000], "the limit of 100"),
        (["--hidden-dim", 1_000_000], "needs at least 24,000.0 GB"),
        (["--hidden-dim", 15_000], "needs at least 5.4 GB of memory, and there is 2.0 GB"),
        (["--embedding-dim", 10**300], "needs at least 1,536,"),
    ],
)
def test_a_model_past_the_limits_is_refused_before_any_data_is_read(spawn, flags, cause):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    child = spawn("train.py", "--data", "missing.txt", *flags, preexec_fn=cap)
    _, err = child.communicate(timeout=120)
    assert child.returncode == 1 and cause in err and err.count("\n") == 1


def test_a_pipe_that_has_a_name_is_answered_line_by_line(spawn):
    child = spawn("score.py", MODEL, "/dev/stdin")
    for line in ("a", "the cat"):
        print(line, file=child.stdin, flush=True)
        assert select.select([child.stdout], [], [], 120)[0]
        assert child.stdout.readline().endswith(f"\t{line}\n")


def test_escape_codes_in_the_text_come_out_as_text(command):
    title, red = "\x1b]0;title\x07", "\x9b31m"
    Path("codes.txt").write_text(f"{title} {red} word\n" * 9 + "word\n", encoding="utf-8")
    flags = "--data", "codes.txt", "--tokenizer", "whitespace", "--hidden-dim", 4, "--epochs", 1
    for printed in (
        command(train, *flags, "--output", "m.dat").out,
        command(generate, "m.dat").out,
        command(generate, "m.dat", "--prompt", f"new{title}{red}").err,
        command(score, "m.dat", "codes.txt").out,
        command.refusal(score, "m.dat", f"{title}{red}.txt"),
    ):
        assert r"\x1b]0;title\x07" in printed and r"\x9b31m" in printed
        assert not set(printed) & set("\x1b\x07\x9b")
