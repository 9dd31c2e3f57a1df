"""Running text sometimes starts a line from the zero state, as sampling and scoring do."""

import numpy as np
import pytest

import utils
from rnnlab.text.batches import windows, with_resets
from rnnlab.training.presets import PRESETS

pytestmark = pytest.mark.usefixtures("kernels")


def test_a_column_that_is_reset_starts_at_its_first_end_marker():
    text = np.array([[5, 6, 9, 5, 9, 6], [9, 5, 6, 7, 8, 5], [5, 6, 7, 8, 5, 9]]).ravel()
    (window,) = windows(text, columns=3, steps=5)
    reset = with_resets(window, 9, 1.0, np.random.default_rng(0))
    assert reset["reset"].tolist() == [[True, True, False]]
    assert reset["mask"].T.tolist() == [[0, 0, 1, 1, 1], [1] * 5, [1] * 5]


def test_the_first_line_costs_about_as_much_as_a_later_one():
    rng = np.random.default_rng(0)
    picks = [("Ann", "Bob"), ("sings", "hums", "naps"), ("at dawn", "all day", "by the well")]
    lines = ["{}: she {} {}.".format(*map(rng.choice, picks)) for _ in range(1000)]

    def excess(**flags):
        model = utils.train(
            lines, hidden_dim=32, tokenizer="char", stream=True, held_out=0, **flags
        )
        first, second = model.scores([lines[0]] * 2)
        return second.logprob - first.logprob

    assert excess() < 0.3 < excess(state_reset=0)


def test_the_published_recipes_never_reset():
    assert {preset["state_reset"] for preset in PRESETS.values() if preset.get("stream")} == {0}
