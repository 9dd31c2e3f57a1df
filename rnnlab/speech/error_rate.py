"""Compute the word error rate: the edit distance between the recognised words and the reference
transcript, divided by the number of reference words."""

from collections.abc import Sequence
from typing import NamedTuple

from rnnlab.errors import UserError
from rnnlab.speech.lattice import Source, normalize_text
from rnnlab.speech.unsupported_formats import HEAD_LINES, refuse_other_formats
from rnnlab.text.formats.files import read_lines


class Errors(NamedTuple):
    substitutions: int = 0
    deletions: int = 0
    insertions: int = 0
    words: int = 0  # the number of words in the reference transcripts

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


def sum_errors(errors: Sequence[Errors]) -> Errors:
    return Errors(*map(sum, zip(*errors, strict=True)))


def count_errors(reference: str, hypothesis: str) -> Errors:
    """Return the substitutions, deletions and insertions in a minimum edit of the reference's
    words into the hypothesis's, ignoring case."""
    reference_words, hypothesis_words = (
        normalize_text(reference).casefold().split(),
        normalize_text(hypothesis).casefold().split(),
    )
    # Each entry of the edit-distance table is (number of edits, how many of those are deletions).
    row = [(j, 0) for j in range(len(hypothesis_words) + 1)]
    for i, word in enumerate(reference_words, 1):
        above, row = row, [(i, i)]
        for j, guess in enumerate(hypothesis_words):
            paired = above[j][0] + (word != guess), above[j][1]
            deleted = above[j + 1][0] + 1, above[j + 1][1] + 1
            inserted = row[j][0] + 1, row[j][1]
            row.append(min(paired, deleted, inserted))
    edits, deletions = row[-1]
    insertions = deletions + len(hypothesis_words) - len(reference_words)
    return Errors(edits - deletions - insertions, deletions, insertions, len(reference_words))


def read_references(source: Source) -> dict[str, str]:
    """Return the reference transcript of each utterance id, from a file of `ID WORDS` lines.
    Silences and noises are removed, as they are from the hypotheses."""
    rows = [(n, line.strip()) for n, line in read_lines(source.path, source.encoding)]
    refuse_other_formats(rows[:HEAD_LINES], source)
    references: dict[str, str] = {}
    for number, line in rows:
        if line and not line.startswith("#"):
            id, *words = line.split()
            text = " ".join(filter(None, (source.word(word, number) for word in words)))
            if references.setdefault(id, text) != text:
                raise source.error_at(number, f"{id} already has another reference.")
    if not references:
        raise UserError(f'{source.path} holds no lines of "id words".')
    return references
