"""What has been learnt of a card: whether it passed its check, and its fastest loops."""

import json
import os
import zlib
from contextlib import suppress
from pathlib import Path

import platformdirs

from rnnlab import cuda
from rnnlab.kernels.gpu import device

learnt: dict[str, str] = {}  # in this process, which must not forget where the disk is read-only


def folder() -> Path:
    """Another card, driver, NVRTC, cuBLAS or version of our kernels starts afresh."""
    sources = sorted(Path(__file__).parent.glob("*.*"))
    facts = [device.context().devname, cuda.versions, *(file.read_bytes() for file in sources)]
    root = os.getenv("LSTM_THEANO_CACHE") or platformdirs.user_cache_dir("lstm-theano")
    return Path(root, f"card-{zlib.crc32(repr(facts).encode()):08x}")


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
        draft = folder() / f"{os.getpid()}.part"
        draft.write_text(json.dumps(answer), "utf-8")
        draft.replace(folder() / f"{question}.json")
