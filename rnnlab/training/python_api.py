"""Running train.py's functions for `utils.train`, which returns a model and raises on Ctrl-C."""

import signal
from dataclasses import replace
from types import ModuleType

from rnnlab import cli
from rnnlab.errors import Interrupted
from rnnlab.graph.interfaces import clone_model
from rnnlab.inference.text_model import TextModel
from rnnlab.training.run_setup import load_config
from rnnlab.training.runtime import Runtime

CTRL_C_STATUS = 128 + signal.SIGINT


def train_from_python(script: ModuleType, runtime: Runtime) -> TextModel:
    """Call the `prepare` and `train` functions of train.py, and return the best model.

    Ctrl-C raises a KeyboardInterrupt whose `model` is the model so far, and any other signal raises
    SystemExit. A signal during the last report lets the run finish, but is still raised.
    """
    try:
        with cli.console(), runtime:
            config = load_config(runtime)
            with runtime.world.rank0_first():
                data, config = script.prepare(config, runtime)
            script.train(data, config, runtime).restore_best_weights()
        status = 128 + runtime.signals.received[0] if runtime.signals.received else 0
    except Interrupted as stop:
        status = stop.status
    except KeyboardInterrupt:
        status = CTRL_C_STATUS
    except SystemExit as stop:  # A signal before or after the training loop raises this.
        if stop.code != CTRL_C_STATUS:
            raise
        status = CTRL_C_STATUS

    if status == 0:
        return without_training_state(data.model)
    if status != CTRL_C_STATUS:
        raise SystemExit(status)
    interrupt = KeyboardInterrupt()
    model = without_training_state(data.model) if runtime.has_begun_training else None
    vars(interrupt)["model"] = model
    raise interrupt


def without_training_state(model: TextModel) -> TextModel:
    """Return a model with the same weights, but no optimizer state or carried hidden state."""
    network = clone_model(model.network)
    network.parameters.assign(model.network.parameters.weights())
    return replace(model, network=network)
