"""A large text's ids are kept on disk, and preparing it shows progress."""

import errno
import io
import mmap
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from rnnlab.errors import UserError
from rnnlab.text import corpus as corpus_module
from rnnlab.text import disk_arrays, progress, spool
from rnnlab.text.corpus import read_corpus
from rnnlab.text.held_out import first_occurrences
from rnnlab.text.sentences import Sentences
from rnnlab.text.tokenizers import WhitespaceTokenizer


@pytest.fixture(autouse=True)
def own_cache_and_one_process(monkeypatch, tmp_path):
    monkeypatch.setenv("LSTM_THEANO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(corpus_module, "usable_cores", lambda: 1)


def make_everything_count_as_large(monkeypatch):
    monkeypatch.setattr(disk_arrays, "MAX_BYTES_IN_MEMORY", 64)
    monkeypatch.setattr(disk_arrays, "BLOCK_ITEMS", 100)
    monkeypatch.setattr(corpus_module, "BLOCK_SENTENCES", 10)
    monkeypatch.setattr(spool, "CHUNK_CHARACTERS", 2000)


def write_text(lines):
    np.savetxt("text.txt", np.random.default_rng(0).integers(50, size=(lines, 50)), "w%d")


def prepare():
    corpus = read_corpus(["text.txt"], WhitespaceTokenizer(), "lines")
    train, held = corpus.split(0.1, 20)
    return train, held, train.distinct(), train.encode(train.vocabulary(30))


def is_mapped(array):
    return isinstance(getattr(array.base, "obj", None), mmap.mmap)


def test_arrays_on_disk_equal_those_in_memory_with_or_without_the_cache(monkeypatch):
    write_text(200)
    *expected, expected_ids = prepare()
    assert not is_mapped(expected_ids.ids)
    make_everything_count_as_large(monkeypatch)
    for _ in ("tokenized", "cached"):
        *sets, encoded = prepare()
        assert [part.digest for part in sets] == [part.digest for part in expected]
        assert np.array_equal(encoded.ids, expected_ids.ids)
        assert np.array_equal(encoded.offsets, expected_ids.offsets)
        assert is_mapped(encoded.ids) and is_mapped(sets[0].tokens.ids)
    assert encoded.count(5) == np.count_nonzero(encoded.ids == 5) > 0
    assert np.array_equal(encoded.ids_without(5), encoded.ids[encoded.ids != 5])
    assert [path.suffix for path in Path("cache").iterdir()] == [".bin", ".bin"]


def test_peak_memory_grows_by_far_less_than_an_id_for_each_token(monkeypatch):
    make_everything_count_as_large(monkeypatch)
    monkeypatch.setattr("rnnlab.text.formats.source.READ_BYTES", 4096)
    peaks = []
    for lines in (100, 2100, 4200):  # The first run only fills Python's own caches.
        write_text(lines)
        tracemalloc.start()
        prepare()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 2 * 2100 * 50


def test_offsets_do_not_overflow_past_two_billion_tokens(monkeypatch):
    def offsets_only(rows, dtypes):
        return None, np.concatenate([offsets for _, offsets in rows], dtype=dtypes[1])

    monkeypatch.setattr("rnnlab.text.sentences.concatenate_columns_on_disk", offsets_only)
    block = Sentences.from_lengths(np.broadcast_to(np.int32(7), 2**30), np.int32([2**30]))
    assert Sentences.concatenate([block] * 5).offsets[-1] == 5 * 2**30


def test_each_string_is_matched_with_its_first_copy():
    assert first_occurrences([b"b", b"a", b"b", b"", b"a"]).tolist() == [0, 1, 0, 3, 1]


def test_a_full_disk_is_named(monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_text(5)
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "write", full)
    with pytest.raises(UserError, match="no room in .*LSTM_THEANO_CACHE"):
        prepare()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_shown_only_on_a_terminal(monkeypatch, caplog, is_terminal):
    caplog.set_level("INFO", "rnnlab")
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "SECONDS_BEFORE_SHOWING", 0)
    write_text(30)
    prepare()
    assert ("Tokenizing:   0%" in screen.getvalue()) == is_terminal
