"""Scores predicted tags: per word, and per whole entity as the conlleval script counts them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from typing import Any

OUTSIDE = "O"
UNTYPED = "_"  # the entity type of bare B and I tags, named as in seqeval

# A tag gives a word's place in its entity (Begin, Inside, End, ...) before or after the entity's
# type, as in B-PER or PER-B. The first spelling that fits the whole tag set is used.
PLACE = "(?P<place>[BIMELSU])"
SPELLINGS = [re.compile(f"{PLACE}(?:[-_](?P<kind>.+))?"), re.compile(f"(?P<kind>.+)[-_]{PLACE}")]
# The fallback pattern, for a tag set that mixes tags such as B-PER with plain ones such as PER.
PREFIXED = re.compile("(?P<place>[BIELSU])-(?P<kind>.+)")
CONTINUES_ENTITY, LEAVES_OPEN = "IMEL", "BIM"

Tags = Sequence[Sequence[str]]  # a list of tags for each sentence
Scheme = Mapping[str, tuple[str, str]]  # maps a tag to its place in an entity and the entity's type
Span = tuple[str, int, int, int]  # an entity: (type, start, end, sentence number)


def scheme_of(tags: Collection[str]) -> Scheme:
    """Return each tag's position in its entity and its type, such as ("B", "PER") for "B-PER".

    A plain tag such as "PER" gets the place "I", so a run of equal tags is one entity.
    """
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
    """Return the main metric for these tags: "entity_f1" if they mark entities, else "accuracy".

    Plain tags count as entities if at least a quarter are "O". Some part-of-speech tag sets have an
    "O" too, but it is rare there.
    """
    tags = [tag for sentence in true for tag in sentence]
    scheme = scheme_of({*known, *tags})
    marks_spans = any(kind != tag for tag, (_, kind) in scheme.items())
    return "entity_f1" if marks_spans or 4 * tags.count(OUTSIDE) >= len(tags) else "accuracy"


def entities(tags: Sequence[str], scheme: Scheme | None = None) -> list[tuple[str, int, int]]:
    """Return each entity in a sentence's tags as (type, start, end), with the end exclusive."""
    scheme = scheme or scheme_of(tags)
    found: list[tuple[str, int, int]] = []
    open_type = None
    for position, (place, kind) in enumerate(scheme[tag] for tag in tags):
        if kind == open_type and place in CONTINUES_ENTITY:
            found[-1] = kind, found[-1][1], position + 1
        elif kind != OUTSIDE:
            found.append((kind, position, position + 1))
        open_type = kind if kind != OUTSIDE and place in LEAVES_OPEN else None
    return found


def precision_recall_f1(true: Set[object], predicted: Set[object]) -> dict[str, float]:
    right = len(true & predicted)
    return {
        "f1": 2 * right / max(1, len(true) + len(predicted)),
        "precision": right / max(1, len(predicted)),
        "recall": right / max(1, len(true)),
    }


def tag_scores(
    true: Tags, predicted: Tags, known: Collection[str], main_metric: str | None = None
) -> dict[str, Any]:
    """Return the accuracy and the entity metrics of predicted tags.

    The overall entity metrics come first, and are included only if `main_metric` is "entity_f1". By
    default the main metric is chosen from the true tags. `known` lists the model's tags.
    """
    scheme = scheme_of({*known, *(tag for tags in (*true, *predicted) for tag in tags)})
    wanted, found = _spans(true, scheme), _spans(predicted, scheme)
    metrics: dict[str, Any] = {}
    if (main_metric or headline(true, known)) == "entity_f1":
        metrics = {
            f"entity_{name}": value for name, value in precision_recall_f1(wanted, found).items()
        }
        metrics["entity_count"] = len(wanted)
    words = set(_tags_with_positions(true))
    metrics["accuracy"] = len(words & set(_tags_with_positions(predicted))) / max(1, len(words))
    metrics["words"] = len(words)
    return metrics | {"entities": _by_type(wanted, found)}


def _tags_with_positions(sentences: Tags) -> Iterator[tuple[int, int, str]]:
    return ((n, t, tag) for n, tags in enumerate(sentences) for t, tag in enumerate(tags))


def _spans(sentences: Tags, scheme: Scheme) -> set[Span]:
    return {(*entity, n) for n, tags in enumerate(sentences) for entity in entities(tags, scheme)}


def _by_type(wanted: Set[Span], found: Set[Span]) -> dict[str, dict[str, float]]:
    sides: dict[str, tuple[set[Span], set[Span]]] = defaultdict(lambda: (set(), set()))
    for side, spans in enumerate((wanted, found)):
        for span in spans:
            sides[span[0]][side].add(span)
    return {
        kind: precision_recall_f1(*sides[kind]) | {"count": len(sides[kind][0])}
        for kind in sorted(sides)
    }
