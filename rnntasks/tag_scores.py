"""How well tags agree: by whole entity as conlleval counts them, and by word."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from typing import Any

OUTSIDE = "O"
UNTYPED = "_"  # the one type of bare B and I, as seqeval names it

# The ways to write a tag's place in its entity, each tried on the whole tag set.
PLACE = "(?P<place>[BIMELSU])"
SPELLINGS = [re.compile(f"{PLACE}(?:[-_](?P<kind>.+))?"), re.compile(f"(?P<kind>.+)[-_]{PLACE}")]
PREFIXED = re.compile("(?P<place>[BIELSU])-(?P<kind>.+)")  # for a set that mixes in plain tags
GOES_ON, LEAVES_OPEN = "IMEL", "BIM"

Tags = Sequence[Sequence[str]]  # for each sentence
Scheme = Mapping[str, tuple[str, str]]  # for each tag, its place and its type
Span = tuple[str, int, int, int]  # an entity: its type, its start and end, and its sentence


def scheme_of(tags: Collection[str]) -> Scheme:
    """("B", "PER") for "B-PER". A plain tag goes on with any like it before it."""
    inside = set(tags) - {OUTSIDE}
    spelling = next((s for s in SPELLINGS if _spells_all(s, inside)), PREFIXED)
    matches = {tag: spelling.fullmatch(tag) for tag in (*inside, OUTSIDE)}
    return {
        tag: (match["place"], match["kind"] or UNTYPED) if match else ("I", tag)
        for tag, match in matches.items()
    }


def _spells_all(spelling: re.Pattern[str], tags: Set[str]) -> bool:
    places = {match["place"] if (match := spelling.fullmatch(tag)) else None for tag in tags}
    return None not in places and not places.isdisjoint("BI")


def headline(true: Tags, known: Collection[str] = ()) -> str:
    """The figure that suits these tags. Some parts of speech have an O too, but a rare one."""
    tags = [tag for sentence in true for tag in sentence]
    scheme = scheme_of({*known, *tags})
    marks_spans = any(kind != tag for tag, (_, kind) in scheme.items())
    return "entity_f1" if marks_spans or 4 * tags.count(OUTSIDE) >= len(tags) else "accuracy"


def entities(tags: Sequence[str], scheme: Scheme | None = None) -> list[tuple[str, int, int]]:
    """(type, first, past the last) for each entity of a sentence."""
    scheme = scheme or scheme_of(tags)
    found: list[tuple[str, int, int]] = []
    open_type = None
    for position, (place, kind) in enumerate(scheme[tag] for tag in tags):
        if kind == open_type and place in GOES_ON:
            found[-1] = kind, found[-1][1], position + 1
        elif kind != OUTSIDE:
            found.append((kind, position, position + 1))
        open_type = kind if kind != OUTSIDE and place in LEAVES_OPEN else None
    return found


def agreement(true: Set[object], guessed: Set[object]) -> dict[str, float]:
    right = len(true & guessed)
    return {
        "f1": 2 * right / max(1, len(true) + len(guessed)),
        "precision": right / max(1, len(guessed)),
        "recall": right / max(1, len(true)),
    }


def tag_scores(
    true: Tags, guessed: Tags, known: Collection[str], lead: str | None = None
) -> dict[str, Any]:
    """All the figures, starting with `lead`, which is by default the `headline` of these tags."""
    scheme = scheme_of({*known, *(tag for tags in (*true, *guessed) for tag in tags)})
    wanted, found = _spans(true, scheme), _spans(guessed, scheme)
    figures: dict[str, Any] = {}
    if (lead or headline(true, known)) == "entity_f1":
        figures = {f"entity_{name}": value for name, value in agreement(wanted, found).items()}
        figures["entity_count"] = len(wanted)
    words = set(_placed(true))
    figures["accuracy"] = len(words & set(_placed(guessed))) / max(1, len(words))
    figures["words"] = len(words)
    return figures | {"entities": _by_type(wanted, found)}


def _placed(sentences: Tags) -> Iterator[tuple[int, int, str]]:
    return ((n, t, tag) for n, tags in enumerate(sentences) for t, tag in enumerate(tags))


def _spans(sentences: Tags, scheme: Scheme) -> set[Span]:
    return {(*entity, n) for n, tags in enumerate(sentences) for entity in entities(tags, scheme)}


def _by_type(wanted: Set[Span], found: Set[Span]) -> dict[str, dict[str, float]]:
    sides: dict[str, tuple[set[Span], set[Span]]] = defaultdict(lambda: (set(), set()))
    for side, spans in enumerate((wanted, found)):
        for span in spans:
            sides[span[0]][side].add(span)
    return {
        kind: agreement(*sides[kind]) | {"count": len(sides[kind][0])} for kind in sorted(sides)
    }
