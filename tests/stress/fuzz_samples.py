"""For fuzz.py: a small, sound file of each kind that we read, with the way to read it."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from xopen import xopen

from benchmarks.common import ROOT
from rnnlab import backend
from rnnlab.checkpoint.format import LANGUAGE_MODEL, Checkpoint
from rnnlab.errors import UserError
from rnnlab.text import annotated, music, token_cache
from rnnlab.text.corpus import read_corpus
from rnnlab.text.embeddings import read_embeddings
from rnnlab.text.formats.readers import read_labelled, read_records
from rnnlab.text.tokenizers import TOKENIZERS, WhitespaceTokenizer
from rnnlab.text.vocabulary import MARKERS, Vocabulary

RELEASED = ROOT / "tests/released/v1"
TEXT = "text and vectors with no checksum"
TEXTS = [
    'Dr. Owl said, "naïve &amp; wise."',
    "The cat sat. See http://a.example",
    "猫はいる。 <s> a",
]
WORDS = Vocabulary([*MARKERS, "cat", "owl", "naïve"])


@dataclass
class Sample:
    name: str
    content: bytes
    read: Callable[[Path], object]
    family: str = TEXT
    lists_its_members: bool = False

    @property
    def has_checksums(self) -> bool:
        return self.family != TEXT


def samples(folder: Path) -> list[Sample]:
    os.environ["LSTM_THEANO_CACHE"] = str(folder / "cache")
    backend.start("cpu", compiler=False)
    return [*checkpoints(folder), cached_tokens(folder), *compressed(folder), *texts(folder)]


def checkpoints(folder: Path) -> list[Sample]:
    import utils

    found = []
    for stem, kind in (("lstm", LANGUAGE_MODEL), ("stream", LANGUAGE_MODEL), ("tag", "tag")):
        released, read = RELEASED / f"{stem}.dat", partial(model_in, kind=kind)
        Checkpoint.load(released, kind).save(path := folder / f"{stem}.dat")
        found.append(Sample(path.name, path.read_bytes(), read, "checkpoints", True))
        found.append(Sample(f"v1-{path.name}", released.read_bytes(), read, "checkpoints"))

    network = utils.LSTM_Theano(70, 16, seed=0)  # zipfile reads a small member whole in any case
    read = partial(model_in, kind=LANGUAGE_MODEL)
    utils.save_model_parameters_theano(network, path := folder / "weights.dat")
    found.append(Sample(path.name, path.read_bytes(), read, "checkpoints", True))
    for save in (np.savez, np.savez_compressed):  # the tutorial's own files
        save(path := folder / f"{save.__name__}.npz", **network.parameters.weights())
        found.append(Sample(path.name, path.read_bytes(), read, "checkpoints"))
    return found


def model_in(path: Path, kind: str) -> object:
    from model_table import MODELS
    from rnnlab.checkpoint.language_model import read_checkpoint, restore_network
    from rnntasks.task_data import TASKS

    network: Any
    if kind == LANGUAGE_MODEL:
        network = restore_network(MODELS, checkpoint := read_checkpoint(path), path)
    else:
        network = TASKS[kind].restore(checkpoint := Checkpoint.load(path, kind), path).network
    arrays = {name: array.tobytes() for name, array in network.parameters.arrays().items()}
    return repr(checkpoint), arrays


def cached_tokens(folder: Path) -> Sample:
    (source := folder / "cached.txt").write_text("\n".join(TEXTS * 200), "utf-8")
    read_corpus([source], WhitespaceTokenizer())
    (entry,) = (folder / "cache").iterdir()

    def read(path: Path) -> object:
        entry.write_bytes(path.read_bytes())
        if not (found := token_cache.load(entry.stem.removeprefix("tokens-"))):
            raise UserError("The text would be tokenized again.")
        return found.types, found.linked, [array.tolist() for array in found[2:]]

    return Sample("tokens.bin", entry.read_bytes(), read, "the token cache")


def compressed(folder: Path) -> list[Sample]:
    found = []
    for suffix in ("gz", "bz2", "xz", "zst"):
        with xopen(path := folder / f"lines.txt.{suffix}", "wb", threads=0) as file:
            file.write("\n".join(TEXTS * 9).encode())
        family = TEXT if suffix == "zst" else "compressed text"  # zstd's checksum is optional
        found.append(Sample(path.name, path.read_bytes(), documents, family))
    return found


def documents(path: Path, **options: Any) -> object:
    return [(record.line, record.document()) for _, record in read_records([path], **options)]


def tokens(path: Path, tokenizer: str) -> object:
    return read_corpus([path], TOKENIZERS[tokenizer]()).digest


def vectors(path: Path) -> object:
    return [array.tolist() for array in read_embeddings(path, WORDS)]


def texts(folder: Path) -> list[Sample]:
    lines = "\n".join(TEXTS)
    quoted = ['"' + text.replace('"', '""') + '"' for text in TEXTS]
    table = "label,text\n" + "".join(f"{n},{text}\r\n" for n, text in enumerate(quoted))
    records = [{"id": n, "post": {"text": text}} for n, text in enumerate(TEXTS)]
    cues = [f"{n}\n00:00:0{n},000 --> 00:00:0{n},900\n<i>{t}</i>" for n, t in enumerate(TEXTS, 1)]
    universal = "# text = Owls\n1-2\tOwls" + "\t_" * 8 + "\n1\tOwl\towl\tNOUN" + "\t_" * 6 + "\n\n"
    glove = "cat 0.5 -1e-3 2\nOwl 1 2 3\nnaïve -4 5.25 6\n"
    (other_side := folder / "other-side.txt").write_text(lines, "utf-8")
    nested = partial(documents, column="post.text")
    table_of: dict[str, tuple[str, Callable[[Path], object]]] = {
        "a.csv": (table, documents),
        "a.tsv": ("id\tbody\n" + "".join(f"7\t{text}\n" for text in TEXTS), documents),
        "a.jsonl": ("\n".join(map(json.dumps, records)), nested),
        "a.json": (json.dumps(records, indent=1), nested),
        "a.srt": ("\n\n".join(cues), documents),
        "export.json": (json.dumps({"name": "a", "messages": records}), documents),
        "chat.txt": ("".join(f"3/4/21, 09:10 - Ann: {text}\n" for text in TEXTS), documents),
        "unnamed-table": (table, documents),
        "paragraphs.txt": (f"{lines}\n\n  {lines}", partial(documents, format="paragraphs")),
        "nltk.txt": (lines, partial(tokens, tokenizer="nltk")),
        "whitespace.txt": (lines, partial(tokens, tokenizer="whitespace")),
        "char.txt": (lines, partial(tokens, tokenizer="char")),
        "labels.csv": (table, lambda path: list(read_labelled(path))),
        "a.conll": ("Ada B-PER\nsat O\n\n" * 3, lambda path: list(annotated.read_conll(path))),
        "a.conllu": (universal * 2, lambda path: list(annotated.read_conll(path))),
        "pairs.tsv": ("a cat\tun chat\n" * 3, lambda path: list(annotated.read_pairs(path))),
        "side.txt": (lines, lambda path: list(annotated.read_aligned(path, other_side))),
        "music.json": (
            '{"test": [[[60, 64], [], [67]]]}',
            partial(music.read_pieces, split="test"),
        ),
        "steps.txt": ("C4 Eb4 G4\n-\n[60, 64]\n", music.read_steps),
        "words.txt": ("\n".join(WORDS.words), Vocabulary.read),
        "list.txt": ("<s>\n</s>\n<unk>\ncat\nnaïve\n", Vocabulary.read_list),
        "glove.txt": (glove, vectors),
        "word2vec.txt": ("3 3\n" + glove, vectors),
    }
    found = [Sample(name, text.encode(), read) for name, (text, read) in table_of.items()]
    rows = (f"{word} ".encode() + np.arange(3, dtype="<f4").tobytes() for word in WORDS.words[-3:])
    return [*found, Sample("word2vec.bin", b"3 3\n" + b"\n".join(rows), vectors)]
