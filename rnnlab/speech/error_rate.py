"""The word error rate: the fewest edits that turn what was said into the answers, per word said."""

from collections.abc import Sequence
from typing import NamedTuple

from rnnlab.errors import UserError
from rnnlab.speech.lattice import Source, plain
from rnnlab.speech.other_formats import HEAD_LINES, refuse_other_formats
from rnnlab.text.formats.files import read_lines


class Errors(NamedTuple):
    substitutions: int = 0
    deletions: int = 0
    insertions: int = 0
    words: int = 0  # in the references

    @property
    def total(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def rate(self) -> float:
        return self.total / max(self.words, 1)

    def __str__(self) -> str:
        return (
            f"{self.rate:.2%} ({self.total:,} errors in {self.words:,} words: "
            f"{self.substitutions:,} substituted, {self.deletions:,} deleted, "
            f"{self.insertions:,} inserted)"
        )


def add_up(errors: Sequence[Errors]) -> Errors:
    return Errors(*map(sum, zip(*errors, strict=True)))


def count_errors(reference: str, answer: str) -> Errors:
    """Levenshtein's distance between the two texts' words, whatever their case."""
    said, heard = plain(reference).casefold().split(), plain(answer).casefold().split()
    row = [(j, 0) for j in range(len(heard) + 1)]  # (edits, deletions among them)
    for i, word in enumerate(said, 1):
        above, row = row, [(i, i)]
        for j, guess in enumerate(heard):
            paired = above[j][0] + (word != guess), above[j][1]
            deleted = above[j + 1][0] + 1, above[j + 1][1] + 1
            inserted = row[j][0] + 1, row[j][1]
            row.append(min(paired, deleted, inserted))
    edits, deletions = row[-1]
    insertions = deletions + len(heard) - len(said)
    return Errors(edits - deletions - insertions, deletions, insertions, len(said))


def read_references(source: Source) -> dict[str, str]:
    """From lines of `ID WORDS`. Silences and noises are left out, as they are from the answers."""
    rows = [(n, line.strip()) for n, line in read_lines(source.path, source.encoding)]
    refuse_other_formats(rows[:HEAD_LINES], source)
    references: dict[str, str] = {}
    for number, line in rows:
        if line and not line.startswith("#"):
            id, *words = line.split()
            text = " ".join(filter(None, (source.word(word, number) for word in words)))
            if references.setdefault(id, text) != text:
                raise source.fault(number, f"{id} already has another reference.")
    if not references:
        raise UserError(f'{source.path} holds no lines of "id words".')
    return references
