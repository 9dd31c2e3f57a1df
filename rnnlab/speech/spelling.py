"""The recogniser's words as the model's tokens, whichever of the two has the capitals."""

from collections import defaultdict

from rnnlab.speech.lattice import SENTENCE_END, UNKNOWN_WORDS, plain
from rnnlab.text.subwords import BYTE
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.text.vocabulary import Vocabulary


class Speller:
    def __init__(self, vocabulary: Vocabulary, tokenizer: Tokenizer) -> None:
        self.vocabulary, self.tokenizer = vocabulary, tokenizer
        tokens = [word for word in vocabulary.words if word in vocabulary and not BYTE.match(word)]
        self.letters = set("".join(tokens))
        self.cases: dict[str, list[str]] = defaultdict(list)
        for token in tokens:
            self.cases[token.casefold()].append(token)
        self._spelt = {SENTENCE_END: ([vocabulary.end], 0)}

    def forms(self, word: str) -> list[str]:
        """The word, and then its other cases."""
        if word == SENTENCE_END:
            return [word]
        text = plain(word)
        usual = word, text, self.tokenizer.lower(text), text.capitalize(), text.upper()
        return list(dict.fromkeys([*usual, *self.cases.get(text.casefold(), ())]))

    def spellings(self, word: str, keep_case: bool) -> list[list[int]]:
        """The tokens of each form that the model knows best: "DON'T" may be "do" and "n't"."""
        own, gaps = self._spell(word)
        if not gaps and (keep_case or self.tokenizer.lowercase):
            return [own]
        spelt = [self._spell(form) for form in self.forms(word)]
        fewest = min(gaps for _, gaps in spelt)
        return [list(ids) for ids in dict.fromkeys(tuple(t) for t, gaps in spelt if gaps == fewest)]

    def __contains__(self, word: str) -> bool:
        return any(not self._spell(form)[1] for form in self.forms(word))

    def _spell(self, word: str) -> tuple[list[int], int]:
        """The tokens, and how many are unknown or, under bpe, letters that have only bytes."""
        if word not in self._spelt:
            pieces = [] if word.lower() in UNKNOWN_WORDS else self.tokenizer.encode(word)
            tokens = self.vocabulary.encode(pieces) or [self.vocabulary.unknown]
            gaps = tokens.count(self.vocabulary.unknown)
            if self.tokenizer.pieces:
                cased = self.tokenizer.lower(word) if self.tokenizer.lowercase else word
                gaps += sum(c.isalpha() and c not in self.letters for c in cased)
            self._spelt[word] = tokens, gaps
        return self._spelt[word]
