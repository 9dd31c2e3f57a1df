import struct
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import pytest
from tensorboardX import comet_utils
from tensorboardX.proto.event_pb2 import Event, SessionLog

import train
from rnnlab.errors import UserError
from rnnlab.training.tensorboard import TensorBoardLog

RECORD = {"time": "noon", "epoch": 1, "steps": 60, "rate": 0.5, "loss": 2.0, "valid_f1": 0.25}


def events_in(folder):
    """Each record is its length, a checksum, an event and another checksum."""
    events = []
    for path in sorted(folder.glob("events.out.tfevents.*")):
        data = path.read_bytes()
        while len(data) >= 16 and len(data) >= 16 + (length := struct.unpack_from("<Q", data)[0]):
            events.append(Event.FromString(data[12 : 12 + length]))
            data = data[16 + length :]
    return events


def figures_in(folder):
    return [
        (event.step, value.tag, value.simple_value)
        for event in events_in(folder)
        for value in event.summary.value
        if value.HasField("simple_value")
    ]


def test_figures_can_be_read_while_the_run_goes_on(tmp_path):
    with TensorBoardLog(tmp_path, "small", 0) as board:
        board.interval(50, 3.0, 0.5, 1000.0)
        board.report(RECORD, ["Loss: 2"])
        for _ in range(2_000):  # they are written by another thread
            if len(figures_in(tmp_path / "small")) < 6:
                time.sleep(0.01)
        assert figures_in(tmp_path / "small") == [
            (50, "steps/loss", 3.0),
            (50, "steps/rate", 0.5),
            (50, "steps/tokens_per_second", 1000.0),
            (60, "reports/rate", 0.5),
            (60, "reports/loss", 2.0),
            (60, "reports/valid_f1", 0.25),
        ]


def test_samples_stay_text(tmp_path):
    with TensorBoardLog(tmp_path, "run", 0) as board:
        board.report(RECORD, ["\n# *a* <b>\n```", "![b](c) \x1b \udc80 \ud800 词"])
    (text,) = events_in(tmp_path / "run")[-1].summary.value[0].tensor.string_val
    assert text.decode() == "````\n# *a* <b>\n```\n![b](c) \\x1b \\x80 \\ud800 词\n````"


def test_a_resumed_run_keeps_its_past_and_purges_what_came_after(tmp_path):
    for resumed_at, steps in [(0, [50, 100]), (50, [100])]:
        with TensorBoardLog(tmp_path, "run", resumed_at) as board:
            for step in steps:
                board.interval(step, 1.0, 1.0, 1.0)
    events = events_in(tmp_path / "run")
    assert [e.step for e in events if e.session_log.status == SessionLog.START] == [1, 51]
    losses = [step for step, tag, _ in figures_in(tmp_path / "run") if tag == "steps/loss"]
    assert losses == [50, 100, 100]


def test_a_folder_named_like_a_url_is_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    factories = sys.modules["tensorboardX.record_writer"].REGISTERED_FACTORIES
    monkeypatch.setitem(factories, "s3", None)  # which would fail if it were asked
    with TensorBoardLog(Path("s3://bucket"), "run", 0) as board:
        board.interval(50, 1.0, 1.0, 1.0)
    assert len(figures_in(tmp_path / "s3:" / "bucket" / "run")) == 3


def test_a_folder_that_cannot_be_written_is_refused_at_once(tmp_path):
    (tmp_path / "file").write_text("kept")
    with pytest.raises(UserError, match="cannot write in .*file/run"):
        TensorBoardLog(tmp_path / "file", "run", 0).__enter__()
    assert (tmp_path / "file").read_text() == "kept"


FULL_DISK = """
import resource
from pathlib import Path
from rnnlab.training.tensorboard import TensorBoardLog

with TensorBoardLog(Path(), "run") as board:
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    for step in range(1000):  # more than the queue and its pipe hold
        board.interval(step, 1.0, 1.0, 1.0)
"""


def test_a_full_disk_ends_the_log_and_not_the_run(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(train.__file__).parent))
    command = [sys.executable, "-B", "-c", FULL_DISK]
    run = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    (warning,) = run.stderr.splitlines()
    assert warning.startswith("No more is logged in run")
    assert figures_in(tmp_path / "run")[0] == (0, "steps/loss", 1.0)


def test_nothing_goes_to_comet(tmp_path, monkeypatch):
    comet = Mock()
    monkeypatch.setattr(comet_utils, "comet_ml", comet, raising=False)
    monkeypatch.setattr(comet_utils, "comet_installed", True)
    with TensorBoardLog(tmp_path, "run", 0) as board:
        board.report(RECORD, ["Loss: 2"])
    assert figures_in(tmp_path / "run") and not comet.mock_calls


def test_a_missing_extra_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    assert "[tensorboard] extra" in command.refusal(train, "--tensorboard", "runs")
