"""The sequences of words that the search has tried in one lattice, each scored once."""

from collections.abc import Generator, Iterable
from typing import TypeVar
from weakref import ref

import numpy as np

from rnnlab.speech.lattice import SENTENCE_END, Lattice
from rnnlab.speech.mix import Mix, WordScores
from rnnlab.speech.ngram import NGram
from rnnlab.speech.prefixes import Prefix, PrefixScorer

Result = TypeVar("Result")
# A coroutine that yields the prefixes that it needs scored, so that many can share a batch.
Batched = Generator[list[Prefix], None, Result]


class History:
    """A sequence of words. `scores` are the last word's, and `word_total` is what it adds."""

    __slots__ = (
        *("parent", "word", "scores", "word_total", "recent"),
        *("prefix", "ngram_state", "children", "__weakref__"),
    )

    def __init__(self, parent: "History | None", word: str, prefix: Prefix) -> None:
        self.parent, self.word, self.prefix = parent, word, prefix
        self.scores, self.word_total = NO_SCORES, 0.0
        self.recent: tuple[str, ...] = ()  # the words that recombination compares
        self.ngram_state: object = None  # KenLM's
        self.children: dict[str, ref[History]] = {}

    def steps(self) -> list["History"]:
        """From the first word to this one."""
        steps, history = [], self
        while history.parent:
            steps.append(history)
            history = history.parent
        return steps[::-1]


NO_SCORES = WordScores(0.0)
Extension = tuple[History, str]


class Histories:
    def __init__(
        self,
        lattice: Lattice,
        scorer: PrefixScorer,
        ngram: NGram | None,
        mix: Mix,
        unknown_penalty: float,
        recent_words: int,
    ) -> None:
        self.ngram, self.mix, self.recent_words = ngram, mix, recent_words
        columns: dict[int, int] = {}  # where each token is, in a prefix's `logprobs`

        def columns_of(tokens: list[int]) -> list[int]:
            return [columns.setdefault(token, len(columns)) for token in tokens]

        speller, keep_case = scorer.speller, lattice.has_both_cases
        self.spellings = {  # each with its penalty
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
        """Each history with its word added, in the letter case that is likeliest there.

        Each yield advances every word by one token.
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
            going, unfinished = unfinished, []
            for history, word, columns, prefix, logprob in going:
                logprob += prefix.logprobs.item(columns[position])
                prefix = prefix.child(columns[position])
                if position + 1 < len(columns):
                    unfinished.append((history, word, columns, prefix, logprob))
                elif (history, word) not in best or logprob > best[history, word][1]:
                    best[history, word] = prefix, logprob
            position += 1
        return found | {pair: self._child(*pair, *spelt) for pair, spelt in best.items()}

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
