"""Sampling a batch of sentences from a network, one token at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rnnlab.graph.interfaces import Network
from rnnlab.inference import MIN_SAMPLES_FOR_KERNELS
from rnnlab.inference.constraints import DecodingConstraints, PartialSamples
from rnnlab.inference.next_token import NetworkStep, Scores
from rnnlab.inference.rejection import UNDECIDED, draw_by_rejection, head_weights
from rnnlab.inference.sampler import Sampler, draw_weighted
from rnnlab.inference.word_completion import Completion, first_inputs

MAX_BATCH_SIZE = 1024
MAX_LOGITS_AT_ONCE = 8_200_000  # This limits the batch size of a model with a large vocabulary.


def sample(
    model: Network,
    prefix: Sequence[int],
    count: int,
    constraints: DecodingConstraints,
    sampler: Sampler,
    rng: np.random.Generator,
    completions: Sequence[Completion] = (),
) -> Iterator[list[int]]:
    """Yield `count` lists of ids that continue the prefix.

    Each ends with the end marker, unless it was cut short. If there are `completions` of a
    half-typed word, each list starts with one of them.
    """
    step = NetworkStep(model, use_kernels=count >= MIN_SAMPLES_FOR_KERNELS)
    start = step.read(prefix[:-1])
    completions = completions or [Completion()]
    logprobs = np.array([completion.logprob for completion in completions])

    def draw(how_many: int, constraints: DecodingConstraints) -> list[list[int]]:
        choices = np.zeros(how_many, int)
        if len(completions) > 1:
            choices = sampler.draw(np.tile(logprobs, (how_many, 1)), rng)
        chosen = [completions[n] for n in choices]
        tokens, states = first_inputs(step, prefix[-1], start, chosen)
        samples = constraints.begin(chosen)
        paths, is_active = samples.paths, ~constraints.must_stop(samples)
        # Samples with the same tokens so far share a group number, and are computed only once.
        groups: np.ndarray | None = choices
        while len(rows := is_active.nonzero()[0]):
            if len(rows) < len(tokens):
                samples, tokens, states = samples.take(rows), tokens[rows], states.take(rows, 2)
            if groups is None:
                scores, states = step(tokens, states)
            else:
                keys = groups[rows] * model.word_dim + tokens
                scores, states = step.run_distinct(tokens, states, keys)
            constraints.start_next_sentences(step, scores, states, samples)
            tokens, groups = draw_next(scores, samples, constraints, sampler, rng), scores.groups
            is_active = constraints.extend(samples, tokens, states)
            is_active &= ~constraints.must_stop(samples)
        return paths

    # A sample with no letter is drawn again, twice. Only then is a letter forced, because a new
    # sample reads better than a row of "!" that is made to go on.
    free, has_letter = replace(constraints, has_letter=None), constraints.has_letter
    # An adaptive softmax rarely computes all its logits, so a larger batch fits in memory.
    rows_in_memory = MAX_LOGITS_AT_ONCE // model.word_dim * (4 if step.graph.tails else 1)
    batch_size = max(1, min(MAX_BATCH_SIZE, rows_in_memory))
    for done in range(0, count, batch_size):
        sentences = draw(min(batch_size, count - done), free)
        for again in () if has_letter is None else (free, free, constraints):
            rows = [n for n, ids in enumerate(sentences) if not constraints.contains_letter(ids)]
            if not rows:
                break
            for row, ids in zip(rows, draw(len(rows), again), strict=True):
                sentences[row] = ids
        yield from sentences


def draw_next(
    scores: Scores,
    samples: PartialSamples,
    constraints: DecodingConstraints,
    sampler: Sampler,
    rng: np.random.Generator,
) -> np.ndarray:
    """Sample each row's next token, computing as few of an adaptive softmax's tails as possible."""
    if not scores.step:
        constraints.apply(scores.head, samples)
        return sampler.draw(scores.head, rng)

    def restrict(part: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
        constraints.apply_to_each_token(part, samples.take(rows), columns)

    tokens, end_floor = np.full(len(scores.head), UNDECIDED), np.zeros(len(scores.head))
    needs_all = constraints.need_all_scores(samples)
    if len(rows := (~needs_all).nonzero()[0]):
        tokens[rows] = draw_by_rejection(scores, rows, sampler, restrict, rng)
    if len(rows := needs_all.nonzero()[0]):
        # Most of these samples have finished their last sentence. The softmax's head alone gives a
        # lower bound on their probability of ending, so that part of the draw needs no tail.
        floor = least_end_probability(scores, rows, samples, constraints, sampler)
        if not sampler.keeps_all_tokens:  # Above top-p, the end marker is the only token kept.
            floor = floor > max(0.5, sampler.top_p or 1)
        end_floor[rows] = floor
        tokens[rows[rng.random(len(rows)) < floor]] = constraints.end
    undecided = (tokens == UNDECIDED).nonzero()[0]
    height = max(1, MAX_LOGITS_AT_ONCE // len(scores.step.graph.head_columns))
    for top in range(0, len(undecided), height):
        logprobs = scores.full(rows := undecided[top : top + height])
        constraints.apply(logprobs, samples.take(rows))
        if end_floor[rows].any():  # Draw without the end probability that was already tried.
            weights = sampler.weights(logprobs, logprobs.max(axis=1, keepdims=True))
            remainder = weights[:, constraints.end] - end_floor[rows] * weights.sum(axis=1)
            weights[:, constraints.end] = remainder.clip(min=0)
            tokens[rows] = draw_weighted(weights, rng)
        else:
            tokens[rows] = sampler.draw(logprobs, rng)
    return tokens


def least_end_probability(
    scores: Scores,
    rows: np.ndarray,
    samples: PartialSamples,
    constraints: DecodingConstraints,
    sampler: Sampler,
) -> np.ndarray:
    """Return a lower bound on each row's probability of ending, from an adaptive softmax's head.

    It is the probability after the constraints and the temperature, and before top-k or top-p.
    """
    assert scores.step
    graph, head, samples = scores.step.graph, scores.head[rows], samples.take(rows)
    end = graph.head_columns[constraints.end]
    if end < 0 or sampler.is_greedy or constraints.may_raise_scores:
        return np.zeros(len(rows))
    constraints.merge_next_sentence_into_end(head, samples, graph.head_ids)
    constraints.apply_to_each_token(head, samples, graph.head_columns)
    weights = head_weights(head, head.max(axis=1, keepdims=True), graph, sampler)
    return weights[:, end] / weights.sum(axis=1)
