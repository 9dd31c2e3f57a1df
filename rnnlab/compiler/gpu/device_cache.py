"""A disk cache of which features passed their checks on a GPU, and which loops are fastest."""

import hashlib
import json
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from rnnlab.backend import gpu, theano
from rnnlab.system.atomic import atomic_write
from rnnlab.system.folders import cached

in_memory: dict[str, str] = {}  # a copy of the stored results, in case the disk is read-only


def source_files() -> list[Path]:
    """Return the source files whose change invalidates the cached results of the GPU's checks."""
    package, model = Path(__file__).parents[2], find_spec("lstm_theano")
    files = sorted(file for suffix in ("py", "cu") for file in package.rglob(f"*.{suffix}"))
    return files + ([Path(model.origin)] if model and model.origin else [])


@cache
def digest() -> str:
    """Return the cache's key: a hash of the GPU's name, driver, libraries and our source files."""
    libraries = gpu().libraries.versions, theano.__version__, np.__version__
    hashed = hashlib.sha256(repr([gpu().name, gpu().driver_version, libraries]).encode())
    for file in source_files():
        hashed.update(file.read_bytes())
    return hashed.hexdigest()[:16]


def folder() -> Path:
    return cached(f"gpu-{digest()}")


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
