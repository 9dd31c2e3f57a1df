import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rnnlab.errors import UserError
from rnnlab.text.vocabulary import END, MARKERS, MASK, START, UNKNOWN, Vocabulary


def test_the_order_is_the_blogs():
    vocabulary = Vocabulary.from_counts({"the": 9, "a": 2, "b": 2, "c": 2, "z": 1}, 4, size=7)
    assert vocabulary.words == [MASK, UNKNOWN, "c", "b", START, END, "the"]
    assert (vocabulary.mask, vocabulary.unknown, vocabulary.start, vocabulary.end) == (0, 1, 4, 5)
    assert vocabulary.encode(["the", "a", "c"]) == [6, 1, 2]


def test_markers_are_kept_however_rare():
    vocabulary = Vocabulary.from_counts({"a": 9, "b": 8, "c": 7}, 1, size=5)
    assert vocabulary.words == [MASK, UNKNOWN, START, END, "a"]


def test_size_shrinks_to_fit_but_has_a_floor():
    assert len(Vocabulary.from_counts({"a": 1, "b": 1, "unseen": 0}, 1, size=2000)) == 6
    with pytest.raises(UserError, match="5 or more"):
        Vocabulary.from_counts({"a": 1}, 1, size=4)


def test_text_that_spells_a_marker_stays_text():
    vocabulary = Vocabulary.from_counts({END: 50, "sentence_end": 1}, 3, size=9)
    assert vocabulary.encode(MARKERS) == [vocabulary.unknown] * 4
    assert vocabulary.decode(vocabulary.encode(["sentence_end"])) == ["sentence_end"]
    assert END not in vocabulary


def test_a_word_list_without_a_mask(tmp_path):
    path = tmp_path / "words.txt"
    path.write_bytes(f"\ufeff{START}\r\n{END}\r\ncafé \r\n{UNKNOWN}\r\n\r\n".encode())
    vocabulary = Vocabulary.read(path)
    assert vocabulary == Vocabulary([START, END, "café", UNKNOWN])
    assert (vocabulary.start, vocabulary.unknown, vocabulary.mask) == (0, 3, None)


@pytest.mark.parametrize(
    ("words", "message"),
    [([START, "a"], f"lacks {END}, {UNKNOWN}"), ([*MARKERS, "a", "a"], "'a' twice")],
)
def test_a_bad_word_list_is_refused(tmp_path, words, message):
    (tmp_path / "words.txt").write_text("\n".join(words))
    with pytest.raises(UserError, match=f"words.txt.*{message}"):
        Vocabulary.read(tmp_path / "words.txt")


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    counts=st.dictionaries(st.text("abS你\t ", min_size=1, max_size=3), st.integers(1, 5)),
    sentences=st.integers(1, 5),
    size=st.integers(5, 12),
)
def test_any_counts_keep_the_commonest_and_round_trip(counts, sentences, size):
    vocabulary = Vocabulary.from_counts(counts, sentences, size)
    kept = [word for word in counts if word in vocabulary]
    assert len(vocabulary) == min(size, len(counts) + 4) == len(kept) + 4
    assert all((counts[a], a) > (counts[b], b) for a in kept for b in counts if b not in kept)
    by_id = [counts.get(word, sentences) for word in vocabulary.words[2:]]
    assert by_id == sorted(by_id)
    assert vocabulary.decode(vocabulary.encode(kept)) == kept
    assert Vocabulary.from_json(json.loads(json.dumps(vocabulary.to_json()))) == vocabulary


def test_a_list_for_a_new_model_gains_the_markers_that_it_lacks(tmp_path):
    (path := tmp_path / "words.txt").write_text("tide\n<unk>\n\n</s>\n gull \ntide\n")
    assert Vocabulary.read_list(path).words == [MASK, START, "tide", UNKNOWN, END, "gull"]
    for content, message in [("tide\ngull 7\n", "line 2 holds more"), ("<s>\n", "no words")]:
        path.write_text(content)
        with pytest.raises(UserError, match=message):
            Vocabulary.read_list(path)
