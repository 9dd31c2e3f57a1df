from itertools import count, islice

import numpy as np
import pytest
from seqeval import scheme as seqeval_schemes
from seqeval.metrics import classification_report

from rnntasks.tag_scores import entities, headline, tag_scores

# The places of a lone word and of a first, an inner and a last one.
PLACES = {"IOB2": "BBII", "IOE2": "EIIE", "IOBES": "SBIE", "BILOU": "UBIL"}
PLACES |= {"IOB1": PLACES["IOB2"], "IOE1": PLACES["IOE2"]}
TYPES = ["PER", "LOC", "WORK-OF-ART"]


def well_formed(rng, scheme):
    lone, first, inner, last = PLACES[scheme]
    tags = []
    while len(tags) < 6:
        length, kind = rng.integers(4), rng.choice(TYPES)
        places = lone if length == 1 else first + inner * (length - 2) + last
        tags += [f"{place}-{kind}" for place in places] if length else ["O"]
    if scheme in ("IOB1", "IOE1"):  # these mark an edge only between two entities of one type
        edge, beside = ("B", ["O", *tags]) if scheme == "IOB1" else ("E", [*tags[1:], "O"])
        tags = [
            "I" + tag[1:] if tag[0] == edge and tag[1:] != other[1:] else tag
            for tag, other in zip(tags, beside, strict=False)
        ]
    return tags


def assert_equal_to_seqeval(true, guessed, spelling=str, **options):
    ours = tag_scores(true, guessed, {tag for tags in true for tag in tags})
    respelt = ([list(map(spelling, tags)) for tags in side] for side in (true, guessed))
    report = classification_report(*respelt, output_dict=True, zero_division=0, **options)
    names = {"f1": "f1-score", "precision": "precision", "recall": "recall", "count": "support"}
    assert 0 < ours["entity_f1"] < 1
    for name, theirs in names.items():
        assert ours[f"entity_{name}"] == pytest.approx(report["micro avg"][theirs])
        for kind, row in ours["entities"].items():
            assert row[name] == pytest.approx(report[kind][theirs])


@pytest.mark.parametrize("scheme", ["IOB1", "IOB2", "IOE1", "IOE2", "IOBES", "BILOU"])
def test_well_formed_tags_score_as_in_seqeval(scheme):
    rng = np.random.default_rng(0)
    drawn = (well_formed(rng, scheme) for _ in count())
    sentences = list(islice((tags for tags in drawn if len(tags) == 6), 400))
    true, guessed = sentences[:200], sentences[200:]
    if scheme != "BILOU":  # which seqeval knows only in its strict mode
        assert_equal_to_seqeval(true, guessed)
    if scheme != "IOE1":  # in which its strict mode misses an E at the start
        strict = {"mode": "strict", "scheme": getattr(seqeval_schemes, scheme)}
        assert_equal_to_seqeval(true, guessed, **strict)


@pytest.mark.parametrize("places", ["BI", "IE", "BIES", "BILU", "BMES"])
@pytest.mark.parametrize("typed", ["{}-PER {}-LOC", "{}"])
def test_any_tags_score_as_in_conlleval(places, typed):
    tags = ["O", *(form.format(place) for form in typed.split() for place in places)]
    true, guessed = np.random.default_rng(1).choice(tags, (2, 200, 7)).tolist()
    as_iobes = {"U": "S", "L": "E", "M": "I"}
    assert_equal_to_seqeval(true, guessed, lambda tag: as_iobes.get(tag[0], tag[0]) + tag[1:])


@pytest.mark.parametrize(
    "tags", ["B-X M-X E-X O S-X", "B_X I_X I_X O B_X", "X-B X-I X-I O X-B", "X X X O X"]
)
def test_each_spelling_of_the_same_entities(tags):
    assert entities(tags.split()) == [("X", 0, 3), ("X", 4, 5)]


@pytest.mark.parametrize(
    ("tags", "figure"),
    [
        ("B-NP I-NP B-VP", "entity_f1"),
        ("B E S", "entity_f1"),
        ("PER O O", "entity_f1"),
        ("DT NN NN -LRB-", "accuracy"),
        ("O V D N S E", "accuracy"),
    ],
)
def test_the_headline_suits_the_tags(tags, figure):
    sentences = [tags.split()]
    assert headline(sentences) == next(iter(tag_scores(sentences, sentences, []))) == figure


def test_the_accuracy_stands_beside_the_headline():
    scores = tag_scores([["DT", "NN", "NN", "VB"]], [["DT", "NN", "VB", "VB"]], ["DT", "NN", "VB"])
    assert (scores["accuracy"], scores["words"]) == (0.75, 4)
    assert scores["entities"]["NN"]["count"] == 1 and "entity_f1" not in scores
    bare = tag_scores([["B", "I", "O"]], [["B", "B", "O"]], ["B", "I", "O"])
    assert (bare["entity_f1"], bare["entity_count"]) == (0, 1)
