"""What a Python program gets from `utils.train`: a model, or the exception for a signal."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from rnnlab.errors import Interrupted
from rnnlab.graph.interfaces import another
from rnnlab.inference.text_model import TextModel
from rnnlab.training.launch import Launch

CTRL_C = 128 + signal.SIGINT  # as an exit status


def without_training_state(model: TextModel) -> TextModel:
    """The same weights, with no optimizer state and no hidden state carried from a batch."""
    network = another(model.network)
    network.parameters.assign(model.network.parameters.weights())
    return replace(model, network=network)


@contextmanager
def as_python_stops(launch: Launch) -> Iterator[None]:
    """Ctrl-C becomes KeyboardInterrupt, and any other signal that stops a run SystemExit.

    A signal that comes during the last step or report lets the run finish, but is still raised.
    """
    try:
        yield
        if not launch.signals.noted:
            return
        status = 128 + launch.signals.noted[0]
    except Interrupted as stop:
        status = stop.status
    except KeyboardInterrupt:
        status = CTRL_C
    except SystemExit as stop:  # from a signal before the first step or after the last
        if stop.code != CTRL_C:
            raise
        status = CTRL_C
    if status != CTRL_C:
        raise SystemExit(status)
    interrupt = KeyboardInterrupt()
    vars(interrupt)["model"] = model_so_far(launch)
    raise interrupt


def model_so_far(launch: Launch) -> TextModel | None:
    run = launch.run
    if run is None or not run.progress.steps:
        return None
    return without_training_state(replace(run.data.model, history=run.progress.history))
