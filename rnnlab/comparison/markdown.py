"""Printing a Markdown table, with its cells escaped so that they are shown literally."""

import re

from rnnlab.system.terminal import escape_controls

# The characters to escape in Markdown. An underscore inside a word needs no escape.
MARKUP = re.compile(r"[\\`*\[\]<>&|~$]|(?<![^\W_])_|_(?![^\W_])")


def escape(cell: str) -> str:
    """Return the text with Markdown syntax, line breaks and control characters escaped."""
    return MARKUP.sub(r"\\\g<0>", escape_controls(cell).replace("\n", r"\x0a"))


def print_table(rows: list[dict[str, str]]) -> None:
    """Print the rows as an aligned table, leaving out any column that is empty in every row."""
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    cells = [[escape(row[name]) for name in names] for row in rows]
    widths = [max(map(len, column)) for column in zip(names, *cells, strict=True)]
    for line in (names, ["-" * width for width in widths], *cells):
        print("|", " | ".join(map(str.ljust, line, widths)), "|")
