"""Many to many: a tag for each word, from the words on both sides of it."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import groupby

import numpy as np

from lstm_theano import Softmax
from rnnlab.backend import T, Tensor
from rnnlab.checkpoint.format import Json
from rnnlab.compiler.functions import FLOATS, IDS
from rnnlab.graph.dropout import Dropout
from rnnlab.text.annotated import read_conll
from rnnlab.text.batches import Batch, pad, pad_mask
from rnnlab.text.tokenizers import TextRules, TokenizerOptions, tokenizer_class
from rnnlab.text.tokenizers.text import lower_case
from rnnlab.text.vocabulary import Vocabulary
from rnnlab.training.settings import DataSettings
from rnntasks.base import Example, Reading, Task, commonest
from rnntasks.layers import EMBEDDING_RANGE, Bidirectional, Dense
from rnntasks.network import Labeller, NetworkSpec
from rnntasks.tag_scores import OUTSIDE, headline, tag_scores

PIECES = 16  # the most for one word


def spelling(word: str, lower: Callable[[str], str] = lower_case) -> list[str]:
    """What can be seen of a word that is not known: its letter case, its ends and its trigrams."""
    kinds = (
        "X" if c.isupper() else "x" if c.isalpha() else "9" if c.isdigit() else c for c in word
    )
    outline = "".join(kind for kind, _ in groupby(kinds))[:6]  # "McCoy" gives "XxXx"
    marked = f"<{lower(word)}>"
    ends = [marked[:5], marked[-5:], marked[-3:]]
    trigrams = [marked[n : n + 3] for n in range(min(len(marked) - 2, 60))]
    return [f"case {outline}", *dict.fromkeys([*ends, marked[-4:], *trigrams])]


def shares(pieces: np.ndarray) -> np.ndarray:
    """1/√k for each of a word's k pieces, so that their sum is as large for any k."""
    real = (pieces > 0).astype(np.float32)
    return real / np.sqrt(real.sum(axis=2, keepdims=True).clip(1))


class TaggerNetwork(Labeller):
    inputs = {"x": (IDS, 2), "case": (IDS, 2), "pieces": (IDS, 3), "shares": (FLOATS, 3),
              "y": (IDS, 2), "mask": (FLOATS, 2)}  # fmt: skip

    def __init__(self, spec: NetworkSpec, words: int, pieces: int, tags: int) -> None:
        super().__init__(spec)
        D, H = self.config.word_size, self.config.output_size
        self.parameters.uniform("E", (D, words), EMBEDDING_RANGE)
        self.parameters.uniform("E_spelling", (D, pieces), EMBEDDING_RANGE)
        self.both_ways = Bidirectional(self, 3 * D)
        dense = Dense(self.parameters, 2 * H, tags)
        self.output = Softmax(dense.V, dense.c)

    def features(self, dropout: Dropout, **inputs: Tensor) -> Tensor:
        x, case, pieces, shares, _, mask = (inputs[name] for name in self.inputs)
        steps, batch, count = pieces.shape
        vectors = self.E_spelling.T[pieces.reshape((steps * batch, count))]  # (T·B, K, D)
        spelt = (vectors.reshape((steps, batch, count, -1)) * T.shape_padright(shares)).sum(axis=2)
        words = T.concatenate([self.E.T[x], self.E_spelling.T[case], spelt], axis=2)
        states, _ = self.both_ways(words, mask, dropout)  # (T, B, 2H)
        return dropout(states)


class Tagger(Task):
    """An example is (words, tags)."""

    kind, verbatim = "tag", True
    network: TaggerNetwork
    conll = False  # whether `answer` writes columns

    def __init__(self, spec: NetworkSpec, text: Json) -> None:
        super().__init__(spec, text)
        self.words, self.pieces = (Vocabulary.from_json(text[key]) for key in ("words", "spelling"))
        self.tags: list[str] = text["tags"]
        self.stops_on = text["headline"]
        self.tag_ids = {tag: n for n, tag in enumerate(self.tags)}
        sizes = len(self.words), len(self.pieces), len(self.tags)
        self.network = TaggerNetwork(spec, *sizes)
        self.features = lru_cache(100_000)(self._features)

    @classmethod
    def read(cls, path: str, reading: Reading) -> list[Example]:
        return list(read_conll(path, reading.encoding))

    @classmethod
    def describe(
        cls, train: Sequence[Example], valid: Sequence[Example], settings: DataSettings
    ) -> Json:
        words = [word for sentence, _ in train for word in sentence]
        return {
            "words": commonest([map(lower_case, words)], settings.vocabulary_size, fewest=2),
            "spelling": commonest(map(spelling, words), settings.vocabulary_size, fewest=2),
            "tags": sorted({tag for _, tags in (*train, *valid) for tag in tags}),
            "headline": headline([tags for _, tags in (*train, *valid)]),
        }

    def _features(self, word: str) -> list[int]:
        """The ids of the word, its case and its known pieces, padded with zeros."""
        lower = self.tokenizer.lower
        case, *pieces = spelling(word, lower)
        known = self.pieces.encode([case, *(piece for piece in pieces if piece in self.pieces)])
        return (self.words.encode([lower(word)]) + known + [0] * PIECES)[: 2 + PIECES]

    def use_tokenizer(self, name: str) -> None:
        """Split the text to tag with another tokenizer, under the rules that this model has."""
        rules = TextRules(**self.text["tokenizer"]["rules"])
        tokenizer = tokenizer_class(name).create(TokenizerOptions())
        self.tokenizer = tokenizer.with_options(rules=rules).verbatim()

    def made_up(self, length: int) -> Example:
        words = self.words.words[-length:]
        return words, self.tags[-1:] * len(words)

    def encode(self, example: Example) -> np.ndarray:
        """(T, 1 + features): the tag comes first."""
        rows = [[self.tag_ids[tag], *self.features(w)] for w, tag in zip(*example, strict=True)]
        return np.array(rows, np.int32).reshape(-1, 3 + PIECES)

    def size(self, encoded: np.ndarray) -> tuple[int, int]:
        return len(encoded), len(encoded)

    def batch(self, encoded: Sequence[np.ndarray]) -> Batch:
        table = pad(encoded)
        return {
            "y": table[:, :, 0], "x": table[:, :, 1], "case": table[:, :, 2],
            "pieces": table[:, :, 3:], "shares": shares(table[:, :, 3:]),
            "mask": pad_mask([len(rows) for rows in encoded]),
        }  # fmt: skip

    def vary(self, batch: Batch, settings: DataSettings, rng: np.random.Generator) -> Batch:
        """Pieces are hidden too, or they would spell out the very words that are."""
        shown = rng.random(batch["shares"].shape) >= settings.word_dropout
        return super().vary(batch, settings, rng) | {"shares": shares(batch["pieces"] * shown)}

    def tag(self, sentences: Sequence[Sequence[str]]) -> list[list[str]]:
        encoded = [self.encode((words, self.tags[:1] * len(words))) for words in sentences]
        logits = partial(self.network.functions.evaluate, self.network.logits_graph)
        best = self.apply(encoded, lambda batch: logits(batch)[0].argmax(axis=2).T)
        return [
            [self.tags[n] for n in ids[: len(words)]]
            for ids, words in zip(best, sentences, strict=True)
        ]

    def evaluate(self, examples: Sequence[Example]) -> Json:
        sentences, true = zip(*examples, strict=True)
        return tag_scores(true, self.tag(sentences), self.tags, self.stops_on)

    def worth_reading(self, figures: Json) -> Json:
        """Parts of speech make no entities."""
        return {k: v for k, v in figures.items() if k != "entities" or "entity_f1" in figures}

    def answer(self, sentences: Sequence[list[str]]) -> list[str]:
        """Each as "Ada/B-PER wrote it", or as CoNLL's columns with a blank line to follow."""
        quotes = self.tokenizer.quotes
        sentences = [[quotes.get(word, word) for word in words] for words in sentences]
        tagged = (
            zip(*pair, strict=True) for pair in zip(sentences, self.tag(sentences), strict=True)
        )
        if self.conll:
            return ["".join(f"{word}\t{tag}\n" for word, tag in pairs) for pairs in tagged]
        return [
            " ".join(word if tag == OUTSIDE else f"{word}/{tag}" for word, tag in pairs)
            for pairs in tagged
        ]
