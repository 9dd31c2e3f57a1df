"""Group hypotheses whose ids end in a rank, such as utt-1 and utt-2, into one utterance.

Kaldi's lattice-to-nbest writes such ids.
"""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import chain, islice, pairwise
from statistics import mean
from types import ModuleType

from rnnlab.errors import UserError
from rnnlab.speech import nbest
from rnnlab.speech.lattice import SENTENCE_END, Source, id_of
from rnnlab.text.formats.files import Block

RANKED = re.compile(r"(.+)-([0-9]{1,9})")
SAMPLE_PAIRS, SAMPLE_LETTERS = 100, 200
# Texts at least this similar are taken for hypotheses of one utterance, not for separate ones.
MIN_SIMILARITY = 0.6

Ranked = dict[str, list[tuple[str, Block]]]  # each utterance's hypotheses, with their ranks


def utterances(
    blocks: Iterator[Block], reader: ModuleType, source: Source
) -> Iterator[tuple[str | None, list[Block]]]:
    """Yield (utterance id, blocks of lines) for each group of ranked hypotheses. For a block
    whose id has no rank, yield (None, [block])."""
    seen: list[Block] = []
    unranked: list[Block] = []
    ranked: Ranked = {}
    for block in blocks:
        seen.append(block)
        match = RANKED.fullmatch(id_of(block))
        if match and reader.is_one_hypothesis(block):
            ranked.setdefault(match[1], []).append((match[2], block))
        # The file holds full lattices, not n-best entries, so stop looking for ranks.
        elif match or reader is not nbest:
            break
        else:
            unranked.append(block)
    else:
        if ranked and _are_ranks(ranked, reader, source):
            yield from (
                (id, [block for _, block in hypotheses]) for id, hypotheses in ranked.items()
            )
            seen = unranked
    yield from ((None, [block]) for block in chain(seen, blocks))


def _are_ranks(ranked: Ranked, reader: ModuleType, source: Source) -> bool:
    """Return whether ids such as utt-1 and utt-2 are n-best ranks of one utterance.

    Raises a UserError if that is ambiguous.
    """
    if source.ranks is not None:
        return source.ranks
    ids_and_ranks = [(id, rank) for id, hypotheses in ranked.items() for rank, _ in hypotheses]
    if any(f"{id}-{rank}" in source.known_ids for id, rank in ids_and_ranks):
        return False
    if any(id in source.known_ids for id in ranked):
        return True
    # Kaldi's n-best ranks have no leading zeros, so utt-01 is an utterance of its own.
    if any(rank != str(int(rank)) for _, rank in ids_and_ranks):
        return False
    from_one = all(min(int(rank) for rank, _ in hypotheses) == 1 for hypotheses in ranked.values())
    if from_one == (len(ids_and_ranks) > len(ranked) and _are_alike(ranked, reader, source)):
        return from_one
    id, rank = ids_and_ranks[0]
    raise UserError(
        f"{source.path}: {id}-{rank} may be an utterance, or hypothesis {rank} of {id}. "
        "Give --no-ranks for the first, or --ranks for the second."
    )


def _are_alike(ranked: Ranked, reader: ModuleType, source: Source) -> bool:
    def text(block: Block) -> str:
        words = reader.parse(block, source).words
        return " ".join(word for word in words if word != SENTENCE_END)[:SAMPLE_LETTERS]

    pairs = (pair for hypotheses in ranked.values() for pair in pairwise(hypotheses))
    similarities = (
        SequenceMatcher(None, text(first), text(second), autojunk=False).ratio()
        for (_, first), (_, second) in islice(pairs, SAMPLE_PAIRS)
    )
    return mean(similarities) >= MIN_SIMILARITY
