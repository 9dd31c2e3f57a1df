"""What has been learnt of a card: whether it passed its check, and its fastest loops."""

import json
import zlib
from contextlib import suppress
from pathlib import Path

from rnnlab.compiler.gpu import device
from rnnlab.system import cuda
from rnnlab.system.atomic import atomic_write
from rnnlab.system.folders import cached

learnt: dict[str, str] = {}  # in this process, which must not forget where the disk is read-only


def folder() -> Path:
    """Another card, driver, NVRTC, cuBLAS or version of our kernels starts afresh."""
    sources = sorted(Path(__file__).parent.glob("*.*"))
    facts = [device.context().devname, cuda.versions, *(file.read_bytes() for file in sources)]
    return cached(f"card-{zlib.crc32(repr(facts).encode()):08x}")


def recall(question: str) -> str | None:
    if question in learnt:
        return learnt[question]
    with suppress(OSError, ValueError):
        return json.loads((folder() / f"{question}.json").read_text("utf-8"))
    return None


def remember(question: str, answer: str) -> None:
    learnt[question] = answer
    with suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True)
        with atomic_write(folder() / f"{question}.json") as file:
            file.write(json.dumps(answer).encode())
