"""--tokenizer byte, and bits per character for every model that can spell all text."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest

import compare
import generate
import score
import train
import utils
from rnnlab.text.formats import raw
from rnnlab.text.tokenizers import ByteTokenizer

pytestmark = pytest.mark.usefixtures("kernels")

ODD = b"\xef\xbb\xbfSee http://a.b &amp; <eos>\r\n\n \n\xff\xfe\0 caf\xc3\xa9 \xe2\x96\x81 \t\n"
SMALL = "--hidden-dim", 6, "--batch-size", 4, "--epochs", 1
BYTES = *SMALL, "--tokenizer", "byte", "--stream"


def last_report(name):
    return json.loads(Path(f"{name}.log.jsonl").read_text().splitlines()[-1])


@pytest.mark.parametrize("ending", [b"", b"\r", b"x" * 10_003], ids=len)
def test_each_byte_is_one_token(command, ending):
    Path("a.csv").write_bytes(data := ODD * 9 + bytes(range(256)) + b"\n" + ending)
    run = command(train, "--data", "a.csv", "--valid", "a.csv", *BYTES, "--output", "m.dat")
    assert (
        f"({len(data):,} tokens) to train on" in run.err and f"of {len(data):,} tokens" in run.err
    )
    scored = command(score, "m.dat", "a.csv", "--json", "--words")
    rows = list(map(json.loads, scored.out.splitlines()))
    assert sum(row["tokens"] for row in rows) == len(data)
    assert "".join(row["text"] for row in rows).encode(errors="surrogateescape") == data
    bits = -sum(row["logprob"] for row in rows) / math.log(2) / len(data)
    assert f"per byte: {bits:.4f}" in scored.err and f" {len(data)} bytes)" in scored.err
    assert last_report("m")["valid_bits_per_byte"] == pytest.approx(bits, abs=1e-5)

    model = utils.load("m.dat")
    ids = model.vocabulary.encode(model.tokenizer.encode(data.decode(errors="surrogateescape")))
    whole = model.network.ce_error([model.vocabulary.end, *ids[:-1]], ids)
    assert whole / math.log(2) / len(data) == pytest.approx(bits, abs=1e-5)


def test_nothing_is_lost_to_the_split_or_the_reader(command, monkeypatch):
    monkeypatch.setattr(raw, "READ_BYTES", 7)
    monkeypatch.setattr(raw, "MAX_RECORD_CHARACTERS", 10)
    Path("a").write_bytes(data := ODD * 40)
    read = "".join(line for lines in raw.raw_lines("a") for _, line in lines)
    assert ByteTokenizer().decode(ByteTokenizer().encode(read)) == data.decode(
        errors="surrogateescape"
    )
    assert read.encode(errors="surrogateescape") == data
    log = command(train, "--data", "a", *BYTES, "--output", "m.dat").err
    trained = int(re.search(r"\(([\d,]+) tokens\)", log)[1].replace(",", ""))
    assert 0.95 * len(data) <= trained < 0.96 * len(data)
    assert command(generate, "m.dat", "--prompt", "See\ncaf", "-n", 1).out.startswith("See\ncaf")


@pytest.mark.parametrize("flag", [["--column", "a"], ["--clean"], ["--vocabulary-size", 99]])
def test_a_flag_that_would_change_the_bytes_is_refused(command, comments, flag):
    assert "as it is" in command.refusal(train, "--data", comments, *BYTES, *flag)


def test_bytes_characters_and_pieces_stand_in_one_table(command, comments):
    Path("valid.txt").write_text(text := "The cat sees the hen.\nI love the owl.\n", "utf-8")
    kinds = {"byte": [], "char": [], "bpe": ["--keep-case"], "lower": ["--no-keep-case"]}
    for name, flags in kinds.items():
        flags = [*flags, "--tokenizer", name.replace("lower", "char"), "--valid", "valid.txt"]
        command(train, "--data", comments, *SMALL, *flags, "--output", f"{name}.dat")
        nats = -sum(s.logprob for s in utils.load(f"{name}.dat").scores(text.splitlines(True)))
        bits = last_report(name)["valid_bits_per_character"]
        assert bits == pytest.approx(nats / math.log(2) / len(text), abs=1e-4)

    def rows(*arguments):
        return list(map(json.loads, command(compare, *arguments, "--json").out.splitlines()))

    files = [f"{name}.dat" for name in kinds]
    assert [row["table"] for row in rows(*files)] == [1, 1, 1, 2]
    fair = rows(*files[:3], "--data", "valid.txt")
    assert [row["verdict"] for row in fair].count("best") == 1
    for row in fair:
        assert row["data_bits_per_byte"] == pytest.approx(row["bits_per_byte"], abs=1e-4)
        assert row["perplexity"] is row["data_perplexity"] is None
    unfair = rows(*files, "--data", "valid.txt")
    assert [(row["data_lines_changed"], row["verdict"]) for row in unfair][2:] == [
        (0, None),
        (2, None),
    ]
    assert "has changed 2 of the lines" in command(score, "lower.dat", "valid.txt").err

    Path("new.txt").write_text("I €\n", "utf-8")
    nats = -utils.load("char.dat").score("I €", unknown_penalty=0)
    assert (
        f"character: {(nats / np.log(2) + 24) / 4:.4f}" in command(score, "char.dat", "new.txt").err
    )
