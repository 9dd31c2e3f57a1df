import json
from pathlib import Path

import pytest

from rnnlab.errors import UserError
from rnnlab.text.annotated import read_conll, read_pairs
from rnnlab.text.music import name_step, read_pieces, read_steps
from rnntasks.tag_scores import entities, tag_scores


def file(text):
    Path("f").write_bytes(text.encode())
    return "f"


@pytest.mark.parametrize(
    "text",
    [
        "Ada\tB-PER\n#\tO\n\nGo\tO\n",
        "\ufeffAda B-PER\r\n#   O \r\n\r\n\r\nGo O",
        "Ada\tB-PER\t\n#\tO\t\n\t\nGo\tO\t\n",
        "-DOCSTART- -X- -X- O\n\nAda NNP I-NP B-PER\n# # O O\n\nGo VB I-VP O\n",
        "# text = Ada #\n1\tAda\t_\tB-PER" + "\t_" * 6 + "\n2-3\t#" + "\t_" * 8
        + "\n2\t#\t_\tO" + "\t_" * 6 + "\n\n1\tGo\t_\tO" + "\t_" * 6,
    ],
)  # fmt: skip
def test_conll_as_it_is_found(text):
    assert list(read_conll(file(text))) == [(["Ada", "#"], ["B-PER", "O"]), (["Go"], ["O"])]


@pytest.mark.parametrize(
    "text",
    [
        'Va !\tGo.\n"Oui", dit-il.\t"Yes," he said.\n',
        '\ufeffSource\tTarget\r\n\r\nVa !\tGo.\t\r\n"""Oui"", dit-il."\t"""Yes,"" he said."\r\n',
        'Va !\tGo.\tCC-BY 2.0 (France)\n"Oui", dit-il.\t"Yes," he said.\tCC-BY 2.0 (France)',
    ],
)
def test_pairs_as_they_are_found(text):
    pairs = [pair for _, *pair in read_pairs(file(text))]
    assert pairs == [["Va !", "Go."], ['"Oui", dit-il.', '"Yes," he said.']]


def test_pieces_come_from_a_list_or_from_a_named_split():
    assert read_pieces(file("[[[64, 60.0], []]]"), "test") == [[[60, 64], []]]
    splits = file(json.dumps({"Train": [[[60]]], "validation": [[[61]]]}))
    assert [read_pieces(splits, s) for s in ("train", "valid", "test")] == [
        [[[60]]],
        [[[61]]],
        None,
    ]


def test_every_keys_name_reads_back():
    piano = list(range(21, 109))
    assert read_steps(file(f"{name_step(piano)}\n-\n[60, 64]\nBb3 a#3")) == [
        piano,
        [],
        [60, 64],
        [58],
    ]


@pytest.mark.parametrize(
    ("read", "text", "where"),
    [
        (read_conll, "a O\n\nb\n", "line 3"),
        (read_conll, "a O\nNew York B-LOC\n", "line 2"),
        (read_conll, "a O\n" * 10_001, "line 10001"),
        (read_pairs, "a\tb\n\nc d\n", "line 3"),
        (read_pairs, "a\tb\nc\t\n", "line 2"),
        (read_pairs, "1\ta\tb\n", "line 1"),
        (read_steps, "C4\nH4\n", "line 2"),
        (lambda path: read_pieces(path, "test"), "[[[60]],\n[[61],]]", "line 2"),
        (lambda path: read_pieces(path, "test"), "[[[60]], [[61], [200]]]", "piece 2, step 2"),
        (lambda path: read_pieces(path, "test"), "[[60, 64]]", "piece 1, step 1"),
        (lambda path: read_pieces(path, "test"), "[[]]", "piece 1"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_malformed_line_is_named(read, text, where):
    with pytest.raises(UserError, match=where):
        list(read(file(text)))


def test_entities_in_each_scheme():
    assert entities(["B-A", "I-A", "B-A", "I-B", "O", "I-B"]) == [
        ("A", 0, 2), ("A", 2, 3), ("B", 3, 4), ("B", 5, 6),
    ]  # fmt: skip
    assert entities(["S-A", "B-A", "E-A", "A", "A"]) == [("A", 0, 1), ("A", 1, 3), ("A", 3, 5)]


def test_an_entity_counts_only_whole():
    true, guessed = [["B-PER", "I-PER", "B-LOC", "O"]], [["B-PER", "B-PER", "O", "B-PER"]]
    scores = tag_scores(true, guessed, true[0])
    assert scores["entities"]["PER"] == {"f1": 0, "precision": 0, "recall": 0, "count": 1}
