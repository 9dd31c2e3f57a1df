"""The parts that train.py and task.py build their training loops from.

To follow how a run is configured, read settings.py, presets.py, config.py, fitted_defaults.py and
run_setup.py in that order. The loop then uses state.py, schedule.py, dataset.py, evaluation.py,
divergence.py, display.py and checkpointer.py.
"""
