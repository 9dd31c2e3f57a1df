"""Choose the column of a table, or the key of a JSON object, that holds the text."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rnnlab.errors import UserError

USUAL_NAMES = frozenset(
    {"body", "text", "comment", "content", "message", "sentence", "review", "tweet"}
    | {"正文", "文本", "评论", "内容"}
)


class TextColumn(NamedTuple):
    """The user's options for choosing which column of a file to read."""

    given: str | None = None  # the value of --column
    preferred: str | None = None  # the column to read if --column is not given and the file has it
    with_ids: bool = False  # whether to read an id for each text too
    prompt: str | None = None  # the value of --prompt-column

    @property
    def number(self) -> int | None:
        """The column's position, counted from 1, if --column is a number. Otherwise None."""
        return int(given) if re.fullmatch(r"[1-9]\d{0,5}", given := self.given or "") else None

    @property
    def likely_names(self) -> frozenset[str]:
        """The lower-case names that the text column may have in a header."""
        if self.given is not None:
            return frozenset([folded(self.given)])
        return USUAL_NAMES | {folded(self.preferred)} if self.preferred else USUAL_NAMES

    def find(self, names: Sequence[str], where: str) -> int:
        """Return the index of the text column among these column names.

        It is the column that --column names, or else the preferred one, or else the only one with a
        usual name such as "text", or else the only named one. `where` starts any error message.
        """
        if self.given is not None:
            return find_column(names, self.given, where)
        if self.preferred and folded(self.preferred) in map(folded, names):
            return find_column(names, self.preferred, where)
        named = [index for index, name in enumerate(names) if name]
        if self.prompt is not None:  # Do not mistake the ids for the prompts' answers.
            named = [index for index in named if folded(names[index]) != "id"]
        found = [index for index in named if folded(names[index]) in USUAL_NAMES] or named
        if len(found) != 1:
            raise UserError(
                f"{where}: cannot tell which column holds the text. Choose one with --column "
                f"(by its number from 1, if this is no header): {_listed(names)}."
            )
        return found[0]


def find_id_column(names: Sequence[str], taken: Sequence[int], where: str) -> int:
    """Return the index of the column named "id", or else of the first column with a name. The
    columns in `taken`, which hold the text and any prompt, are excluded."""
    others = [index for index in range(len(names)) if index not in taken]
    if not others:
        raise UserError(
            f"{where}: there is no column of ids beside the text. Drop --ids, "
            "or if each line starts with an id and a space, give --format lines."
        )
    return min(others, key=lambda index: (folded(names[index]) != "id", not names[index]))


def find_column(names: Sequence[str], wanted: str, where: str) -> int:
    """Return the index of the column with this name. An exact match beats one in another case."""
    exact = [index for index, name in enumerate(names) if name == wanted]
    found = exact or [index for index, name in enumerate(names) if folded(name) == folded(wanted)]
    if not found:
        raise UserError(f"{where}: no column is named {wanted!r}. There are: {_listed(names)}.")
    if len(found) > 1:
        raise UserError(f"{where}: {len(found)} columns are named {wanted!r}. Rename all but one.")
    return found[0]


def folded(name: str) -> str:
    return name.strip().casefold()


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:60] if name) or "none"
