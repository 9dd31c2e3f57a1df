import pytest
from speech_samples import SPOKEN, kaldi, paths_of, read

from rnnlab.errors import UserError

SYMBOLS = {str(n): word for n, word in enumerate(SPOKEN, 1)}
UNRELATED = "spk-1 the train was late\nspk-2 who knows\n"


def sizes(text, **options):
    return {lattice.id: lattice.count_paths(99) for lattice in read(text, **options)}


def listed(ids):
    return "".join(f"{id} we can see the {'sea' + 's' * n}\n" for n, id in enumerate(ids.split()))


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ("u1-1 u1-2 u2-1 u3-1 u3-2", {"u1": 2, "u2": 1, "u3": 2}),
        (" ".join(sorted(f"u-{n}" for n in range(1, 13))), {"u": 12}),
        ("u1-1 u2-1 u1-3 u2-2", {"u1": 2, "u2": 2}),
        ("u1-1 u1-2 u2 u2", {"u1": 2, "u2": 2}),
        ("84-121-0000-1 84-121-0000-2 84-121-0001-1", {"84-121-0000": 2, "84-121-0001": 1}),
        ("84-121-0001 84-121-0002", {"84-121-0001": 1, "84-121-0002": 1}),
        ("spk-1 spk-1 spk-2 spk-2", {"spk-1": 2, "spk-2": 2}),
        ("spk-1 spk-2 spk-3 spk-3", {"spk-1": 1, "spk-2": 1, "spk-3": 2}),
        ("anna-7 bo-12", {"anna-7": 1, "bo-12": 1}),
    ],
)
def test_only_ranks_are_cut_from_ids(ids, expected):
    assert sizes(listed(ids)) == expected


@pytest.mark.parametrize("text", [UNRELATED, listed("spk-2 spk-3"), listed("spk-1")])
def test_ambiguous_ids_need_a_flag_or_references(text):
    [refusal] = read(text)
    assert isinstance(refusal, UserError) and "--no-ranks" in str(refusal)
    ids = [line.split()[0] for line in text.splitlines()]
    assert sizes(text, ranks=True) == sizes(text, known_ids={"spk"}) == {"spk": len(ids)}
    assert sizes(text, ranks=False) == sizes(text, known_ids=ids) == dict.fromkeys(ids, 1)


def test_the_word_ids_of_nbest_to_linear():
    text = "u-1 1 2 4 \nu-2 1 2 5 \n"
    [lattice] = read(text, symbols=SYMBOLS)
    assert (lattice.id, paths_of(lattice)) == ("u", [("i do sea", 0, 0), ("i do see", 0, 0)])
    assert "--symbols" in str(*read(text))


def test_the_lattices_of_lattice_to_nbest_keep_their_scores():
    see = [(0, 1, "i", -1, -2), (1, 2, "see", -3, -4)]
    sea = [(0, 1, "i", -5, -6), (1, 2, "sea", -7, -8)]
    [lattice] = read(kaldi(see, "u-1") + kaldi(sea, "u-2"), symbols=SYMBOLS)
    assert (lattice.id, paths_of(lattice)) == ("u", [("i sea", -12, -14), ("i see", -4, -6)])
    assert lattice.first_pass_is_graph_cost
    whole = kaldi(see, "u-1") + kaldi(see + sea, "u-2") + kaldi(sea, "u-3")
    assert sizes(whole, symbols=SYMBOLS) == {"u-1": 1, "u-2": 4, "u-3": 1}
