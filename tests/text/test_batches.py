import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rnnlab.text.batches import TOKENS_PER_ROW, group_by_length, pad, pad_mask, windows


@given(st.lists(st.integers(1, 30) | st.integers(1, 1300), min_size=1), st.integers(1, 40))
def test_every_sentence_is_in_one_batch_of_bounded_size(lengths, batch_size):
    lengths = np.array(lengths)
    groups = group_by_length(lengths, batch_size, np.random.default_rng(0))
    assert sorted(np.concatenate(groups)) == list(range(len(lengths)))
    for group in groups:
        assert len(group) <= batch_size
        assert len(group) == 1 or len(group) * lengths[group].max() <= TOKENS_PER_ROW * batch_size


def test_batches_hold_like_lengths_in_a_shuffled_order():
    lengths = np.arange(400) % 10
    groups = group_by_length(lengths, 8, np.random.default_rng(0))
    assert all(len(set(lengths[group])) == 1 for group in groups)
    assert (np.diff([lengths[group[0]] for group in groups]) < 0).sum() > 10


@given(st.lists(st.lists(st.integers(0, 9)), min_size=1), st.booleans())
def test_the_mask_gives_back_the_rows_that_were_padded(rows, left):
    padded, mask = pad(rows, left=left), pad_mask([len(row) for row in rows], left=left)
    assert [list(ids[real > 0]) for ids, real in zip(padded.T, mask.T, strict=True)] == rows


def test_each_window_continues_the_last():
    batches = windows(np.arange(23), columns=2, steps=4)
    x, y = (np.concatenate([batch[name] for batch in batches]) for name in "xy")
    assert x.T.tolist() == [list(range(10)), list(range(11, 21))] and (y == x + 1).all()


def test_batches_that_are_not_shuffled_come_largest_first():
    lengths = np.random.default_rng(0).integers(1, 200, 300)
    sizes = [len(group) * lengths[group].max() for group in group_by_length(lengths, 8)]
    assert sizes == sorted(sizes, reverse=True) and len(set(sizes)) > 20
