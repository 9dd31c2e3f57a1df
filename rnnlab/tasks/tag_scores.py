"""F1 for tags, by token and by whole entity."""

import re
from collections.abc import Collection, Sequence, Set
from typing import Any

OUTSIDE = "O"
PERSON = {"per", "pers", "person"}
PREFIXED = re.compile(r"([BIESUL])-(.+)")

Tags = Sequence[Sequence[str]]  # for each sentence


def parts(tag: str) -> tuple[str, str]:
    """("B", "PER") from "B-PER". A tag with no prefix goes on with any like it before it."""
    match = PREFIXED.fullmatch(tag)
    return (match[1], match[2]) if match else ("I", tag)


def entities(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    """(type, first, past the last) for each entity of a sentence in BIO, BIOES or plain tags."""
    found: list[tuple[str, int, int]] = []
    open_type = None
    for position, (prefix, kind) in enumerate(map(parts, tags)):
        if kind == open_type and prefix in "IEL":
            found[-1] = kind, found[-1][1], position + 1
        elif kind != OUTSIDE:
            found.append((kind, position, position + 1))
        open_type = kind if kind != OUTSIDE and prefix in "BI" else None
    return found


def agreement(true: Set[Any], guessed: Set[Any]) -> dict[str, float]:
    right = len(true & guessed)
    return {
        "f1": 2 * right / max(1, len(true) + len(guessed)),
        "precision": right / max(1, len(guessed)),
        "recall": right / max(1, len(true)),
    }


def tag_scores(true: Tags, guessed: Tags, known: Collection[str]) -> dict[str, Any]:
    """`f1` is by token: for persons if a known tag means one, else for all tags but O."""
    types = {parts(tag)[1] for tag in known} - {OUTSIDE}
    persons = {kind for kind in types if kind.lower() in PERSON}

    def tokens(sentences: Tags) -> set[tuple[int, int, str]]:
        found = ((n, t, parts(tag)[1]) for n, s in enumerate(sentences) for t, tag in enumerate(s))
        if persons:
            return {(n, t, "") for n, t, kind in found if kind.lower() in PERSON}
        return {token for token in found if token[2] != OUTSIDE}

    true_spans, guessed_spans = (
        {(*entity, n) for n, tags in enumerate(sentences) for entity in entities(tags)}
        for sentences in (true, guessed)
    )
    by_type = {}
    for kind in sorted({span[0] for span in true_spans | guessed_spans}):
        wanted, found = (
            {s for s in spans if s[0] == kind} for spans in (true_spans, guessed_spans)
        )
        by_type[kind] = agreement(wanted, found) | {"count": len(wanted)}
    scope = ", ".join(sorted(persons)) or "all tags but O"
    return agreement(tokens(true), tokens(guessed)) | {"of": scope, "entities": by_type}
