"""The word sequences explored in one lattice, cached so that each is scored only once."""

from collections.abc import Generator, Iterable
from typing import TypeVar
from weakref import ref

import numpy as np

from rnnlab.speech.lattice import SENTENCE_END, Lattice
from rnnlab.speech.ngram import NGram
from rnnlab.speech.prefixes import Prefix, PrefixScorer
from rnnlab.speech.score_combination import ScoreCombiner, WordScores

Result = TypeVar("Result")
# A generator that yields the token prefixes that it needs the network to score, and finally returns
# a result. This lets the searches of many lattices share one batch.
Batched = Generator[list[Prefix], None, Result]


class History:
    """A sequence of words, stored as its last word and a link to the sequence before it.

    `scores` holds the last word's log-probabilities, and `word_total` is that word's weighted
    contribution to a path's score.
    """

    __slots__ = (
        *("parent", "word", "scores", "word_total", "recent"),
        *("prefix", "ngram_state", "children", "__weakref__"),
    )

    def __init__(self, parent: "History | None", word: str, prefix: Prefix) -> None:
        self.parent, self.word, self.prefix = parent, word, prefix
        self.scores, self.word_total = NO_SCORES, 0.0
        # the last words; lattice paths that share them are merged
        self.recent: tuple[str, ...] = ()
        self.ngram_state: object = None  # the n-gram model's state
        self.children: dict[str, ref[History]] = {}

    def steps(self) -> list["History"]:
        """Return each prefix of this word sequence, from its first word to the whole sequence."""
        steps, history = [], self
        while history.parent:
            steps.append(history)
            history = history.parent
        return steps[::-1]


NO_SCORES = WordScores(0.0)
Extension = tuple[History, str]


class Histories:
    """Extends word sequences in one lattice, and scores each new word with the language models."""

    def __init__(
        self,
        lattice: Lattice,
        scorer: PrefixScorer,
        ngram: NGram | None,
        mix: ScoreCombiner,
        unknown_penalty: float,
        recent_words: int,
    ) -> None:
        self.ngram, self.mix, self.recent_words = ngram, mix, recent_words
        columns: dict[int, int] = {}  # each token id's index among the lattice's tokens

        def columns_of(tokens: list[int]) -> list[int]:
            return [columns.setdefault(token, len(columns)) for token in tokens]

        speller, keep_case = scorer.speller, lattice.has_both_cases
        # For each word, its possible token sequences, each with a penalty for unknown tokens.
        self.spellings = {
            word: [
                (columns_of(tokens), unknown_penalty * tokens.count(scorer.vocabulary.unknown))
                for tokens in speller.spellings(word, keep_case)
            ]
            for word in lattice.words
        }
        self.between_words = columns_of(scorer.between_words)
        self.ngram_forms = {
            word: ngram.known(speller.forms(word), keep_case or mix.subtracts_ngram)
            for word in lattice.words
            if ngram
        }

        tokens = np.array(list(columns))
        self.empty = History(None, "", scorer.sentence_start(tokens))
        self.no_context = History(None, "", scorer.no_context(tokens))
        if ngram:
            self.empty.ngram_state = ngram.sentence_start
            self.no_context.ngram_state = ngram.no_context

    def extend(self, wanted: Iterable[Extension]) -> Batched[dict[Extension, History]]:
        """Append and score words: return the longer word sequence for each (sequence, word) pair.

        Each word is scored in its likeliest letter case after that sequence.

        This is a generator. Each time it yields prefixes to be scored, every word advances one
        token.
        """
        found, unfinished = {}, []
        best: dict[Extension, tuple[Prefix, float]] = {}
        for history, word in dict.fromkeys(wanted):
            known = history.children.get(word)
            if child := known and known():
                found[history, word] = child
            else:
                is_inside = history is not self.empty and word != SENTENCE_END
                for columns, penalty in self.spellings[word]:
                    columns = self.between_words + columns if is_inside else columns
                    unfinished.append((history, word, columns, history.prefix, -penalty))

        position = 0
        while unfinished:
            if unscored := [prefix for *_, prefix, _ in unfinished if prefix.logprobs is None]:
                yield list(dict.fromkeys(unscored))
            active, unfinished = unfinished, []
            for history, word, columns, prefix, logprob in active:
                logprob += prefix.logprobs.item(columns[position])
                prefix = prefix.child(columns[position])
                if position + 1 < len(columns):
                    unfinished.append((history, word, columns, prefix, logprob))
                elif (history, word) not in best or logprob > best[history, word][1]:
                    best[history, word] = prefix, logprob
            position += 1
        return found | {
            pair: self._child(*pair, *best_spelling) for pair, best_spelling in best.items()
        }

    def _child(self, history: History, word: str, prefix: Prefix, lstm: float) -> History:
        child, ngram = History(history, word, prefix), 0.0
        if self.ngram:
            ngram, child.ngram_state = self.ngram.step(history.ngram_state, self.ngram_forms[word])
        child.scores = WordScores(lstm, ngram, self.ngram_forms.get(word) == [])
        child.word_total = self.mix.lm_scale * self.mix.word(child.scores)
        if word != SENTENCE_END:
            child.word_total -= self.mix.word_penalty
        child.recent = (*history.recent, word)[-self.recent_words :]
        history.children[word] = ref(child)
        return child
