import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rnnlab.errors import UserError
from rnnlab.text import corpus as corpus_module
from rnnlab.text import spool, token_cache
from rnnlab.text.corpus import read_corpus
from rnnlab.text.formats.files import MAX_SENTENCE_TOKENS
from rnnlab.text.sentences import Sentences
from rnnlab.text.tokenizer_choice import suitable_tokenizer
from rnnlab.text.tokenizers import BLOG_RULES, NltkTokenizer, WhitespaceTokenizer
from rnnlab.text.vocabulary import END, START, UNKNOWN

AS_IS = WhitespaceTokenizer(markers=False, rules=BLOG_RULES)
ENVIRONMENT = {"PYTHONPATH": str(Path(__file__).parents[2])}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LSTM_THEANO_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def save(tmp_path):
    def save(content, name="a.txt"):
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return save


@pytest.fixture
def with_workers(monkeypatch):
    monkeypatch.setattr(spool, "CHUNK_CHARACTERS", 40)
    monkeypatch.setattr(corpus_module, "usable_cores", lambda: 2)


def spelled(corpus, vocabulary=None):
    vocabulary = vocabulary or corpus.vocabulary(10_000)
    return [" ".join(vocabulary.decode(ids[1:-1])) for ids in corpus.encode(vocabulary)]


def two_sentence_comments(count):
    return "body\n" + "".join(f'"first doc{n}\nsecond doc{n}"\n' for n in range(count))


def test_sentences():
    sentences = Sentences.from_lengths([1, 2, 3, 4, 5, 6], [2, 0, 1, 3])
    assert (sentences.ids.dtype, sentences.offsets.dtype) == (np.int32, np.int64)
    assert (len(sentences), sentences.lengths.tolist()) == (4, [2, 0, 1, 3])
    assert sentences[-1].tolist() == [4, 5, 6]
    assert [ids.tolist() for ids in sentences.select([3, 1, 0, 0])] == [
        [4, 5, 6],
        [],
        [1, 2],
        [1, 2],
    ]
    assert list(sentences.select([])) == list(Sentences.from_lengths([], [])) == []


def test_several_files_are_one_corpus(save, monkeypatch):
    monkeypatch.setattr(corpus_module, "BLOCK_SENTENCES", 2)
    paths = [save("body\nb a\na\n", "a.csv"), save('{"text": "c a b"}', "b.jsonl")]
    corpus = read_corpus(paths, AS_IS)
    vocabulary = corpus.vocabulary(6)
    assert [vocabulary.decode(ids) for ids in corpus.encode(vocabulary)] == [
        [START, "b", "a", END],
        [START, "a", END],
        [START, UNKNOWN, "a", "b", END],
    ]


def test_a_marker_in_a_comment_stays_text(save):
    assert spelled(read_corpus([save(f"a {END} b")], AS_IS)) == [f"a {UNKNOWN} b"]
    assert spelled(read_corpus([save(f"a {END} b")], NltkTokenizer())) == ["a sentence_end b"]


def test_the_digest_follows_tokens_and_boundaries_only(save):
    def digest(content):
        return read_corpus([save(content, "a.csv")], AS_IS).digest

    assert digest("body\na b\nc\n") == digest("\ufeffid;Text\r\n1;a  b\r\n\r\n2;c")
    others = ["body\na b\nc\n", "body\na b\nd\n", "body\na\nb c\n", 'body\n"a b\nc"\n']
    assert len(set(map(digest, others))) == 4


@pytest.mark.parametrize("content", ["", "body\n", "body\nonly http://example.org\n"])
def test_an_empty_corpus_is_refused(save, content):
    with pytest.raises(UserError, match="no sentences in .*a.csv"):
        read_corpus([save(content, "a.csv")], WhitespaceTokenizer(lowercase=True, drop_links=True))


def test_whole_documents_are_held_out_and_not_counted(save):
    corpus = read_corpus([save(two_sentence_comments(100), "a.csv")], AS_IS)
    train, held = corpus.split(0.1, 1000)
    assert (len(train), len(held)) == (182, 18)
    assert sorted(spelled(train) + spelled(held)) == sorted(spelled(corpus))
    assert set(spelled(held, train.vocabulary(1000))) == {f"first {UNKNOWN}", f"second {UNKNOWN}"}
    assert corpus.split(0.1, 1000)[1].digest == held.digest != train.digest
    assert len(corpus.split(0.1, 7)[1]) == 6
    assert len(corpus.split(0.001, 1000)[1]) == 2
    assert corpus.split(0, 1000) == (corpus, None)


def test_a_small_corpus_spares_nothing(save):
    corpus = read_corpus([save(two_sentence_comments(9), "a.csv")], AS_IS)
    assert corpus.split(0.5, 1000) == (corpus, None)


def test_workers_give_what_one_process_gives(save, request):
    path = save(two_sentence_comments(50), "a.csv")
    alone = read_corpus([path], AS_IS)
    request.getfixturevalue("with_workers")
    assert read_corpus([path], AS_IS).digest == alone.digest


def test_a_worker_names_the_line_of_a_long_sentence(save, with_workers):
    path = save("a short one\n" * 30 + "a " * (MAX_SENTENCE_TOKENS + 1))
    with pytest.raises(UserError, match="a.txt, line 31: .*limit"):
        read_corpus([path], AS_IS)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_workers_need_no_main_guard_and_die_with_their_parent(save):
    script = """
import time
from rnnlab.system.workers import parallel_map
for _ in parallel_map(time.sleep, [0.1, 20, 20], workers=2):
    print("working", flush=True)
"""
    command = [sys.executable, save(script, "script.py")]
    with subprocess.Popen(command, env=os.environ | ENVIRONMENT, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"working\n"
        parent.send_signal(signal.SIGKILL)
        parent.communicate(timeout=10)  # the pipe stays open while any worker lives


def test_a_second_run_has_the_notices_but_not_nltk(save, caplog):
    caplog.set_level("INFO")
    path = save("今天天气很好。\n我们去公园吧。\n", "a.csv")
    digest = read_corpus([path], NltkTokenizer()).digest
    script = """
import logging, sys
from rnnlab.text.corpus import read_corpus
from rnnlab.text.tokenizers import NltkTokenizer
logging.basicConfig(level="INFO")
print(read_corpus(sys.argv[1:], NltkTokenizer()).digest, "nltk" in sys.modules)
"""
    command = [sys.executable, "-c", script, path]
    again = subprocess.run(command, env=os.environ | ENVIRONMENT, capture_output=True, text=True)
    assert again.stdout.split() == [digest, "False"]
    for notices in (caplog.text, again.stderr):
        assert notices.count("no header") == 1


def test_the_cache_follows_the_text_and_the_options(save):
    assert spelled(read_corpus([save("A b")], AS_IS)) == ["A b"]
    assert spelled(read_corpus([save("A c")], AS_IS)) == ["A c"]
    assert spelled(
        read_corpus([save("A c")], WhitespaceTokenizer(lowercase=True, drop_links=True))
    ) == ["a c"]


def test_a_damaged_or_unwritable_cache_is_no_error(save, cache, monkeypatch):
    path = save("a b\nc")
    digest = read_corpus([path], AS_IS).digest
    (entry,) = cache.iterdir()
    for damaged in (entry.read_bytes()[:200], entry.read_bytes().replace(b'"a"', b'"z"'), b""):
        entry.write_bytes(damaged)
        assert read_corpus([path], AS_IS).digest == digest
    monkeypatch.setenv("LSTM_THEANO_CACHE", str(path / "under a file"))
    assert read_corpus([path], AS_IS).digest == digest


def test_the_cache_drops_what_was_used_longest_ago(save, cache, monkeypatch):
    def entry_of(text):
        before = set(cache.glob("*"))
        read_corpus([save(text)], AS_IS)
        return set(cache.glob("*")) - before

    (first,), (second,) = entry_of("a b"), entry_of("c d")
    (other := cache / "notes.txt").write_text("not the cache's own")
    for age, path in enumerate([other, first, second]):
        os.utime(path, (age, age))
    monkeypatch.setattr(token_cache, "MAX_BYTES", 1.5 * first.stat().st_size)
    assert not entry_of("a b")
    (third,) = entry_of("e f")
    assert set(cache.iterdir()) == {other, first, third}
    monkeypatch.setattr(token_cache, "MAX_BYTES", 10)
    (larger_than_the_limit,) = entry_of("g h")
    assert set(cache.iterdir()) == {other, larger_than_the_limit}


def test_every_run_says_what_links_cost(save, caplog):
    caplog.set_level("INFO")
    path = save("Read http://example.org now. Or not.\nTry www.example.org today.")
    for _ in range(2):
        assert len(read_corpus([path], NltkTokenizer())) == 1
    assert caplog.text.count("left out 2 sentences with a link; --keep-links") == 2


def test_a_folder_stands_for_its_files_and_gets_one_notice(save, tmp_path, caplog):
    caplog.set_level("INFO")
    for folder in ("all/b", "all/.git", "none"):
        (tmp_path / folder).mkdir(parents=True)
    save("body\nfirst\n", "all/a.csv")
    save("hidden", "all/.git/config")
    save('{"text": "second"}', "all/b/2")
    save('{"text": "third"}', "all/c")
    assert spelled(read_corpus([tmp_path / "all"], AS_IS)) == ["first", "second", "third"]
    assert caplog.text.count("is read as JSON Lines") == 1
    with pytest.raises(UserError, match="holds no files"):
        read_corpus([tmp_path / "none"], AS_IS)


def test_blank_lines_can_count_but_are_never_all_that_is_held_out(save):
    tokenizer = WhitespaceTokenizer(blank_lines=True)
    corpus = read_corpus([save(" \n a <unk> \n\nb\n \n")], tokenizer)
    assert spelled(corpus) == ["", f"a {UNKNOWN}", "", "b", ""]
    assert corpus.documents.tolist() == [0, 0, 1, 1, 1]
    assert len(corpus.oov_counts(corpus.vocabulary(5))) == 1
    assert len(read_corpus([save("body\na\n\nb\n", "a.csv")], tokenizer)) == 2


def test_tokenized_text_and_chinese_get_their_own_tokenizers():
    assert suitable_tokenizer(["the <unk> sat on a <unk> mat"])[0] == "whitespace"
    assert suitable_tokenizer(["今天天气很好。", "我们去公园吧。"])[0] == "char"


@pytest.mark.parametrize("between", ["\n", " "], ids=["documents", "one document"])
def test_no_copy_of_what_is_held_out_is_learnt(save, between):
    text = between.join([f"This is number n{n} here." for n in range(100)] * 7)
    train, held = read_corpus([save(text)], NltkTokenizer(), "lines").split(0.05, 1000)
    assert 4 <= len(held) == len(set(spelled(held))) <= 5 and len(train) == (100 - len(held)) * 7
    assert set(spelled(train)).isdisjoint(spelled(held))


@pytest.mark.parametrize("short_ones", [0, 30])
def test_a_long_document_gives_up_its_end(save, short_ones):
    lines = [f"Short s{n} one." for n in range(short_ones)]
    lines.append(" ".join(f"This is number n{n} here." for n in range(2000 - short_ones)))
    corpus = read_corpus([save("\n".join(lines))], NltkTokenizer(), "lines")
    train, held = corpus.split(0.05, 1000)
    assert (spelled(train), spelled(held)) == (spelled(corpus)[:1900], spelled(corpus)[1900:])
