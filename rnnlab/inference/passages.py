"""Counting the sentences of a sample. NLTK would take longer to import than they take to write."""

from collections.abc import Sequence

import numpy as np
import regex

from rnnlab.text.english import ABBREVIATIONS
from rnnlab.text.joining import CLOSING
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.text.vocabulary import Vocabulary

TERMINAL = regex.compile(r"\p{Sentence_Terminal}")
ENDING = regex.compile(r"(?r)([\w.'’]*)(\p{Sentence_Terminal})[\s\p{Pe}\p{Pf}\"'*]*$")
CLOSES = regex.compile(rf"{CLOSING.pattern}|\p{{Pf}}+", CLOSING.flags)
PAIRED = "\"'*"  # marks that open and close alike
TAIL = 20  # tokens: enough to hold an abbreviation, a full stop and what closes after it


def ends_sentence(text: str) -> bool:
    """So for "It is late.", and not for "Acme Inc.", "John F." or "Well..."."""
    if not (ending := ENDING.match(text)):
        return False
    word, mark = ending[1].lower().lstrip("'’"), ending[2]
    is_initial = len(word) == 1 and word.isalpha()
    return mark != "." or not (is_initial or word.endswith(".") or ABBREVIATIONS.fullmatch(word))


class Passage:
    """So many sentences, each of which needs one of the words that `counts` (N) marks.

    In a document only punctuation ends a sentence. A path shows that place with a start marker,
    which the model does not read.
    """

    def __init__(
        self,
        wanted: int,
        prompt: list[int],
        counts: np.ndarray,
        vocabulary: Vocabulary,
        tokenizer: Tokenizer,
    ) -> None:
        self.prompt, self.counts, self.vocabulary = prompt, counts, vocabulary
        self.join = tokenizer.decode if tokenizer.spells else " ".join
        words = vocabulary.words if tokenizer.documents else []
        texts = [self.join(["x", word])[1:] for word in words]  # each with any space before it
        self.by_punctuation = any(map(TERMINAL.search, texts))
        self.spaced = np.array([text[:1].isspace() for text in texts])
        self.closes = np.array([bool(CLOSES.fullmatch(text.strip())) for text in texts])
        self.paired = vocabulary.encode(mark for mark in PAIRED if mark in vocabulary)
        self.wanted = wanted + (self.openers([]) is not None)  # a prompt's whole ones are extra

    def is_short(self, path: list[int]) -> bool:
        """Whether another sentence must follow the one that is being written."""
        return path.count(self.vocabulary.end) + path.count(self.vocabulary.start) + 1 < self.wanted

    def is_begun(self, path: list[int]) -> bool:
        for word in reversed(path):
            if word in (self.vocabulary.end, self.vocabulary.start):
                return False
            if self.counts[word]:
                return True
        return bool(self.counts[self.prompt].any())

    def openers(self, path: list[int]) -> np.ndarray | None:
        """(N): where a document's sentence is complete, the words that would start the next."""
        if not (self.by_punctuation and self.is_begun(path)):
            return None
        tail = self.join(self.vocabulary.decode((self.prompt[-TAIL:] + path[-TAIL:])[-TAIL:]))
        if not ends_sentence(tail):
            return None
        needs_no_space = tail[-1].isspace() or not TERMINAL.findall(tail)[-1].isascii()
        openers = ~self.closes & (self.spaced | needs_no_space)
        for mark in self.paired:
            openers[mark] &= (self.prompt + path).count(mark) % 2 == 0
        openers[self.vocabulary.end] = False
        return openers

    def apply(self, scores: np.ndarray, short: np.ndarray, paths: Sequence[list[int]]) -> None:
        """After the last sentence, to start another is to end the sample. Scores are (B, N)."""
        end = self.vocabulary.end
        for row, is_short, path in zip(scores, short, paths, strict=True):
            if not self.is_begun(path) or (is_short and self.by_punctuation):
                row[end] = -np.inf
            elif (openers := self.openers(path)) is not None:
                row[end] = np.logaddexp.reduce(row[openers], initial=row[end])
                row[openers] = -np.inf

    def step(self, path: list[int], word: int) -> list[int]:
        """What this word adds to the path."""
        openers = self.openers(path)
        return [self.vocabulary.start, word] if openers is not None and openers[word] else [word]
