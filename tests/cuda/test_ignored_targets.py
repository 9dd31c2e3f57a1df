"""A training step that ignores a prompt's targets, on the emulated GPU."""

from functools import partial

import numpy as np
import pytest

from tests.cuda.test_emulated import assert_is_one_launch, made_by, pytestmark  # noqa: F401


def test_a_step_on_pairs_is_one_launch_and_counts_only_the_text():
    import lstm_theano

    model = lstm_theano.LSTM_Theano(50, 12, seed=0)
    model.optimizer = lstm_theano.Optimizer(lstm_theano.adam, clip=1, mean_loss=True)
    model.functions.prompt_end, losses = 5, []
    for words in (17, 18, 19, 20):  # These are all padded to one length.
        x = np.arange(words)
        advance, states, expected = model.in_numpy(), model.zero_state(1), 0
        for word in x:
            logits, states = advance([word], states)
            expected += (word >= 5) * (np.logaddexp.reduce(logits[0]) - logits[0, word])
        step = partial(model.step, model.batch([x], [x]), 0.01, 0.9)
        made = made_by(lambda step=step: losses.append(step()))
        assert float(losses[-1]) == pytest.approx(expected, rel=1e-5)
    assert_is_one_launch(made)
