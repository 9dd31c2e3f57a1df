"""A glance at text that is about to be learnt as prose, for signs that it is something else."""

import re
from collections.abc import Sequence
from itertools import pairwise

from rnnlab.text.blocks import TIMING
from rnnlab.text.json_records import ASSIGNMENT
from rnnlab.text.tables import USUAL_NAMES

GLANCE_LINES = 200
GLANCE_CHARACTERS = 1_000  # of a line
JSON_START = re.compile(r'\[\s*(\{\s*"[^"]*"\s*:|"[^"]*"\s*[,\]])|\{\s*"[^"]*"\s*:')
DATE = re.compile(r"\W{0,2}\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}(\b|T)")
CLOCK = re.compile(r"\W{0,2}\d{1,2}:\d\d\b")
WRAPPED_WIDTHS = range(40, 121)


def other_format(top: Sequence[str]) -> str | None:
    """What to tell the user, if a file's first lines are plainly not a document each."""
    top = [line[:GLANCE_CHARACTERS].strip() for line in top]
    filled = list(filter(None, top))
    if not filled:
        return None
    if all(line.startswith("{") and JSON_START.match(line) for line in filled):
        return "looks like JSON Lines. To learn only its texts, give --format jsonl"
    if ASSIGNMENT.match(filled[0]) or JSON_START.match("".join(filled[:3])):
        return "looks like JSON. To learn only its texts, give --format json"
    if any(TIMING.match(line) for line in filled[:10]):
        return "looks like subtitles. To learn only their words, give --format srt"
    if _is_header(filled[0]):
        kind = "tsv" if "\t" in filled[0] else "csv"
        return f"looks like a table. To learn only its text column, give --format {kind}"
    for pattern, stamp in ((DATE, "date"), (CLOCK, "time")):
        stamped = sum(bool(pattern.match(line)) for line in filled)
        if stamped > max(1, len(filled) / 2):
            share = "every line starts" if stamped == len(filled) else "most lines start"
            return (
                f"looks like a chat log: {share} with a {stamp}, and those and the names will be "
                "learnt as words. Cut them off, or if they are meant, give --format lines"
            )
    if _is_wrapped(top, filled):
        return "looks like wrapped paragraphs. To join their lines, give --format paragraphs"
    return None


def other_tokenizer(sample: str) -> str | None:
    """What to tell the user, if text does not suit the English tokenizer."""
    if len(re.findall("[\u4e00-\u9fff]", sample)) > 2 * len(re.findall("[A-Za-z]+", sample)):
        return "is mostly Chinese: try --tokenizer chinese or char"
    if len(re.findall(r"(?<!\S)(?:<unk>|</?s>|@-@)(?!\S)", sample)) > 1 + len(sample) / 10_000:
        return "has the markers of tokenized text, such as <unk>: try --tokenizer whitespace"
    return None


def _is_header(line: str) -> bool:
    names = [name.strip('"').casefold() for name in re.split("[\t;,|]", line)]
    return all(" " not in name for name in names) and not USUAL_NAMES.isdisjoint(names)


def _is_wrapped(top: list[str], filled: list[str]) -> bool:
    """Many lines stop in the middle of a sentence, just where the next word would not fit."""
    width = sorted(map(len, filled))[len(filled) * 95 // 100]
    if width not in WRAPPED_WIDTHS or not any(line.endswith((".", "!", "?")) for line in filled):
        return False
    broken = sum(
        below[:1].islower()
        and not line.endswith((".", "!", "?"))
        and len(line) + len(below.split()[0]) >= 0.85 * width
        for line, below in pairwise(top)
    )
    return broken >= max(2, len(filled) / 4)
