"""The checkpoint: an .npz archive of arrays and one piece of JSON. See docs/checkpoint.md."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rnnlab.checks import file_name
from rnnlab.errors import Damaged, UserError
from rnnlab.system.archive import Archive, arrays_are_swapped, checksums, write_archive
from rnnlab.system.atomic import write_user_file
from rnnlab.text.tokenizers import Tokenizer, tokenizer_from_json
from rnnlab.text.vocabulary import Vocabulary

FORMAT, VERSION = "lstm-theano", 5
LANGUAGE_MODEL = "language-model"
SIZE_KEYWORDS = ("word_dim", "embedding_dim", "hidden_dim")

Json = dict[str, Any]


@dataclass
class Checkpoint:
    """The contents of a .dat file: a model, and perhaps the state of the run that trained it."""

    kind: str  # what the model is for: LANGUAGE_MODEL, or the name of a task of task.py
    cell: str  # the model's name, in the form that --cell takes
    model: Json  # the keyword arguments of the model's class
    text: Json | None  # the vocabularies, any labels, and the tokenizer
    training: Json | None  # the settings and counters that --resume needs
    arrays: dict[str, np.ndarray] = field(repr=False)
    state: list[str] = field(default_factory=list)  # names of arrays that only training needs
    fingerprint: Json | None = None  # losses on fixed inputs, which identify the equations
    rule: str | None = None  # the name of the optimizer's update rule, if its state is saved

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """The model's own arrays, without the optimizer's state or other training buffers."""
        return {name: array for name, array in self.arrays.items() if name not in self.state}

    def tokenizer(self, path: str | Path) -> Tokenizer:
        """Return the saved tokenizer. `path` is this checkpoint's file, for error messages."""
        if self.text is None:
            raise UserError(
                f"{path} holds weights but no words. "
                "Give generate.py or score.py its words, one a line, with --vocabulary FILE."
            )
        with reporting_damage(path):
            return tokenizer_from_json(self.text["tokenizer"])

    def vocabulary(self, path: str | Path) -> Vocabulary:
        """Return a language model's saved vocabulary. `path` is only for error messages."""
        with reporting_damage(path):
            vocabulary = Vocabulary.from_json((self.text or {})["vocabulary"])
        return self.check_vocabulary_size(vocabulary, path)

    def check_vocabulary_size(self, vocabulary: Vocabulary, path: str | Path) -> Vocabulary:
        """Return the vocabulary, after checking that it has as many words as the model."""
        if len(vocabulary) != (words := self.model.get("word_dim", 0)):
            raise UserError(
                f"The vocabulary has {len(vocabulary):,} words, but {path} has {words:,}."
            )
        return vocabulary

    def save(self, *paths: str | Path, like: Sequence[Path] = ()) -> None:
        """Write the checkpoint to each path. No old file is replaced until all new ones are
        written.

        The new files get no wider read permissions than the existing files in `like` have.
        """
        if broken := self.first_non_finite_array():
            raise UserError(f"{paths[0]} was not written: {broken} holds NaN or infinity.")
        header = {"format": FORMAT, "version": VERSION} | vars(self)
        del header["arrays"]
        header["crc32"] = checksums(self.arrays)
        members = {"json": np.array(json.dumps(header).encode())} | self.arrays
        with ExitStack() as renamed_at_exit:
            for path in paths:
                file = renamed_at_exit.enter_context(write_user_file(file_name(path), like))
                write_archive(file, members)
                file.flush()
                os.fsync(file.fileno())  # A full disk may only be reported now.

    @classmethod
    def load(cls, path: str | Path, kind: str) -> "Checkpoint":
        """Read a checkpoint, upgrading an old format. Nothing is ever unpickled.

        `kind` is LANGUAGE_MODEL or a task's name, and a checkpoint of another kind is refused.
        """
        with open_archive(path) as archive:
            header = read_header(archive, path)
            arrays = {name: archive.read(name) for name in archive.members if name != "json"}
            if arrays_are_swapped(arrays, header.pop("crc32", {})):
                raise ValueError("arrays have each other's names")
            if any(array.dtype.kind != "f" for array in arrays.values()):
                raise ValueError("an array does not hold floats")
            if (version := header.pop("version")) < VERSION:
                from rnnlab.checkpoint.migration import migrate

                migrate(version, header, arrays)
            checkpoint = cls(arrays=arrays, **header)
            longest = max(length for array in arrays.values() for length in array.shape)
            if any((checkpoint.model.get(size) or 0) > longest for size in SIZE_KEYWORDS):
                raise ValueError("the header asks for a larger model than the arrays hold")
        if checkpoint.kind != kind:
            raise UserError(
                f"{path} is for {command_for(checkpoint.kind)}, not {command_for(kind)}."
            )
        if broken := checkpoint.first_non_finite_array():
            raise UserError(f"{path} cannot be used: its {broken} holds NaN or infinity.")
        return checkpoint

    def first_non_finite_array(self) -> str | None:
        """Return the name of an array that holds NaN or infinity, or None if there is none."""
        return next((name for name, a in self.arrays.items() if not np.isfinite(a).all()), None)


def command_for(kind: str) -> str:
    """Return the names of the commands that use this kind of checkpoint, for a message."""
    return "train.py, generate.py and score.py" if kind == LANGUAGE_MODEL else f"task.py {kind}"


def kind_of(path: Path) -> str:
    """Return LANGUAGE_MODEL or a task's name for a checkpoint, without reading its arrays."""
    with open_archive(path) as archive:
        return read_header(archive, path)["kind"]


def read_header(archive: Archive, path: str | Path) -> Json:
    """Return a checkpoint's JSON header. A file of the WildML tutorial gets one of version 0."""
    if "json" not in archive.members and {"U", "V", "W"} <= set(archive.members):
        return {"version": 0, "kind": LANGUAGE_MODEL, "text": None, "training": None}
    header = json.loads(archive.read("json").item())
    if header.pop("format") != FORMAT:
        raise ValueError("another program's archive")
    if (version := header["version"]) > VERSION:
        raise UserError(f"{path} has format version {version}. Upgrade lstm-theano to read it.")
    return header


@contextmanager
def open_archive(path: str | Path) -> Iterator[Archive]:
    """Open a checkpoint's archive. An unexpected error in the `with` block becomes `Damaged`."""
    try:
        file = file_name(path).open("rb")
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
    try:
        with file:
            yield Archive(file)
    except (UserError, MemoryError):
        raise
    except Exception as error:  # zipfile, zlib, NumPy and json each raise their own types.
        raise Damaged(
            f"{path} is not a checkpoint, or is truncated or damaged. "
            "Name a .dat file that training wrote, or copy it again."
        ) from error


@contextmanager
def reporting_damage(path: str | Path) -> Iterator[None]:
    """Within the block, report errors such as a KeyError as damage to this checkpoint."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{path} is damaged, or does not fit this model: {error}") from error
