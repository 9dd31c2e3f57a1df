"""make train-gpu picks CUDA libraries that suit the GPU and its driver."""

import ctypes.util
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parent.parent / "make-gpu-env.py"
choose_cuda, conda_packages = map(runpy.run_path(SCRIPT).get, ["choose_cuda", "conda_packages"])


@pytest.mark.parametrize(
    ("driver", "capability", "versions"),
    [
        ((12, 2), 89, ">=12.0,<=12.2"),
        ((13, 0), 70, ">=12.0,<=12.9"),
        ((12, 8), 120, ">=12.8,<=12.8"),
        ((13, 1), 100, ">=12.8,<=12.9"),
        ((13, 1), 110, ">=13.0,<=13.1"),
        ((13, 2), 130, ">=12.9,<=13.2"),
    ],
)
def test_the_libraries_lie_between_the_gpu_and_the_driver(driver, capability, versions):
    assert choose_cuda(driver, capability) == "cuda-version" + versions


@pytest.mark.parametrize(
    ("driver", "capability", "cause"),
    [((12, 4), 120, "needs CUDA 12.8"), ((11, 8), 75, "Upgrade"), ((12, 0), 37, "does not run")],
)
def test_a_pair_that_nothing_suits_is_refused(driver, capability, cause):
    with pytest.raises(SystemExit, match=cause):
        choose_cuda(driver, capability)


def test_the_packages_are_those_of_the_environment_file():
    packages = conda_packages()
    assert {"python=3.10", "pygpu=0.7.6", "cuda-nvrtc", "libcublas", "pip"} <= set(packages)
    assert not any(name.startswith(("cuda-version", "-r", "conda-forge")) for name in packages)


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this machine has a driver")
def test_with_no_driver_nothing_is_downloaded():
    child = subprocess.run([sys.executable, SCRIPT, "env"], env={}, capture_output=True, text=True)
    assert child.returncode == 1 and "driver (libcuda.so.1) was not found" in child.stderr
    assert not Path("env").exists()
