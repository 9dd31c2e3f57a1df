"""Make the environment of environment-gpu.yml, with CUDA libraries that suit the GPU and driver.

Any Python from 3.8 on can run this, since it comes before the project's own.
"""

from __future__ import annotations

import argparse
import ctypes
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
MAJOR, MINOR = 75, 76  # the attributes that hold a GPU's compute capability

# From each capability on, the first CUDA whose NVRTC knows it. CUDA 13 drops all below 75.
FIRST_CUDA = {50: (12, 0), 100: (12, 8), 103: (12, 9), 110: (13, 0), 120: (12, 8), 121: (12, 9)}
LAST_OF_12 = (12, 9)


def ask_driver() -> tuple[tuple[int, int], list[int]]:
    """The newest CUDA that it serves, and the capability of each GPU."""
    version, count, part = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        sys.exit(
            "error: NVIDIA's driver (libcuda.so.1) was not found, so nothing was downloaded.\n"
            "Install a driver for CUDA 12 or 13 (in Docker, add --gpus all), or run make train."
        )
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        sys.exit("error: NVIDIA's driver finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    driver.cuDriverGetVersion(ctypes.byref(version))

    def attribute(which: int, device: int) -> int:
        driver.cuDeviceGetAttribute(ctypes.byref(part), which, device)
        return part.value

    capabilities = [10 * attribute(MAJOR, n) + attribute(MINOR, n) for n in range(count.value)]
    return (version.value // 1000, version.value % 1000 // 10), capabilities


def choose_cuda(driver: tuple[int, int], capability: int) -> str:
    """The newest CUDA 12 that the driver serves, unless the GPU is newer than that."""
    known = [first for first in FIRST_CUDA if first <= capability]
    if not known:
        sys.exit(f"error: CUDA 12 does not run on this GPU, whose capability is {capability}.")
    needed = FIRST_CUDA[max(known)]
    if driver < needed:
        sys.exit(
            f"error: this GPU (sm_{capability}) needs CUDA {needed[0]}.{needed[1]}, and the "
            f"driver serves only {driver[0]}.{driver[1]}. Upgrade the driver."
        )
    major, minor = driver if needed > LAST_OF_12 or capability > 121 else min(driver, LAST_OF_12)
    return f"cuda-version>={needed[0]}.{needed[1]},<={major}.{minor}"


def conda_packages() -> list[str]:
    listed = (ROOT / "environment-gpu.yml").read_text("utf-8").partition("dependencies:")[2]
    names = re.findall(r"^  - (\S+)", listed, re.MULTILINE)
    return [name for name in names if not name.startswith(("pip:", "cuda-version"))]


def create(prefix: Path, packages: list[str]) -> None:
    tools = (shutil.which(name) for name in ("micromamba", "mamba", "conda"))
    tool = next(filter(None, tools), os.getenv("MAMBA_EXE") or os.getenv("CONDA_EXE"))
    if tool:
        action = "install" if (prefix / "conda-meta").exists() else "create"
        options = ["--yes", "--prefix", str(prefix), "--override-channels", "-c", "conda-forge"]
        subprocess.run([tool, action, *options, *packages], check=True)
        return
    folder = str(ROOT / "build/rattler")
    pip(sys.executable, "--upgrade", "--target", folder, "py-rattler")
    sys.path.insert(0, folder)
    import asyncio

    import rattler

    machine = rattler.VirtualPackage.detect()
    solution = asyncio.run(rattler.solve(["conda-forge"], packages, virtual_packages=machine))
    asyncio.run(rattler.install(solution, prefix))


def pip(python: str | Path, *arguments: str) -> None:
    subprocess.run([python, "-m", "pip", "install", "--quiet", *arguments], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("--emulated", action="store_true", help="for make test-cuda, with no GPU")
    args = parser.parse_args()
    packages = conda_packages()
    if args.emulated:  # this NVRTC knows every GPU, the tools hold ptxas, and cuBLAS is emulated
        packages.remove("libcublas")
        packages += ["cuda-version=12.9", "cuda-nvcc-tools"]
    else:
        driver, capabilities = ask_driver()
        packages.append(choose_cuda(driver, max(capabilities)))
    print(f"Making {args.prefix}: {' '.join(packages)}", file=sys.stderr)
    os.environ["PYTHONNOUSERSITE"] = "1"  # or its pip would remove packages from ~/.local
    try:
        create(args.prefix.resolve(), packages)
        # So that it never looks there, however it is started.
        (args.prefix / "pyvenv.cfg").write_text("include-system-site-packages = false\n")
        pip(args.prefix / "bin/python", "--editable", str(ROOT))
    except subprocess.CalledProcessError as error:
        sys.exit(f"error: {error.cmd[0]} failed, as it says above. Run this again to go on.")


if __name__ == "__main__":
    main()
