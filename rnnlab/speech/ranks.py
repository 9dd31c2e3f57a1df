"""Kaldi's lattice-to-nbest gives each hypothesis an id of its own: utt-1, utt-2 and so on."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import chain, islice, pairwise
from statistics import mean
from types import ModuleType

from rnnlab.errors import UserError
from rnnlab.speech import lists
from rnnlab.speech.lattice import SENTENCE_END, Source, id_of
from rnnlab.text.formats.files import Block

RANKED = re.compile(r"(.+)-([0-9]{1,9})")
SAMPLE_PAIRS, SAMPLE_LETTERS = 100, 200
MIN_SIMILARITY = 0.6  # rival hypotheses share most of their letters, and two utterances under half

Ranked = dict[str, list[tuple[str, Block]]]  # each utterance's hypotheses, with their ranks


def utterances(
    blocks: Iterator[Block], reader: ModuleType, source: Source
) -> Iterator[tuple[str | None, list[Block]]]:
    """Each utterance's id and hypotheses. Where an id holds no rank, None and its block alone."""
    seen: list[Block] = []
    unranked: list[Block] = []
    ranked: Ranked = {}
    for block in blocks:
        seen.append(block)
        match = RANKED.fullmatch(id_of(block))
        if match and reader.is_one_hypothesis(block):
            ranked.setdefault(match[1], []).append((match[2], block))
        elif match or reader is not lists:  # whole lattices need not be kept in memory
            break
        else:
            unranked.append(block)
    else:
        if ranked and _are_ranks(ranked, reader, source):
            yield from ((id, [block for _, block in rivals]) for id, rivals in ranked.items())
            seen = unranked
    yield from ((None, [block]) for block in chain(seen, blocks))


def _are_ranks(ranked: Ranked, reader: ModuleType, source: Source) -> bool:
    if source.ranks is not None:
        return source.ranks
    whole = [(id, rank) for id, rivals in ranked.items() for rank, _ in rivals]
    if any(f"{id}-{rank}" in source.known_ids for id, rank in whole):
        return False
    if any(id in source.known_ids for id in ranked):
        return True
    if any(rank != str(int(rank)) for _, rank in whole):  # Kaldi pads none with zeros
        return False
    from_one = all(min(int(rank) for rank, _ in rivals) == 1 for rivals in ranked.values())
    if from_one == (len(whole) > len(ranked) and _are_alike(ranked, reader, source)):
        return from_one
    id, rank = whole[0]
    raise UserError(
        f"{source.path}: {id}-{rank} may be an utterance, or hypothesis {rank} of {id}. "
        "Give --no-ranks for the first, or --ranks for the second."
    )


def _are_alike(ranked: Ranked, reader: ModuleType, source: Source) -> bool:
    def text(block: Block) -> str:
        words = reader.parse(block, source).words
        return " ".join(word for word in words if word != SENTENCE_END)[:SAMPLE_LETTERS]

    pairs = (pair for rivals in ranked.values() for pair in pairwise(rivals))
    similarities = (
        SequenceMatcher(None, text(first), text(second), autojunk=False).ratio()
        for (_, first), (_, second) in islice(pairs, SAMPLE_PAIRS)
    )
    return mean(similarities) >= MIN_SIMILARITY
