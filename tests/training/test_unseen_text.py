"""Fine-tuning and --test: what a model is measured on, and what it is told about that."""

import re
import shutil
from pathlib import Path

import pytest

import score
import train
import utils
from rnnlab.checkpoint.format import LANGUAGE_MODEL, Checkpoint
from tests.runs import assert_same

pytestmark = pytest.mark.usefixtures("kernels")

RELEASED = Path(__file__).parents[1] / "released"
QUICK = "--hidden-dim", 6, "--epochs", 1
NOTICE = "may already have been learnt"


def diary(name, days):
    Path(name).write_text("".join(f"On day {n} we walked {n % 7} miles.\n" for n in range(days)))
    return name


def fine_tune(command, source, data, output, *flags):
    flags = "--init-from", source, "--data", data, "--epochs", 1, "--output", output, *flags
    return command(train, *flags).err


@pytest.mark.parametrize("flags", [[], ["--tokenizer", "bpe", "--vocabulary-size", 280]], ids=str)
def test_a_grown_corpus_needs_no_notice(command, flags):
    command(train, "--data", diary("old.txt", 120), *QUICK, *flags, "--output", "a.dat")
    assert NOTICE not in fine_tune(command, "a.dat", diary("new.txt", 200), "b.dat")
    assert NOTICE in fine_tune(command, "a.dat", "new.txt", "c.dat", "--held-out", 0.3)


def test_a_model_that_learnt_all_its_text_gets_the_notice_in_every_generation(command):
    command(train, "--data", diary("old.txt", 120), *QUICK, "--held-out", 0, "--output", "a.dat")
    assert NOTICE in fine_tune(command, "a.dat", "old.txt", "b.dat")
    assert NOTICE not in command(train, "--resume", "b.dat", "--epochs", 2).err
    assert NOTICE in fine_tune(command, "b.dat", "old.txt", "c.dat")


def test_a_model_with_the_old_split_gets_the_notice_unless_valid_is_given(command):
    old, data = shutil.copy(RELEASED / "v4/split.dat", "old.dat"), RELEASED / "lines.txt"
    assert NOTICE in fine_tune(command, old, data, "a.dat")
    assert NOTICE not in fine_tune(command, old, data, "b.dat", "--valid", diary("v.txt", 5))


def test_a_page_is_learnt_with_no_flags_and_the_latest_model_is_kept(command, tiny):
    command(train, *tiny, "--hidden-dim", 16, "--output", "a.dat")
    parts = ("stem", "leaf", "root", "bud", "twig", "shoot")
    lines = [f"Trim the {a} near the {b}." for a in parts for b in parts if a != b]
    Path("page.txt").write_text("\n".join(lines))
    command(train, "--init-from", "a.dat", "--data", "page.txt", "--output", "b.dat")
    assert Checkpoint.load("b.dat", LANGUAGE_MODEL).training["progress"]["steps"] > 280
    assert_same("b.dat", "b.last.dat")
    samples = utils.load("b.dat").generate(20, seed=0)
    assert sum(sample.lower().startswith("trim the") for sample in samples) >= 15


def test_more_than_a_page_keeps_the_low_rate_and_the_best_model(command, tiny):
    command(train, *tiny, "--output", "a.dat")
    flags = "--data", diary("new.txt", 300), "--max-sentences", 1, "--output", "b.dat"
    command(train, "--init-from", "a.dat", *flags)
    settings = Checkpoint.load("b.dat", LANGUAGE_MODEL).training["settings"]
    assert (settings["learning_rate"], settings["keep_best"]) == (0.001, True)
    assert settings["batch_size"] < 32


def test_a_test_text_that_has_been_used_is_remarked_on(command, tiny, comments):
    assert "most of --test is in the training text" in command(train, *tiny, "--test", comments).out
    Path("v.txt").write_text("The owl loves it.\nI see the hen so much.\n")
    out = command(train, *tiny, "--valid", "v.txt", "--test", "v.txt").out
    assert "most of --test is in the held-out text" in out and "most of --valid" not in out
    assert "most of" not in command(train, *tiny, "--test", "v.txt").out


def test_the_test_text_keeps_its_links_as_in_scoring(command, tiny):
    Path("t.txt").write_text("The owl sees it.\nSee http://example.org/hen for the hen.\n")
    out = command(train, *tiny, "--tokenizer", "char", "--test", "t.txt", "--output", "m.dat").out
    scored = command(score, "m.dat", "t.txt").err
    (tested,) = re.findall(r"Test .*bits per character: ([\d.]+)", out)
    assert tested in scored
