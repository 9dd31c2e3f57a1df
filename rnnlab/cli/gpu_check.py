"""The first run of a size on a GPU trains such a model briefly, and compares it with the CPU.

A process has one device, so the CPU's numbers come from running this module in another.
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
from rnnlab.compiler.choice import what_is_lacking
from rnnlab.compiler.gpu import device_cache
from rnnlab.compiler.plain_backend import Backend
from rnnlab.errors import UserError
from rnnlab.graph.optimizers import Optimizer
from rnnlab.graph.rule_state import UpdateRule
from rnnlab.graph.table import ModelClass, ModelTable

log = logging.getLogger(__name__)

STEPS, LENGTH = 3, 6  # the second is recorded, and the third replayed
MOST_WEIGHTS, MOST_SENTENCES = 2**23, 128  # past these the CPU is slow, and no other code runs
TOLERANCE, ROUNDED_TOLERANCE = 0.01, 0.1

WITHOUT = {
    "kernels": "the kernels",
    "graphs": "CUDA graphs",
    "loop": "the one-kernel loop",
}


class Case(NamedTuple):
    model: ModelClass
    rule: UpdateRule
    sizes: Sizes


def train_briefly(backend: Backend, case: Case) -> list[list[float]]:
    """The losses, and a projection of how each weight has changed."""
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
    variables = {
        "THEANO_FLAGS": f"device=cpu,cxx=,floatX={theano.config.floatX}",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-m", __name__]
    asked = pickle.dumps(tuple(case))  # which names the class and the rule, and holds no code
    child = subprocess.run(command, input=asked, env=os.environ | variables, capture_output=True)
    if child.returncode:
        cause = child.stderr.decode(errors="replace")[-200:]
        raise UserError(f"The CPU's side of the GPU's check failed: {cause}")
    return json.loads(child.stdout)


def backend_for(part: str) -> Backend:
    """One that uses this part, and none that is checked after it."""
    from rnnlab.compiler.gpu.gpu_backend import GpuBackend

    if part == "plain":
        return Backend()
    loop = {"graphs": "graph", "loop": "kernel"}.get(part, "calls")
    return GpuBackend("float32" if part in WITHOUT else part, loop)


def fault_of(part: str, case: Case) -> str | None:
    """Only a verdict on the numbers is remembered. An error may be gone by the next run."""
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
    except MemoryError:  # the run itself will say what to do, if it does not fit
        return None
    except Exception as error:  # whatever the GPU or its compiler refuses
        device_cache.in_memory[part] = "failed"
        return str(error).strip().partition("\n")[0]
    pairs = zip(found, expected, strict=True)
    difference = np.max([np.linalg.norm(np.subtract(a, b)) / np.linalg.norm(b) for a, b in pairs])
    if difference < (TOLERANCE if part in (*WITHOUT, "plain") else ROUNDED_TOLERANCE):
        device_cache.store(key, "passed")
        return None
    device_cache.store(part, "failed")
    return f"it differs from the CPU by {difference:.1%}"


def check_gpu(models: ModelTable, sizes: Sizes, *, kernels: bool, precision: str) -> None:
    """Afterwards, `choose_backend` gives up whichever part has failed."""
    N, H, B = sizes
    sizes = Sizes(max(2, min(N, MOST_WEIGHTS // H)), H, min(B, MOST_SENTENCES))
    case = Case(models["lstm"], models.update_rules["rmsprop"], sizes)
    parts = list(WITHOUT) if kernels else []
    if precision != "float32" and not what_is_lacking(precision, kernels):
        parts.append(precision)
    for part in parts:
        if fault := fault_of(part, case):
            log.warning("Going on without %s: %s.", WITHOUT.get(part, part), fault)
            if part == "kernels":
                kernels = False
                break
    if not kernels and (fault := fault_of("plain", case)):
        raise UserError(
            f"Theano's plain graph fails on {device_name()}: {fault}.\n"
            "Try another driver, or use --device cpu."
        )


if __name__ == "__main__":
    print(json.dumps(train_briefly(Backend(), Case(*pickle.load(sys.stdin.buffer)))))
