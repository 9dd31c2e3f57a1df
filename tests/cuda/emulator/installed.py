"""Prints shell commands that tell the emulator which of NVIDIA's wheels this Python has."""

import shlex
import sys
from importlib.metadata import distributions

WHEELS = {
    "nvidia-cuda-nvrtc-cu12": ("nvrtc", 12),
    "nvidia-cublas-cu12": ("cublas", 12),
    "nvidia-cuda-nvrtc": ("nvrtc", 13),
    "nvidia-cublas": ("cublas", 13),
}

variables, stand_ins = {}, []
for name, (library, generation) in WHEELS.items():
    if wheel := next(iter(distributions(name=name)), None):
        soname = f"lib{library}.so.{generation}"
        stand_ins.append(soname)
        (file,) = (file for file in wheel.files if file.name == soname)
        prefix = f"EMULATOR_{library.upper()}_{generation}"
        variables |= {f"{prefix}_FILE": str(file.locate()), f"{prefix}_VERSION": wheel.version}
if not stand_ins:
    sys.exit(f"{sys.executable} lacks NVIDIA's libraries. Run: pip install '.[cuda]'")

variables["LD_PRELOAD"] = " ".join(stand_ins)
for name, value in variables.items():
    print(f"export {name}={shlex.quote(value)}")
