import gzip
import math
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from speech_samples import htk_links, htk_nodes, kaldi, n_best, paths_of, random_links, read

from rnnlab.errors import UserError
from rnnlab.speech.kaldi import read_symbols
from rnnlab.speech.lattice import Lattice

HTK = """# a comment
VERSION=1.0
N=4 L=4
I=0 W=!SENT_START
I=1 W=see
I=2 W=sea
I=3 W=!SENT_END
J=0 S=0 E=1 a=-1 l=-2
J=1 S=0 E=2 a=-3 l=-4
J=2 S=1 E=3 a=-10
J=3 S=2 E=3 a=-20
"""
KALDI = "u\n0 1 1 2,1,7_7\n0 2 2 4,3,\n1 0,10,\n2 3 0 0,20,5\n3\n\n"
LIST = "u\t-11\t-2\tsee\nu\t-23\t-4\tsea\n"
SEE_OR_SEA = [("sea", -23, -4), ("see", -11, -2)]
SYMBOLS = {"0": "<eps>", "1": "see", "2": "sea"}


def only(text, *name, **options):
    [lattice] = read(text, *name, **options)
    assert isinstance(lattice, Lattice), lattice
    return lattice


@pytest.mark.parametrize("text", [HTK, KALDI, LIST], ids=["htk", "kaldi", "list"])
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n\n" + text.replace("\n", "  \n").rstrip(),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_each_format_however_it_is_saved(text, saved):
    lattice = only(saved(text), "u.lat", symbols=SYMBOLS)
    assert lattice.id == "u" and paths_of(lattice) == SEE_OR_SEA


@pytest.mark.parametrize(
    ("written", "word"),
    [
        ('"a b"', "a b"),
        ("'\"quote'", '"quote'),
        (r"\"quote", '"quote'),
        (r"\042quote", '"quote'),
        (r"caf\303\251", "café"),
        (r"a\ b\\", "a b\\"),
        ("'em", "'em"),
        ("didn't", "didn't"),
        ("c#", "c#"),
        ("x=y", "x=y"),
    ],
)
def test_htk_quoting(written, word):
    assert paths_of(only(f"N=2 L=1\nJ=0 S=0 E=1 W={written} a=-1 # note")) == [(word, -1, 0)]


@pytest.mark.parametrize(
    ("header", "fields", "acoustic", "old"),
    [
        ("base=10", "a=-1 l=-2", -math.log(10), -2 * math.log(10)),
        ("base=0", "a=0.5 l=0.25", math.log(0.5), math.log(0.25)),
        ("base=0", "a=0.5", math.log(0.5), 0),
        ("base=1", "a=-1 n=-2", -1, -2),
        ("acscale=0.5 prscale=2", "a=-1 r=-3 x=ignored", -6.5, 0),
    ],
)
def test_htk_scores_become_nats(header, fields, acoustic, old):
    [path] = paths_of(only(f"{header}\nN=2 L=1\nJ=0 S=0 E=1 W=i {fields}"))
    assert path[1:] == pytest.approx((acoustic, old), abs=1e-5)


def test_htk_start_and_end_choose_a_part_with_the_words_of_both():
    assert paths_of(only("start=1 end=3\n" + HTK)) == [("see", -10, 0)]
    assert paths_of(only("end=2\n" + HTK)) == [("sea", -3, -4)]


def test_several_lattices_in_a_file_and_their_own_weights():
    first, second = read(f"lmscale=14 wdpenalty=-3\n{HTK}UTTERANCE=next.wav\n{HTK}")
    assert (first.id, first.lm_scale, first.word_penalty) == ("in", 14, 3)
    assert (second.id, second.lm_scale, second.word_penalty) == ("next", None, None)


NOISES = "[noise] [laughter] [vocalized-noise] <NOISE> <spoken_noise> ++BREATH++ [SPEECH] {UM} sp"


def test_silences_noises_and_pronunciation_marks_are_no_words():
    line = f"u <s> !SIL i {NOISES} read(2) <sil>(2) <UNK> [unk] c++ (2) </s>"
    assert paths_of(only(line))[0][0] == "i read <UNK> [unk] c++ (2)"
    assert paths_of(only(line, silences={"read", "c++"}))[0][0] == "i <UNK> [unk] (2)"
    assert paths_of(only(f"u <s> {NOISES}", keep_noise=True))[0][0] == NOISES
    assert paths_of(only(HTK.replace("sea", "++UM++").replace("see", "see(3)"))) == [
        ("", -23, -4),
        ("see", -11, -2),
    ]
    assert paths_of(only(KALDI, symbols=SYMBOLS | {"2": "[noise]"}))[0] == ("", -23, -4)


@pytest.mark.parametrize(
    ("utterance", "id"),
    [
        ("/data/dev/u7.mfc", "u7"),
        ("dev/u7", "u7"),
        ("dev/sw.2.wav.gz", "sw.2"),
        ('"my data/u7.plp"', "u7"),
        (r"C:\data\007.mfc", "007"),
        (r"C:\\data\\u7.mfc", "u7"),
        (r"dev/caf\303\251.wav", "café"),
        ("u7.wav", "u7"),
        ("meeting.left", "meeting.left"),
        ("anna/sa1.wav", "anna/sa1.wav"),
    ],
)
def test_an_utterance_that_is_a_path_unless_the_references_have_it(utterance, id):
    assert only(f"UTTERANCE={utterance}\n{HTK}", known_ids={"anna/sa1.wav"}).id == id


def test_a_files_name_keeps_its_inner_dots():
    assert only(HTK, "sw.2.wav.lat").id == "sw.2"


def test_kaldi_without_weights_with_words_or_with_numbers_for_ids():
    lattices = read("7\n0 1 see\n1\n\n8 \n0 1 5 sea\n1 2 6 0\n1 Infinity,Infinity\n2\nempty\n0\n")
    assert [(lattice.id, paths_of(lattice)) for lattice in lattices] == [
        ("7", [("see", 0, 0)]),
        ("8", [("sea", 0, 0)]),
        ("empty", [("", 0, 0)]),
    ]


def test_a_list_that_a_spreadsheet_has_quoted():
    lattice = only('"u"\t"-1.5"\t"say ""see"""\n')
    assert (lattice.id, paths_of(lattice)) == ("u", [('say "see"', -1.5, 0)])


def test_the_columns_of_a_list():
    lattices = read("a\nb\tsee 2\nc\t-1\tsee\t\na i  do\nd\t-1\t-2\t\ne\t-1\t42\n")
    assert {lattice.id: paths_of(lattice) for lattice in lattices} == {
        "a": [("", 0, 0), ("i do", 0, 0)],
        "b": [("see 2", 0, 0)],
        "c": [("see", -1, 0)],
        "d": [("", -1, -2)],
        "e": [("42", -1, 0)],
    }


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (HTK, "S=2 E=3", "S=2 E=2", "line 11: the link from 2 to 2 is part of a cycle"),
        (HTK, "S=2 E=3", "S=2 E=9", "line 11: E=9 dangles"),
        (HTK, "S=2 E=3", "S=1 E=3", "line 7: nodes 2 and 3 could each be the end"),
        (HTK, "VERSION=1.0", "start=1 end=2", "line 2: no path"),
        (HTK, "VERSION=1.0", "start=7", "line 2: start=7 dangles"),
        (HTK, "J=3 S=2 E=3 a=-20", "", "line 3: L=4, but 3 links follow"),
        (HTK, "I=2", "I=1", "line 6: node 1 is defined twice"),
        (HTK, "S=2 ", "", "line 11: S= needs a whole number"),
        (HTK, "-20", "-2,5", "line 11: '-2,5' is not a score"),
        (HTK, "-20", "nan", "line 11: 'nan' is not a score"),
        (HTK, "-20", "inf", "line 11: a score is infinitely good"),
        (HTK, "W=sea", "sea", "line 6: 'sea' is not a field"),
        (HTK, "W=sea", "L=digits", "line 6: sub-lattices"),
        (HTK, "W=sea", r"W=\351", "line 6: the octal codes are not utf-8"),
        (HTK, "W=sea", "W=" + "a" * 2001, "line 6: a word is over the limit"),
        (HTK, "VERSION=1.0", "base=-2", "line 2: base= must be"),
        (HTK, "VERSION=1.0", "base=0", "line 8: base=0 means probabilities"),
        (KALDI, "3\n\n", "3 2 1\n3\n", "part of a cycle"),
        (KALDI, "3\n\n", "", "line 5: the link dangles"),
        (KALDI, "0 2 2", "0 2 9", "line 3: --symbols has no word with the id '9'"),
        (KALDI, "4,3,", "4,5,3,5,", "line 3: '4,5,3,5,' is not GRAPH,ACOUSTIC"),
        (KALDI, "u\n", "", "line 1: a Kaldi lattice starts with its id"),
        (KALDI, "0 2 2", "0 x 2", "line 3: 'x' is not the number of a state"),
        (LIST, "-23\t-4", "-23", "line 2: this line and line 1 differ"),
        (LIST, "-23", "loud", "line 2: 'loud' is not a score"),
        (LIST, "\t", " ", "line 1: put a tab"),
        (LIST, "u\t", "u\t1\t", "line 1: there are more columns"),
        (LIST, LIST, "\n", "holds no lattice"),
    ],
    ids=lambda value: value[:20],
)
def test_a_refusal_names_the_file_and_the_line(text, old, new, message):
    [refusal] = read(text.replace(old, new), symbols=SYMBOLS)
    assert isinstance(refusal, UserError)
    assert str(refusal).startswith("in.txt") and message in str(refusal)


def test_kaldi_needs_its_symbols_and_its_text_form():
    assert "--symbols" in str(*read(KALDI))
    assert "lattice-copy" in str(*read(b"u \xd6\xfd\xb2\x7e\x06\0\0\0vector"))
    for text, message in [("see 1\nsea 1\n", "line 2: 1 is already see"), ("1 see", "line 1")]:
        Path("words.txt").write_text(text)
        with pytest.raises(UserError, match=message):
            read_symbols("words.txt")


def test_a_long_chain_needs_no_recursion():
    chain = [(n, n + 1, "i", -1, 0) for n in range(5000)]
    assert only(htk_links(chain)).count_paths(9) == 1


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from([htk_links, htk_nodes, kaldi, n_best]), st.data())
def test_a_damaged_file_is_read_or_refused(write, data):
    text = write(random_links(0, nodes=3))
    start = data.draw(st.integers(0, len(text)))
    patch = data.draw(st.text("019-,.=\"'\\# \t\nIJSe²", max_size=3))
    results = read(text[:start] + patch + text[start + data.draw(st.integers(0, 9)) :])
    assert results and all(isinstance(found, UserError) or paths_of(found) for found in results)
