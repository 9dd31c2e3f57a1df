"""Counting the sentences of a sample while it is generated, for the --sentences option.

This uses regular expressions, because importing NLTK would take longer than generating the text.
"""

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
PAIRED = "\"'*"  # The marks that use the same character to open and to close.
# A sentence's end is looked for in this many last tokens, which is enough for an abbreviation, a
# full stop and any closing quotes or brackets.
LOOKBACK = 20


def ends_sentence(text: str) -> bool:
    """Return whether the text ends a sentence, as "It is late." does and "Acme Inc." does not."""
    if not (ending := ENDING.match(text)):
        return False
    word, mark = ending[1].lower().lstrip("'’"), ending[2]
    is_initial = len(word) == 1 and word.isalpha()
    return mark != "." or not (is_initial or word.endswith(".") or ABBREVIATIONS.fullmatch(word))


class SentenceCounter:
    """Makes each sample contain the `wanted` number of sentences.

    A sentence counts only if it has a token from `is_word`, a mask over the vocabulary. A `path`
    is the list of ids that have been generated so far. Models of whole documents have no marker
    between sentences, so there punctuation decides. The boundary is then recorded in the path as
    a start marker, which the network never reads.
    """

    def __init__(
        self,
        wanted: int,
        prompt: list[int],
        is_word: np.ndarray,
        vocabulary: Vocabulary,
        tokenizer: Tokenizer,
    ) -> None:
        self.prompt, self.is_word, self.vocabulary = prompt, is_word, vocabulary
        self.join = tokenizer.decode if tokenizer.spells else " ".join
        words = vocabulary.words if tokenizer.documents else []
        # Decoding a token after another one shows whether it is printed with a space before it.
        texts = [self.join(["x", word])[1:] for word in words]
        self.by_punctuation = any(map(TERMINAL.search, texts))
        self.spaced = np.array([text[:1].isspace() for text in texts])
        self.closes = np.array([bool(CLOSES.fullmatch(text.strip())) for text in texts])
        self.paired = vocabulary.encode(mark for mark in PAIRED if mark in vocabulary)
        # A sentence that the prompt has already completed does not count.
        self.wanted = wanted + (self.openers([]) is not None)

    def needs_more(self, path: list[int]) -> bool:
        """Return whether another sentence must follow the one that is being written."""
        return path.count(self.vocabulary.end) + path.count(self.vocabulary.start) + 1 < self.wanted

    def has_begun(self, path: list[int]) -> bool:
        """Return whether the sentence that is being written has a word yet."""
        for word in reversed(path):
            if word in (self.vocabulary.end, self.vocabulary.start):
                return False
            if self.is_word[word]:
                return True
        return bool(self.is_word[self.prompt].any())

    def openers(self, path: list[int]) -> np.ndarray | None:
        """Return a mask of the tokens that would start a new sentence after this path.

        The result is None unless the path has just completed a sentence inside a document.
        """
        if not (self.by_punctuation and self.has_begun(path)):
            return None
        tail = self.join(
            self.vocabulary.decode((self.prompt[-LOOKBACK:] + path[-LOOKBACK:])[-LOOKBACK:])
        )
        if not ends_sentence(tail):
            return None
        needs_no_space = tail[-1].isspace() or not TERMINAL.findall(tail)[-1].isascii()
        openers = ~self.closes & (self.spaced | needs_no_space)
        for mark in self.paired:
            openers[mark] &= (self.prompt + path).count(mark) % 2 == 0
        openers[self.vocabulary.end] = False
        return openers

    def apply(self, scores: np.ndarray, short: np.ndarray, paths: Sequence[list[int]]) -> None:
        """Change the next token's scores (B, N) in place, so that samples end at the right point.

        The end marker is banned where a sample is unfinished. After the last sentence, the
        probability of starting another one is added to that of the end marker.
        """
        end = self.vocabulary.end
        for row, is_short, path in zip(scores, short, paths, strict=True):
            if not self.has_begun(path) or (is_short and self.by_punctuation):
                row[end] = -np.inf
            elif (openers := self.openers(path)) is not None:
                row[end] = np.logaddexp.reduce(row[openers], initial=row[end])
                row[openers] = -np.inf

    def ids_to_append(self, path: list[int], word: int) -> list[int]:
        """Return the chosen token as a list, after a start marker if it begins a sentence."""
        openers = self.openers(path)
        return [self.vocabulary.start, word] if openers is not None and openers[word] else [word]
