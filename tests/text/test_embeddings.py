import gzip

import numpy as np
import pytest

from rnnlab.errors import UserError
from rnnlab.text.embeddings import read_embeddings
from rnnlab.text.vocabulary import END, MARKERS, Vocabulary

VOCABULARY = Vocabulary([*MARKERS, "paris", "the", "café", "absent"])
VECTORS = {
    "The": [9, 9, 9],
    "café": [0.5, -1, 2],
    "the": [1, 2, 3],
    "THE": [8, 8, 8],
    "Paris": [4, 5, 6],
    "\xa0": [7, 7, 7],
    END: [6, 6, 6],
}
HEADER = b"%d 3\n" % len(VECTORS)
GLOVE = "".join(f"{word} {x} {y} {z}\n" for word, (x, y, z) in VECTORS.items()).encode()
BINARY_ROWS = [word.encode() + b" " + np.array(v, "<f4").tobytes() for word, v in VECTORS.items()]

FILES = {
    "glove.txt": GLOVE + b". . . 1 1 1\n",
    "windows.txt": b"\xef\xbb\xbf" + (HEADER + GLOVE).replace(b"\n", b" \r\n") + b"\r\n",
    "cut-word.vec": b"8 3\n" + "你好".encode()[:-1] + b" 1 1 1\n" + GLOVE,
    "tabs.tsv": GLOVE.replace(b" ", b"\t"),
    "word2vec.vec": HEADER + GLOVE,
    "text-despite-its-name.bin": HEADER + GLOVE,
    "google.bin": HEADER + b"\n".join(BINARY_ROWS) + b"\n",
    "gensim.w2v": HEADER + b"".join(BINARY_ROWS),
    "glove.txt.gz": gzip.compress(GLOVE),
    "google.bin.gz": gzip.compress(HEADER + b"\n".join(BINARY_ROWS)),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_vectors(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    ids, vectors = read_embeddings(tmp_path / name, VOCABULARY)
    assert VOCABULARY.decode(ids) == ["paris", "the", "café"]
    assert vectors.dtype == np.float32
    assert vectors.tolist() == [[4, 5, 6], [1, 2, 3], [0.5, -1, 2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a 1 2\nthe 1\n", "line 2 has 1 numbers, not 2"),
        (b"a 1 2\nthe 1 2 3\n", "line 2 has 3 numbers, not 2"),
        (b"a 1 2\nthe x 2\n", "line 2: the vector of 'the' is not all numbers"),
        (b"a 1 2\nthe nan 2\n", "line 2: the vector of 'the' is not finite"),
        (b"a 1 2\nthe 1e99 2\n", "line 2: the vector of 'the' is not finite"),
        (b"1 2\nthe " + np.array([1, np.inf], "<f4").tobytes(), "vector 1: .* not finite"),
        (HEADER + b"".join(BINARY_ROWS)[:-2], "cut short or damaged at vector 7 of 7"),
        (b"some ordinary prose\n", "line 1 is not a word and its numbers"),
        (b"1 0\nthe \n", "line 2 is not a word and its numbers"),
        (b"", "holds no vectors"),
        (b"other 1 2\n", "none of the vocabulary's words"),
        ("你好 1 2\n".encode("gbk"), "--encoding"),
    ],
)
def test_a_bad_file_is_refused_with_the_place(tmp_path, content, message):
    (tmp_path / "vectors").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_embeddings(tmp_path / "vectors", VOCABULARY)


def test_the_top_of_a_larger_file_is_read_with_a_notice(tmp_path, caplog):
    (tmp_path / "top.vec").write_text("500 2\nthe 1 2\n")
    assert read_embeddings(tmp_path / "top.vec", VOCABULARY)[1].tolist() == [[1, 2]]
    assert "1 of the 500" in caplog.text
