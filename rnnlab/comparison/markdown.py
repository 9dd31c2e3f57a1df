"""A table in Markdown, whose cells stay the text that they are."""

import re

from rnnlab.system.terminal import visible

MARKUP = re.compile(r"[\\`*\[\]<>&|~$]|(?<![^\W_])_|_(?![^\W_])")  # within a word, _ is no markup


def as_text(cell: str) -> str:
    return MARKUP.sub(r"\\\g<0>", visible(cell).replace("\n", r"\x0a"))


def print_table(rows: list[dict[str, str]]) -> None:
    """Without the columns that are empty."""
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    cells = [[as_text(row[name]) for name in names] for row in rows]
    widths = [max(map(len, column)) for column in zip(names, *cells, strict=True)]
    for line in (names, ["-" * width for width in widths], *cells):
        print("|", " | ".join(map(str.ljust, line, widths)), "|")
