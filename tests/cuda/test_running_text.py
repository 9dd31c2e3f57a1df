"""A change that training makes to the carried hidden state reaches the GPU."""

import pytest

import utils
from rnnlab import backend
from rnnlab.training.text_data import StreamDataset

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not backend.on_gpu(), reason="needs a GPU")]


def test_a_column_that_is_reset_starts_from_the_zero_state(comments, monkeypatch):
    make_batch, starts = StreamDataset.prepare_batch, []

    def noting_batch(data, group, seed):
        batch = make_batch(data, group, seed)
        starts.append(data.network.hidden_state.get_value()[:, :, batch["mask"][0] == 0])
        return batch

    monkeypatch.setattr(StreamDataset, "prepare_batch", noting_batch)
    utils.train(
        comments, hidden_dim=6, batch_size=4, epochs=1, stream=True, window=6, state_reset=0.5
    )
    assert any(start.size for start in starts[1:]) and not any(start.any() for start in starts)
