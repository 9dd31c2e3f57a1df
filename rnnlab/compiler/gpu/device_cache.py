"""What is cached about a GPU: its checks, its fastest loop strategies and its kernels."""

import json
import zlib
from contextlib import suppress
from pathlib import Path

from rnnlab.backend import device_name
from rnnlab.system import cuda
from rnnlab.system.atomic import atomic_write
from rnnlab.system.folders import cached

in_memory: dict[str, str] = {}  # serves this process where the disk is read-only


def folder() -> Path:
    """Another GPU, driver, NVRTC, cuBLAS or version of our kernels starts afresh."""
    sources = sorted(Path(__file__).parent.glob("*.*"))
    facts = [
        device_name().partition(", ")[2],
        cuda.versions,
        *(file.read_bytes() for file in sources),
    ]
    return cached(f"gpu-{zlib.crc32(repr(facts).encode()):08x}")


def load(key: str) -> str | None:
    if key in in_memory:
        return in_memory[key]
    with suppress(OSError, ValueError):
        return json.loads((folder() / f"{key}.json").read_text("utf-8"))
    return None


def store(key: str, value: str) -> None:
    in_memory[key] = value
    with suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True)
        with atomic_write(folder() / f"{key}.json") as file:
            file.write(json.dumps(value).encode())
