"""A run works where it is started: in a notebook, under a read-only home, on bound cores."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from rnnlab.system.folders import scratch_folder
from tests.runs import NO_NLTK

TINY = "--hidden-dim", 3, "--epochs", 1, "--output", "m.dat", "--overwrite", *NO_NLTK


def test_a_notebooks_matplotlib_back_end_is_not_needed(spawn, comments, kernels):
    env = {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    child = spawn("train.py", "--data", comments, *TINY, env=env)
    assert "Traceback" not in child.communicate()[1] and Path("m.loss.png").exists()


def test_under_a_read_only_home_every_run_uses_one_folder(spawn, comments, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    home = str(comments / "home")  # under a file, so that not even root can write there
    env = dict.fromkeys(["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "HOME"], home)
    env |= {"TMPDIR": str(temporary), "LSTM_THEANO_CACHE": "", "MPLCONFIGDIR": ""}
    env["THEANO_FLAGS"] = "cxx="
    for _ in range(2):
        _, err = spawn("train.py", "--data", comments, *TINY, env=env).communicate()
        assert "Finished" in err and "not cached" not in err and "Matplotlib created" not in err
    (folder,) = temporary.iterdir()
    assert list(folder.glob("tokens-*")) and (folder / "matplotlib").is_dir()


def test_a_folder_that_others_can_write_to_is_not_trusted(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (planted := tmp_path / f"lstm-theano-{os.getuid()}").mkdir()
    planted.chmod(0o777)
    assert scratch_folder.__wrapped__() != planted


BOUND = """
import os
from rnnlab.training.mpi import connect
if {bound}:
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[int(os.environ["PMI_RANK"])]])
print(connect().sharing_cores)
"""


@pytest.mark.parametrize(("bound", "sharing"), [(True, "1"), (False, "2")])
def test_ranks_divide_only_the_cores_that_they_share(spawn, bound, sharing):
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent)
    if not mpiexec or len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs mpiexec and two cores")
    Path("bound.py").write_text(BOUND.format(bound=bound))
    out, err = spawn(Path("bound.py").absolute(), before=[mpiexec, "-n", 2]).communicate()
    assert "".join(out.split()) == sharing * 2, err
