"""Counting baselines: a unigram model, and interpolated Kneser-Ney."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

Gram = tuple[int, ...]


def unigram_perplexity(train: Iterable[np.ndarray], held_out: Iterable[np.ndarray]) -> float:
    seen, asked = (np.concatenate([s[1:] for s in part]) for part in (train, held_out))
    counts = np.bincount(seen, minlength=asked.max() + 1).clip(1)
    return float(np.exp(-np.log(counts[asked] / counts.sum()).mean()))


class KneserNey:
    """With three discounts for each order (Chen and Goodman 1998). Sentences have both markers."""

    def __init__(self, sentences: Iterable[np.ndarray], order: int, words: int) -> None:
        self.order, self.words = order, words
        counts: list[Counter[Gram]] = [Counter() for _ in range(order + 1)]
        for gram in self.grams(sentences):
            counts[len(gram)][gram] += 1
        for n in range(order, 1, -1):  # a shorter gram counts the words that it was seen after
            counts[n - 1].update(gram[1:] for gram in counts[n])

        self.kept: dict[Gram, float] = {}
        self.totals: dict[Gram, float] = defaultdict(float)
        self.spared: dict[Gram, float] = defaultdict(float)
        for grams in counts[1:]:
            discounts = estimate_discounts(Counter(grams.values()))
            for gram, count in grams.items():
                discount = discounts[min(count, 3) - 1]
                self.kept[gram] = count - discount
                self.totals[gram[:-1]] += count
                self.spared[gram[:-1]] += discount

    def grams(self, sentences: Iterable[np.ndarray]) -> Iterator[Gram]:
        for ids in (tuple(sentence.tolist()) for sentence in sentences):
            yield from (ids[max(0, end - self.order) : end] for end in range(2, len(ids) + 1))

    def probability(self, gram: Gram) -> float:
        shorter = self.probability(gram[1:]) if len(gram) > 1 else 1 / self.words
        if (context := gram[:-1]) not in self.totals:
            return shorter
        return (self.kept.get(gram, 0) + self.spared[context] * shorter) / self.totals[context]

    def perplexity(self, sentences: Iterable[np.ndarray]) -> float:
        return math.exp(-np.mean([math.log(self.probability(g)) for g in self.grams(sentences)]))


def estimate_discounts(n: Counter[int]) -> list[float]:
    """From n[k], the number of grams with count k. Too few rare ones give no estimate."""
    if all(n[k] for k in (1, 2, 3, 4)):
        Y = n[1] / (n[1] + 2 * n[2])
        discounts = [k - (k + 1) * Y * n[k + 1] / n[k] for k in (1, 2, 3)]
        if min(discounts) > 0:
            return discounts
    return [0.5, 1.0, 1.5]
