"""No command destroys a file, or gives one away."""

import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
from runs import progress

import export
import score
import train

pytestmark = pytest.mark.usefixtures("kernels")

MODEL = Path(__file__).parents[1] / "released/v2/lstm.dat"


@pytest.mark.parametrize("flag", ["--data", "--valid", "--vocabulary", "--embeddings"])
@pytest.mark.parametrize("name", ["chat.log.jsonl", "chat.last.dat", "chat.loss.png"])
def test_no_file_of_a_run_replaces_one_that_it_reads(command, tiny, flag, name):
    Path(name).write_text('"a text"\n')
    flags = *tiny, flag, name, "--output", "chat.dat", "--overwrite"
    assert "also the data" in command.refusal(train, *flags)
    assert Path(name).read_text() == '"a text"\n'


def test_a_file_in_the_logs_place_is_not_replaced_unasked(command, tiny):
    Path("m.log.jsonl").write_text('"mine"\n')
    assert "m.log.jsonl exists" in command.refusal(train, *tiny, "--output", "m.dat")
    shutil.copy(MODEL, "m.dat")
    assert "not this run's log" in command.refusal(train, "--resume", "m.dat")
    assert Path("m.log.jsonl").read_text() == '"mine"\n'


def test_names_with_a_dot_share_no_file(command, tiny):
    for name in ("lr0.01", "lr0.02", "m.dat"):
        command(train, *tiny, "--epochs", 1, "--output", name)
    assert len(list(Path().glob("lr0*"))) == 8 and Path("lr0.01.log.jsonl").exists()
    assert "share a log" in command.refusal(train, *tiny, "--output", "m", "--overwrite")


def test_exports_and_pictures_replace_nothing_unasked(command, comments):
    for name, use in [
        ("glove.vec", (export, MODEL, "glove.vec")),
        ("photo.png", (score, MODEL, comments, "--plot", "photo.png")),
    ]:
        Path(name).write_text("mine")
        assert "--overwrite" in command.refusal(*use) and Path(name).read_text() == "mine"
        command(*use, "--overwrite")
        assert Path(name).stat().st_size > 100


def test_what_comes_of_a_private_checkpoint_is_private(command, tiny, comments):
    command(train, *tiny, "--epochs", 1, "--output", "m.dat")
    Path("m.dat").chmod(0o600)
    command(train, "--resume", "m.dat", "--epochs", 2)
    command(train, "--resume", "m.dat", "--epochs", 3, "--output", "n.dat")
    command(train, "--init-from", "m.dat", "--data", comments, "--epochs", 1, "--output", "o.dat")
    command(export, "m.dat", "m.vec")
    made = [*Path().glob("*.dat"), Path("m.vec")]
    assert len(made) == 7 and {stat.S_IMODE(path.stat().st_mode) for path in made} == {0o600}


def test_a_checkpoint_names_no_folder_and_still_resumes_from_anywhere(
    command, comments, monkeypatch, tmp_path
):
    folder = tmp_path / "secret-project"
    folder.mkdir()
    for name in ("train.txt", "valid.txt"):
        shutil.copy(comments, folder / name)
    (folder / "glove.txt").write_text("cat 1 2 3 4 5 6\n")
    (folder / "mine.py").write_text("from lstm_theano import LSTMCell\nclass Mine(LSTMCell): ...")
    cell = "--cell", f"{folder}/mine.py:Mine"
    command(
        train, "--data", folder / "train.txt", "--valid", folder / "valid.txt", *cell,
        "--embeddings", folder / "glove.txt", "--hidden-dim", 6, "--epochs", 1, "--output", "m.dat",
    )  # fmt: skip
    header = np.load("m.dat")["json"].item().decode()
    assert "secret" not in header and tmp_path.name not in header
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    command(train, "--resume", "../m.dat", "--epochs", 2, *cell)

    monkeypatch.setenv("LSTM_THEANO_CACHE", "another-machine")
    assert "--data" in command.refusal(train, "--resume", "../m.dat", "--epochs", 3, *cell)
    monkeypatch.chdir(folder)
    command(train, "--resume", "../m.dat", "--epochs", 3, *cell)
    assert progress("../m.last.dat")["epoch"] == 3
