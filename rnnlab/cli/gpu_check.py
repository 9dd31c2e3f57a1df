"""The first run of a size on a GPU trains such a model briefly, and compares it with the CPU.

A process has one device, so the CPU's numbers come from running this module in another.
"""

import json
import logging
import os
import subprocess
import sys
from functools import cache

import numpy as np

from lstm_theano import LSTM_Theano, Optimizer, rmsprop
from rnnlab.backend import device_name, theano
from rnnlab.cli.sizes import Sizes, is_out_of_memory
from rnnlab.compiler.backend import Backend
from rnnlab.compiler.choice import what_is_lacking
from rnnlab.compiler.gpu import device_cache
from rnnlab.errors import UserError

log = logging.getLogger(__name__)

STEPS, LENGTH = 3, 6  # the second is recorded, and the third replayed
MOST_WEIGHTS, MOST_SENTENCES = 2**23, 128  # past these the CPU is slow, and no other code runs
TOLERANCE, ROUNDED_TOLERANCE = 0.01, 0.1

WITHOUT = {
    "kernels": "the kernels",
    "graphs": "CUDA graphs",
    "loop": "the one-kernel loop",
}


def train_briefly(backend: Backend, sizes: Sizes) -> list[list[float]]:
    """The losses, and a projection of how each weight has changed."""
    N, H, B = sizes
    model, rng = LSTM_Theano(N, H, seed=0, backend=backend), np.random.default_rng(0)
    model.E.set_value(rng.uniform(-1, 1, (H, N)).astype(model.dtype))
    before = {name: a.copy() for name, a in model.parameters.arrays(caches=False).items()}
    model.optimizer, losses = Optimizer(rmsprop, clip=5.0), []
    for _ in range(STEPS):
        sentences = [rng.integers(N, size=LENGTH + 1 - n % LENGTH) for n in range(B)]
        batch = model.batch([s[:-1] for s in sentences], [s[1:] for s in sentences])
        losses.append(float(model.step(batch, rate=0.002, decay=0.9)))
    changes = (a - before[name] for name, a in model.parameters.arrays(caches=False).items())
    rows = (change.reshape(-1, change.shape[-1]) for change in changes)
    return [losses, *((rng.normal(size=len(M)) @ M).tolist() for M in rows)]


@cache
def cpu_results(sizes: Sizes) -> list[list[float]]:
    variables = {
        "THEANO_FLAGS": f"device=cpu,cxx=,floatX={theano.config.floatX}",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-m", __name__, *map(str, sizes)]
    child = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if child.returncode:
        raise UserError(f"The CPU's side of the GPU's check failed: {child.stderr[-200:]}")
    return json.loads(child.stdout)


def backend_for(part: str) -> Backend:
    """One that uses this part, and none that is checked after it."""
    from rnnlab.compiler.gpu.backend import GpuBackend

    if part == "plain":
        return Backend()
    loop = {"graphs": "graph", "loop": "kernel"}.get(part, "calls")
    return GpuBackend("float32" if part in WITHOUT else part, loop)


def fault_of(part: str, sizes: Sizes) -> str | None:
    """Only a verdict on the numbers is remembered. An error may be gone by the next run."""
    key = "-".join(map(str, [part, *sizes, theano.config.floatX]))
    if device_cache.load(key) == "passed":
        return None
    if device_cache.load(part) == "failed" and part != "plain":
        return f"it disagreed with the CPU. To check it again, delete {device_cache.folder()}"
    if not cpu_results.cache_info().currsize:
        log.info("Checking this GPU against the CPU, which is done once for each size of model.")
    expected = cpu_results(sizes)
    try:
        found = train_briefly(backend_for(part), sizes)
    except Exception as error:  # whatever the GPU or its compiler refuses
        if is_out_of_memory(error):  # the run itself will say what to do, if it does not fit
            return None
        device_cache.in_memory[part] = "failed"
        return str(error).strip().partition("\n")[0]
    pairs = zip(found, expected, strict=True)
    difference = np.max([np.linalg.norm(np.subtract(a, b)) / np.linalg.norm(b) for a, b in pairs])
    if difference < (TOLERANCE if part in (*WITHOUT, "plain") else ROUNDED_TOLERANCE):
        device_cache.store(key, "passed")
        return None
    device_cache.store(part, "failed")
    return f"it differs from the CPU by {difference:.1%}"


def check_gpu(sizes: Sizes, *, kernels: bool, precision: str) -> None:
    """Afterwards, `choose_backend` gives up whichever part has failed."""
    N, H, B = sizes
    sizes = Sizes(max(2, min(N, MOST_WEIGHTS // H)), H, min(B, MOST_SENTENCES))
    parts = list(WITHOUT) if kernels else []
    if precision != "float32" and not what_is_lacking(precision, kernels):
        parts.append(precision)
    for part in parts:
        if fault := fault_of(part, sizes):
            log.warning("Going on without %s: %s.", WITHOUT.get(part, part), fault)
            if part == "kernels":
                kernels = False
                break
    if not kernels and (fault := fault_of("plain", sizes)):
        raise UserError(
            f"Theano's plain graph fails on {device_name()}: {fault}.\n"
            "Try another driver, or use --device cpu."
        )


if __name__ == "__main__":
    print(json.dumps(train_briefly(Backend(), Sizes(*map(int, sys.argv[1:])))))
