"""The first run on a new GPU and driver trains a tiny model, and compares it with the CPU.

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
from rnnlab.compiler.backend import Backend
from rnnlab.errors import UserError

log = logging.getLogger(__name__)

N, H, STEPS, TOLERANCE = 50, 12, 4, 1e-3


def train_briefly(backend: Backend) -> list[float]:
    """Each step's loss, and then the weights. The shapes repeat, so that graphs are replayed."""
    model, rng = LSTM_Theano(N, H, seed=0, backend=backend), np.random.default_rng(0)
    weights = model.parameters.arrays(caches=False)
    model.parameters.assign({name: rng.uniform(-1, 1, a.shape) for name, a in weights.items()})
    model.optimizer, numbers = Optimizer(rmsprop, clip=5.0), []
    for _ in range(STEPS):
        sentences = [rng.integers(N, size=length) for length in (7, 3, 5)]
        batch = model.batch([s[:-1] for s in sentences], [s[1:] for s in sentences])
        numbers.append(float(model.step(batch, rate=0.01, decay=0.9)))
    for array in model.parameters.arrays(caches=False).values():
        numbers += array.ravel().tolist()
    return numbers


@cache
def cpu_results() -> list[float]:
    variables = {
        "THEANO_FLAGS": f"device=cpu,cxx=,floatX={theano.config.floatX}",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-m", __name__]
    child = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if child.returncode:
        raise UserError(f"The CPU's side of the GPU's check failed: {child.stderr[-200:]}")
    return json.loads(child.stdout)


def disagreement(backend: Backend) -> str | None:
    expected = cpu_results()
    try:
        error = np.abs(np.subtract(train_briefly(backend), expected)).max()
    except Exception as failure:  # whatever the GPU or its compiler refuses
        return str(failure).strip().partition("\n")[0]
    return None if error < TOLERANCE else f"it differs from the CPU by {error:.2g}"


def check_gpu(*, kernels: bool) -> None:
    """Afterwards, `choose_backend` gives only what has agreed with the CPU."""
    from rnnlab.compiler.gpu import device_cache
    from rnnlab.compiler.gpu.backend import GpuBackend

    if kernels and not device_cache.load("kernels"):
        log.info("Checking this GPU against the CPU, which is done only once.")
        cause = disagreement(GpuBackend(loop="kernel")) or disagreement(GpuBackend(loop="graph"))
        if cause:
            log.warning("The kernels fail on this GPU: %s.", cause)
        device_cache.store("kernels", "failed" if cause else "passed")
    is_plain = not kernels or device_cache.load("kernels") == "failed"
    if is_plain and device_cache.load("plain") != "passed":
        if cause := disagreement(Backend()):
            raise UserError(
                f"Theano's plain graph fails on {device_name()}: {cause}.\n"
                "Try another driver, or use --device cpu."
            )
        device_cache.store("plain", "passed")
    if is_plain and kernels:
        folder = device_cache.folder()
        log.warning("Using the plain graph. To check the kernels again, delete %s", folder)


if __name__ == "__main__":
    print(json.dumps(train_briefly(Backend())))
