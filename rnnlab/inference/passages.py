"""Counting the sentences of a sample while it is generated, for the --sentences option.

This uses regular expressions, because importing NLTK would take longer than generating the text.
"""

import numpy as np
import regex

from rnnlab.text.detokenize import CLOSING
from rnnlab.text.english import ABBREVIATIONS
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.text.vocabulary import Vocabulary

TERMINAL = regex.compile(r"\p{Sentence_Terminal}")
ENDING = regex.compile(r"(?r)([\w.'’]*)(\p{Sentence_Terminal})[\s\p{Pe}\p{Pf}\"'*]*$")
CLOSES = regex.compile(rf"{CLOSING.pattern}|\p{{Pf}}+", CLOSING.flags)
# A token can be the last of a complete sentence only if its text matches this. The replacement
# character stands for a token that is only some of a character's bytes.
MAY_BE_LAST = regex.compile(r"(?:^|\p{Sentence_Terminal}|\ufffd)[\s\p{Pe}\p{Pf}\"'*]*$")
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


class Punctuation:
    """The part that each token of a vocabulary can play at the boundary between two sentences."""

    def __init__(self, vocabulary: Vocabulary, tokenizer: Tokenizer) -> None:
        self.join = tokenizer.decode if tokenizer.splits_words else " ".join
        # Decoding a token after another one shows whether it is printed with a space before it.
        texts = [self.join(["x", word])[1:] for word in vocabulary.words]
        marks = {n: text for n, text in enumerate(texts) if not text.lstrip().isalnum()}
        self.has_terminals = any(map(TERMINAL.search, marks.values()))
        self.may_be_last = {n for n, text in marks.items() if MAY_BE_LAST.search(text)}
        self.closers = [n for n, text in marks.items() if CLOSES.fullmatch(text.strip())]
        # Vocabulary masks of the tokens that may start a sentence: `openers` in general, and
        # `spaced_openers` where the new sentence must bring its own leading space.
        self.openers = np.ones(len(texts), bool)
        self.openers[[*self.closers, vocabulary.end]] = False
        self.spaced_openers = self.openers & [text[:1].isspace() for text in texts]
        self.paired = vocabulary.encode(mark for mark in PAIRED if mark in vocabulary)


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
        punctuation: Punctuation | None,
    ) -> None:
        self.prompt, self.is_word, self.vocabulary = prompt, is_word, vocabulary
        self.start, self.end, self.punctuation = vocabulary.start, vocabulary.end, punctuation
        self.by_punctuation = punctuation is not None and punctuation.has_terminals
        self.may_be_last = punctuation.may_be_last if punctuation and self.by_punctuation else set()
        self.prompt_has_word = bool(is_word[prompt].any())
        # A sentence that the prompt has already completed does not count.
        self.wanted = wanted + self.is_complete([])

    def needs_more(self, path: list[int]) -> bool:
        """Return whether another sentence must follow the one that is being written."""
        return path.count(self.end) + path.count(self.start) + 1 < self.wanted

    def has_begun(self, path: list[int]) -> bool:
        """Return whether the sentence that is being written has a word yet."""
        for token in reversed(path):
            if self.is_word[token]:
                return True
            if token in (self.end, self.start):
                return False
        return self.prompt_has_word

    def last_text(self, path: list[int]) -> str:
        """Return the text of the last few tokens, which may reach back into the prompt."""
        assert self.punctuation
        ids = (self.prompt[-LOOKBACK:] + path[-LOOKBACK:])[-LOOKBACK:]
        return self.punctuation.join(self.vocabulary.decode(ids))

    def is_complete(self, path: list[int]) -> bool:
        """Return whether the generated ids have just completed a sentence inside a document."""
        ids = path or self.prompt
        if not (ids and ids[-1] in self.may_be_last):
            return False
        return self.has_begun(path) and ends_sentence(self.last_text(path))

    def openers(self, path: list[int]) -> np.ndarray:
        """Return a mask of the tokens that would start a new sentence after a complete one."""
        assert self.punctuation
        text = self.last_text(path)
        needs_space = not text[-1].isspace() and TERMINAL.findall(text)[-1].isascii()
        mask = (self.punctuation.spaced_openers if needs_space else self.punctuation.openers).copy()
        for mark in self.punctuation.paired:
            mask[mark] &= (self.prompt + path).count(mark) % 2 == 0
        return mask

    def starts_sentence(self, path: list[int], token: int) -> bool:
        """Return whether this token would start a new sentence inside a document."""
        return token != self.end and self.is_complete(path) and self.openers(path)[token]
