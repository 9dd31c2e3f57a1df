"""A self-test that trains a model for a few steps on the GPU, and compares it with the CPU.

It runs once for each size of model. A process can use only one device, so the CPU's results come
from running this module in a subprocess.
"""

import json
import logging
import os
import pickle
import subprocess
import sys
from functools import cache
from typing import NamedTuple

import numpy as np

from rnnlab.backend import device_name, theano
from rnnlab.cli.sizes import Sizes
from rnnlab.compiler.choice import missing_requirement
from rnnlab.compiler.gpu import device_cache
from rnnlab.compiler.plain_backend import Backend
from rnnlab.errors import UserError
from rnnlab.graph.optimizer_state import UpdateRule
from rnnlab.graph.optimizers import Optimizer
from rnnlab.graph.table import ModelClass, ModelTable

log = logging.getLogger(__name__)

STEPS = 3  # With CUDA graphs, the second step is recorded and the third is replayed.
LENGTH = 6
# The GPU self-test caps its model's size: more would be slow on the CPU, and test nothing new.
MAX_WEIGHTS, MAX_BATCH_SIZE = 2**23, 128
TOLERANCE, LOW_PRECISION_TOLERANCE = (
    0.01,
    0.1,
)  # the GPU's allowed relative error against the CPU, in float32 and in lower precisions

# The GPU optimizations that can be turned off, in test order, with their names in messages.
OPTIONAL_PARTS = {
    "kernels": "the kernels",
    "graphs": "CUDA graphs",
    "loop": "the one-kernel loop",
}


class Case(NamedTuple):
    """The model class, optimizer and sizes that the GPU self-test trains with."""

    model: ModelClass
    rule: UpdateRule
    sizes: Sizes


def train_briefly(backend: Backend, case: Case) -> list[list[float]]:
    """Train for a few steps. Return the losses, and a random projection of each weight's change."""
    N, H, B = case.sizes
    model, rng = case.model(N, H, seed=0, backend=backend), np.random.default_rng(0)
    model.E.set_value(rng.uniform(-1, 1, (H, N)).astype(model.dtype))
    before = {name: a.copy() for name, a in model.parameters.weights().items()}
    model.optimizer, losses = Optimizer(case.rule, clip=5.0), []
    for _ in range(STEPS):
        sentences = [rng.integers(N, size=LENGTH + 1 - n % LENGTH) for n in range(B)]
        batch = model.batch([s[:-1] for s in sentences], [s[1:] for s in sentences])
        losses.append(float(model.step(batch, learning_rate=0.002, decay=0.9)))
    changes = (a - before[name] for name, a in model.parameters.weights().items())
    rows = (change.reshape(-1, change.shape[-1]) for change in changes)
    return [losses, *((rng.normal(size=len(M)) @ M).tolist() for M in rows)]


@cache
def cpu_results(case: Case) -> list[list[float]]:
    """Return the GPU self-test's reference results, computed by plain Theano in a CPU process."""
    variables = {
        "THEANO_FLAGS": f"device=cpu,cxx=,floatX={theano.config.floatX}",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-m", __name__]
    request = pickle.dumps(tuple(case))  # The pickle names the model class; it has no weights.
    child = subprocess.run(command, input=request, env=os.environ | variables, capture_output=True)
    if child.returncode:
        cause = child.stderr.decode(errors="replace")[-200:]
        raise UserError(f"The CPU's side of the GPU's check failed: {cause}")
    return json.loads(child.stdout)


def backend_for(part: str) -> Backend:
    """Return a backend that tests this GPU optimization or precision, with later ones off."""
    from rnnlab.compiler.gpu.gpu_backend import GpuBackend

    if part == "plain":
        return Backend()
    loop = {"graphs": "graph", "loop": "kernel"}.get(part, "calls")
    return GpuBackend("float32" if part in OPTIONAL_PARTS else part, loop)


def find_fault(part: str, case: Case) -> str | None:
    """Test one GPU optimization against the CPU. Return why it failed, or None if it did not.

    Agreement or disagreement with the CPU is cached on disk. An exception is not, since its cause
    may be gone by the next run.
    """
    key = "-".join(map(str, [part, *case.sizes, theano.config.floatX]))
    if device_cache.load(key) == "passed":
        return None
    if device_cache.load(part) == "failed" and part != "plain":
        return f"it disagreed with the CPU. To check it again, delete {device_cache.folder()}"
    if not cpu_results.cache_info().currsize:
        log.info("Checking this GPU against the CPU, which is done once for each size of model.")
    expected = cpu_results(case)
    try:
        found = train_briefly(backend_for(part), case)
    except MemoryError:  # If the real model does not fit either, the run will report that.
        return None
    except Exception as error:  # The GPU or its compiler may fail in many ways.
        device_cache.in_memory[part] = "failed"
        return str(error).strip().partition("\n")[0]
    pairs = zip(found, expected, strict=True)
    difference = np.max([np.linalg.norm(np.subtract(a, b)) / np.linalg.norm(b) for a, b in pairs])
    if difference < (TOLERANCE if part in (*OPTIONAL_PARTS, "plain") else LOW_PRECISION_TOLERANCE):
        device_cache.store(key, "passed")
        return None
    device_cache.store(part, "failed")
    return f"it differs from the CPU by {difference:.1%}"


def check_gpu(models: ModelTable, sizes: Sizes, *, kernels: bool, precision: str) -> None:
    """Test each GPU optimization against the CPU, so that any that fails can be turned off.

    Raises a UserError if even the plain Theano graph gives wrong results.
    """
    N, H, B = sizes
    sizes = Sizes(max(2, min(N, MAX_WEIGHTS // H)), H, min(B, MAX_BATCH_SIZE))
    case = Case(models["lstm"], models.update_rules["rmsprop"], sizes)
    parts = list(OPTIONAL_PARTS) if kernels else []
    if precision != "float32" and not missing_requirement(precision, kernels):
        parts.append(precision)
    for part in parts:
        if fault := find_fault(part, case):
            log.warning("Going on without %s: %s.", OPTIONAL_PARTS.get(part, part), fault)
            if part == "kernels":
                kernels = False
                break
    if not kernels and (fault := find_fault("plain", case)):
        raise UserError(
            f"Theano's plain graph fails on {device_name()}: {fault}.\n"
            "Try another driver, or use --device cpu."
        )


if __name__ == "__main__":
    print(json.dumps(train_briefly(Backend(), Case(*pickle.load(sys.stdin.buffer)))))
