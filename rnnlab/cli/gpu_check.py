"""The first run on a new card and driver trains a tiny model, and compares it with the CPU.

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


def trial(backend: Backend) -> list[float]:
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
def on_the_cpu() -> list[float]:
    variables = {
        "THEANO_FLAGS": f"device=cpu,cxx=,floatX={theano.config.floatX}",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-m", __name__]
    child = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if child.returncode:
        raise UserError(f"The CPU's side of the card's check failed: {child.stderr[-200:]}")
    return json.loads(child.stdout)


def fault(backend: Backend) -> str | None:
    expected = on_the_cpu()
    try:
        error = np.abs(np.subtract(trial(backend), expected)).max()
    except Exception as failure:  # whatever the card or its compiler refuses
        return str(failure).strip().partition("\n")[0]
    return None if error < TOLERANCE else f"it differs from the CPU by {error:.2g}"


def check_card(*, kernels: bool) -> None:
    """Afterwards, `choose_backend` gives only what has agreed with the CPU."""
    from rnnlab.compiler.gpu import record
    from rnnlab.compiler.gpu.backend import GpuBackend

    if kernels and not record.recall("kernels"):
        log.info("Checking this card against the CPU, which is done only once.")
        cause = fault(GpuBackend(loop="kernel")) or fault(GpuBackend(loop="graph"))
        if cause:
            log.warning("The kernels fail on this card: %s.", cause)
        record.remember("kernels", "wrong" if cause else "right")
    is_plain = not kernels or record.recall("kernels") == "wrong"
    if is_plain and record.recall("plain") != "right":
        if cause := fault(Backend()):
            raise UserError(
                f"Theano's plain graph fails on {device_name()}: {cause}.\n"
                "Try another driver, or use --device cpu."
            )
        record.remember("plain", "right")
    if is_plain and kernels:
        log.warning("Using the plain graph. To check the kernels again, delete %s", record.folder())


if __name__ == "__main__":
    print(json.dumps(trial(Backend())))
