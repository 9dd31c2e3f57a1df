import pytest

from rnnlab.training.loop import Trainer


@pytest.fixture
def tiny(comments):
    """The flags of a run of 15 steps an epoch."""
    return "--data", comments, "--hidden-dim", 6, "--batch-size", 4, "--epochs", 2


@pytest.fixture
def after_step(monkeypatch):
    """`after_step[n] = action` has the next run that takes n steps call `action(trainer)` then."""
    actions, step = {}, Trainer.step

    def step_and_act(trainer, group):
        step(trainer, group)
        if action := actions.pop(trainer.progress.steps, None):
            action(trainer)

    monkeypatch.setattr(Trainer, "step", step_and_act)
    return actions
