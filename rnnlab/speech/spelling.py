"""Convert the recogniser's words to the model's tokens, even if the two differ in letter case."""

from collections import defaultdict

from rnnlab.speech.lattice import SENTENCE_END, UNKNOWN_WORDS, normalize_text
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
        self._cache = {SENTENCE_END: ([vocabulary.end], 0)}

    def forms(self, word: str) -> list[str]:
        """Return the word, followed by its variants in other letter cases."""
        if word == SENTENCE_END:
            return [word]
        text = normalize_text(word)
        usual = word, text, self.tokenizer.lower(text), text.capitalize(), text.upper()
        return list(dict.fromkeys([*usual, *self.cases.get(text.casefold(), ())]))

    def spellings(self, word: str, keep_case: bool) -> list[list[int]]:
        """Return the token ids of those case variants of a word that have the fewest unknown
        tokens. For example, "DON'T" may become the ids of "do" and "n't"."""
        own, unknown_count = self._spell(word)
        if not unknown_count and (keep_case or self.tokenizer.lowercase):
            return [own]
        encoded = [self._spell(form) for form in self.forms(word)]
        fewest = min(unknown_count for _, unknown_count in encoded)
        return [
            list(ids)
            for ids in dict.fromkeys(
                tuple(t) for t, unknown_count in encoded if unknown_count == fewest
            )
        ]

    def __contains__(self, word: str) -> bool:
        return any(not self._spell(form)[1] for form in self.forms(word))

    def _spell(self, word: str) -> tuple[list[int], int]:
        """Return a word's token ids, and how many of them are unknown. Under BPE, a letter that
        can only be encoded as bytes counts as unknown."""
        if word not in self._cache:
            pieces = [] if word.lower() in UNKNOWN_WORDS else self.tokenizer.encode(word)
            tokens = self.vocabulary.encode(pieces) or [self.vocabulary.unknown]
            unknown_count = tokens.count(self.vocabulary.unknown)
            if self.tokenizer.pieces:
                cased = self.tokenizer.lower(word) if self.tokenizer.lowercase else word
                unknown_count += sum(c.isalpha() and c not in self.letters for c in cased)
            self._cache[word] = tokens, unknown_count
        return self._cache[word]
