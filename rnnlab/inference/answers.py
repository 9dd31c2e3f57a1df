"""Greedy decoding for many prompts at once, to measure a model that was trained on pairs."""

from collections.abc import Sequence

import numpy as np

from rnnlab.inference.base import LanguageModel
from rnnlab.inference.next_token import NetworkStep
from rnnlab.text.subwords import as_bytes

# A text of at most this many words and characters counts as a short answer.
MAX_ANSWER_WORDS, MAX_ANSWER_CHARACTERS = 10, 100
BATCH_SIZE = 128


def is_short_answer(text: str) -> bool:
    """Return whether a text is short enough that reproducing it exactly is a fair test."""
    return len(text) <= MAX_ANSWER_CHARACTERS and len(text.split()) <= MAX_ANSWER_WORDS


def exact_matches(model: LanguageModel, pairs: Sequence[tuple[list[str], list[str]]]) -> list[bool]:
    """Return whether greedy decoding writes each pair's answer, and then ends.

    A pair holds the tokens of a prompt, with its separator, and those of the answer. Answers are
    compared as text, because a BPE model can spell one word in several ways.
    """
    vocabulary, decode, matches = model.vocabulary, model.tokenizer.decode, []
    for top in range(0, len(pairs), BATCH_SIZE):
        prompts, answers = zip(*pairs[top : top + BATCH_SIZE], strict=True)
        texts = list(map(decode, answers))
        # Every token is at least one byte, so an answer's byte count bounds its tokens.
        limits = [len(as_bytes(text)) + 2 for text in texts]
        written = decode_greedily(model, list(map(model.prefix, prompts)), limits)
        for (*ids, last), text in zip(written, texts, strict=True):
            is_same = decode(vocabulary.decode(ids)).strip() == text.strip()
            matches.append(is_same and last == vocabulary.end)
    return matches


def decode_greedily(
    model: LanguageModel, prefixes: Sequence[list[int]], limits: Sequence[int]
) -> list[list[int]]:
    """Return the ids that follow each prefix when the likeliest token is always chosen.

    Each result stops at the end marker, or at its limit on the number of tokens. As in sampling,
    the unknown token is never chosen, and neither is an empty text.
    """
    step, end = NetworkStep(model.network), model.vocabulary.end
    banned = [*model.input_only_ids, model.vocabulary.unknown]
    paths, lengths = [list(prefix) for prefix in prefixes], np.array(list(map(len, prefixes)))
    active, states = np.arange(len(paths)), model.network.zero_state(len(paths))
    position = 0  # the number of tokens that each unfinished sequence has read
    while len(active):
        scores, states = step([paths[n][position] for n in active], states)
        position += 1
        goes_on = np.ones(len(active), bool)
        # Sequences past their prompt generate a token.
        if len(rows := np.flatnonzero(lengths[active] <= position)):
            logits = scores.full(rows)
            logits[:, banned] = -np.inf
            logits[lengths[active[rows]] == position, end] = -np.inf
            tokens = logits.argmax(axis=1).tolist()
            for row, n, token in zip(rows, active[rows].tolist(), tokens, strict=True):
                paths[n].append(token)
                goes_on[row] = token != end and len(paths[n]) - lengths[n] < limits[n]
        active, states = active[goes_on], states.compress(goes_on, axis=2)
    return [path[length:] for path, length in zip(paths, lengths, strict=True)]
