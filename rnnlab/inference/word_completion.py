"""Letting a BPE model finish the word that a prompt ends in, which is known as token healing.

A prompt that ends in "lant" may be split as "▁l", "ant". In training, those pieces were never the
start of "lantern", which has a piece of its own, so the model would not finish that word. Instead
the prompt's last word is taken back, and the model chooses among all the ways in which the
tokenizer could split a word that starts with those characters.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from rnnlab.inference.base import LanguageModel
from rnnlab.inference.next_token import NetworkStep, normalize
from rnnlab.text.subwords import as_bytes, split_pieces


class Completion(NamedTuple):
    """Token ids that spell a prompt's last word. The last token may go beyond what was typed."""

    ids: tuple[int, ...] = ()
    logprob: float = 0.0  # The log-probability of the ids, given the rest of the prompt.
    adds_text: bool = False


def find_completions(model: LanguageModel, prefix: Sequence[int], typed: str) -> list[Completion]:
    """Return every way to spell a word that starts with `typed`, with the likeliest first.

    `prefix` has the ids before that word. Each way ends at the token that covers the last typed
    character. BPE splits the start of a word alike whether or not the later pieces follow, so
    each way is the usual split of some start of `typed`, and then one more token.
    """
    assert model.tokenizer.pieces
    step, vocabulary, found = NetworkStep(model.network), model.vocabulary, []
    start = step.read(prefix[:-1])

    @cache
    def after(ids: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Return log p(these ids, then each possible next token), and the hidden state after
        them."""
        before, states = after(ids[:-1]) if ids else (None, start)
        logits, states = step.logits([(*prefix, *ids)[-1]], states)
        return normalize(logits, 0 if before is None else before[ids[-1]])[0], states

    def add(ids: tuple[int, ...], adds_text: bool) -> None:
        for length in range(len(ids)):  # Filling the cache in order keeps the recursion shallow.
            logprobs, _ = after(ids[:length])
        found.append(Completion(ids, float(logprobs[ids[-1]]), adds_text))

    add(tuple(vocabulary.encode(split_pieces(model.tokenizer.pieces, typed))), adds_text=False)
    longest = max(map(len, model.spellings))
    for cut in range(max(0, len(typed) - longest), len(typed)):
        first = vocabulary.encode(split_pieces(model.tokenizer.pieces, typed[:cut]))
        rest = as_bytes(typed[cut:])
        for token, spelling in enumerate(model.spellings):
            if spelling.startswith(rest) and spelling != rest:
                add((*first, token), adds_text=True)
    return sorted(found, key=lambda completion: -completion.logprob)


def first_inputs(
    step: NetworkStep, token: int, states: np.ndarray, completions: Sequence[Completion]
) -> tuple[np.ndarray, np.ndarray]:
    """Return a batch's first tokens and hidden states, one for each way to finish a prompt's word.

    `token` is the last id before the completions, and `states` is the hidden state before it.
    """
    inputs = [(token, *completion.ids) for completion in completions]
    states_after = {ids: step.read(ids, states) for ids in {ids[:-1] for ids in inputs}}
    all_states = np.concatenate([states_after[ids[:-1]] for ids in inputs], axis=2)
    return np.array([ids[-1] for ids in inputs]), all_states
