"""Scoring a text as the continuation of a prompt: its log-probability, and greedy accuracy."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from os.path import commonprefix
from typing import NamedTuple

import numpy as np

from rnnlab.errors import UserError
from rnnlab.inference.answers import exact_matches
from rnnlab.inference.base import LanguageModel
from rnnlab.inference.constraints import DecodingConstraints
from rnnlab.inference.prompt import Prompt
from rnnlab.inference.sampler import Sampler
from rnnlab.inference.sampling import sample
from rnnlab.inference.scorer import Scorer
from rnnlab.inference.scoring import Score
from rnnlab.text.formats.readers import Record
from rnnlab.text.prompts import BadPrompt, encode_text
from rnnlab.text.spool import text_for_tokenizer
from rnnlab.text.subwords import SPACE, as_bytes
from rnnlab.text.tokenizers.base import SentenceTooLong, within_limit
from rnnlab.text.vocabulary import END

MAX_LENGTH_GROUPS = 12  # Accuracy is reported for at most this many ranges of prompt lengths.


class Reading(NamedTuple):
    """One way to tokenize a prompt together with the text that follows it."""

    sentences: list[list[str]]
    context: int  # How many of the tokens and end markers belong to the prompt alone.
    # For BPE: the log-probability of the prompt's last word, to subtract from the text's score.
    open_word_logprob: float = 0.0


def read_pair(model: LanguageModel, row: Record, path: str) -> tuple[Prompt, str]:
    """Return a table row's tokenized prompt and its text. An error names the file and the line."""
    text = text_for_tokenizer(model.tokenizer, row) if model.has_prompts else row.text
    try:
        return Prompt.read(model, row.prompt, warn=False), text.strip()
    except (BadPrompt, SentenceTooLong) as error:
        raise UserError(f"{path}, line {row.line}: {error}") from None


def score_continuations(scorer: Scorer, pairs: Sequence[tuple[Prompt, str]]) -> list[Score]:
    """Return a `Score` with log p(text | prompt), end markers included, for each pair."""
    readings = [possible_readings(prompt, text) for prompt, text in pairs]
    lines = [("", reading.sentences) for reading in chain(*readings)]
    scores, results = iter(scorer.score_separately(lines)), []
    for (_, text), candidates in zip(pairs, readings, strict=True):
        scored = [(next(scores), reading) for reading in candidates]
        whole, (_, context, open_word_logprob) = max(scored, key=lambda each: each[0].logprob)
        words = whole.words[context:]
        words[0] = words[0][0], words[0][1] - open_word_logprob
        is_unknown = whole.is_unknown[context:]
        penalty = scorer.total_penalty(words, is_unknown)
        results.append(Score(text, words, is_unknown, penalty))
    return results


def possible_readings(prompt: Prompt, text: str) -> list[Reading]:
    """Return the possible tokenizations of a prompt followed by a text.

    A word model starts a new word with the text. For other models, the text may also finish the
    prompt's last word. So if neither has a space where they meet, as in the cells of a table, there
    are two readings: with a space between them, and without.
    """
    model, tokenizer = prompt.model, prompt.model.tokenizer
    if prompt.condition:
        tokens = within_limit([*prompt.condition, *encode_text(tokenizer, text)], text)
        return [Reading([tokens], len(prompt.condition))]
    if not prompt.tokens:
        context = sum(len(sentence) + 1 for sentence in prompt.finished)
        ends = [] if tokenizer.adds_ends else ["\n"]
        finished = [sentence + ends for sentence in prompt.finished]
        return [Reading(finished + (model.read_line(text)[1] or [[]]), context)]
    if not tokenizer.splits_words:
        return [join_words(prompt, text)]
    is_spaced = prompt.text[-1].isspace() or not text[:1].strip()
    may_add_space = not is_spaced and SPACE in model.vocabulary
    return [join_characters(prompt, each) for each in [text, " " + text][: 1 + may_add_space]]


def join_words(prompt: Prompt, text: str) -> Reading:
    """Tokenize a prompt and a text for a word model, as it would read them in one line."""
    sentences = prompt.model.split(f"{prompt.text} {text}")
    # What follows can change how a full stop is split, so characters are counted and not tokens.
    remaining, context = sum(map(len, chain(*prompt.finished, prompt.tokens))), 0
    for sentence in sentences:
        for token in sentence:
            remaining, context = remaining - len(token), context + 1
            if remaining <= 0:
                return Reading(sentences, context)
        context += 1
    return Reading(sentences, context - 1)


def join_characters(prompt: Prompt, text: str) -> Reading:
    """Tokenize the prompt followed directly by the text, for a character, byte or BPE model."""
    model, logprob = prompt.model, 0.0
    sentences = model.read_line(prompt.text + text)[1]
    end = [END] if model.tokenizer.adds_ends else []
    tokens = [token for sentence in sentences for token in sentence + end]
    # Unless the text shows that the prompt's last word is complete, a BPE token may straddle both.
    reopened = prompt.reopen_last_word() if text[:1].strip() else prompt
    given = [token for sentence in prompt.finished for token in sentence + (end or ["\n"])]
    given += reopened.tokens
    context = min(len(commonprefix([given, tokens])), len(tokens) - 1)
    if reopened.open_word and tokens[context] != END:
        logprob = float(np.logaddexp.reduce([each.logprob for each in reopened.completions]))
    return Reading(sentences, context, logprob)


def greedy_matches(model: LanguageModel, pairs: Iterable[tuple[Prompt, str]]) -> list[bool]:
    """Return, for each (prompt, answer), whether greedy decoding gives exactly that answer.

    The mean of the result is the exact-match accuracy. Answers are compared as the model's tokens,
    so case does not matter to a model that lower-cases. The model must also end at the right place.
    """
    if model.has_prompts:
        tokenized = [([*p.condition], encode_text(model.tokenizer, text)) for p, text in pairs]
        return exact_matches(model, tokenized)
    vocabulary, greedy, rng = model.vocabulary, Sampler(temperature=0), np.random.default_rng(0)
    banned, matches = [*model.input_only_ids, vocabulary.unknown], []
    for typed, answer in pairs:
        prompt = typed.close_if_complete(by_punctuation=False).reopen_last_word()
        # Every token is at least one byte, so an answer's byte count bounds its tokens.
        constraints = DecodingConstraints(
            vocabulary.end, banned, max_length=len(as_bytes(answer)) + 2
        )
        constraints = replace(constraints, banned_first=prompt.banned_first())
        (ids,) = sample(model.network, prompt.ids, 1, constraints, greedy, rng, prompt.completions)
        written, expected = (
            model.tokenizer.encode(each.strip()) for each in (prompt.continuation(ids), answer)
        )
        matches.append(ids[-1] == vocabulary.end and written == expected)
    return matches


def accuracy_by_length(results: Sequence[tuple[int, bool]]) -> dict[range, list[bool]]:
    """Group (prompt length, whether the answer was right) into ranges of lengths, in order."""
    lengths = {length for length, _ in results}
    shortest, span = min(lengths), max(lengths) - min(lengths) + 1
    width = 1 if len(lengths) <= MAX_LENGTH_GROUPS else -(-span // MAX_LENGTH_GROUPS)
    groups: dict[range, list[bool]] = {}
    for length, is_right in sorted(results):
        first = length - (length - shortest) % width
        groups.setdefault(range(first, first + width), []).append(is_right)
    return groups
