"""Sequence tagging: predicts a tag for each word from the words on both sides (many to many)."""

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
from rnntasks.base import Example, ReadOptions, Task, build_vocabulary
from rnntasks.layers import EMBEDDING_RANGE, Bidirectional, Dense
from rnntasks.network import Labeller, NetworkSpec
from rnntasks.tag_scores import OUTSIDE, headline, tag_scores

PIECES = 16  # the maximum number of spelling features (prefixes, suffixes, trigrams) for a word


def spelling_features(word: str, lower: Callable[[str], str] = lower_case) -> list[str]:
    """Return features that describe even an unknown word: case pattern, affixes and trigrams."""
    kinds = (
        "X" if c.isupper() else "x" if c.isalpha() else "9" if c.isdigit() else c for c in word
    )
    outline = "".join(kind for kind, _ in groupby(kinds))[:6]  # the case pattern: "McCoy" is "XxXx"
    marked = f"<{lower(word)}>"
    ends = [marked[:5], marked[-5:], marked[-3:]]
    trigrams = [marked[n : n + 3] for n in range(min(len(marked) - 2, 60))]
    return [f"case {outline}", *dict.fromkeys([*ends, marked[-4:], *trigrams])]


def piece_weights(pieces: np.ndarray) -> np.ndarray:
    """Return weights (time, batch, features) for summing each word's spelling embeddings.

    A word with k features gets 1/√k for each, so that the sum's scale does not depend on k.
    """
    real = (pieces > 0).astype(np.float32)
    return real / np.sqrt(real.sum(axis=2, keepdims=True).clip(1))


class TaggerNetwork(Labeller):
    """A bidirectional network over the embeddings of each word, its case and its spelling."""

    inputs = {"x": (IDS, 2), "case": (IDS, 2), "pieces": (IDS, 3), "piece_weights": (FLOATS, 3),
              "y": (IDS, 2), "mask": (FLOATS, 2)}  # fmt: skip

    def __init__(self, spec: NetworkSpec, words: int, pieces: int, tags: int) -> None:
        super().__init__(spec)
        D, H = self.config.word_size, self.config.output_size
        self.parameters.uniform("E", (D, words), EMBEDDING_RANGE)
        self.parameters.uniform("E_spelling", (D, pieces), EMBEDDING_RANGE)
        self.encoder = Bidirectional(self, 3 * D)
        dense = Dense(self.parameters, 2 * H, tags)
        self.output = Softmax(dense.V, dense.c)

    def features(self, dropout: Dropout, **inputs: Tensor) -> Tensor:
        x, case, pieces, piece_weights, _, mask = (inputs[name] for name in self.inputs)
        steps, batch, count = pieces.shape
        # the spelling features' embeddings
        vectors = self.E_spelling.T[pieces.reshape((steps * batch, count))]
        spelling_vectors = (
            vectors.reshape((steps, batch, count, -1)) * T.shape_padright(piece_weights)
        ).sum(axis=2)
        words = T.concatenate([self.E.T[x], self.E_spelling.T[case], spelling_vectors], axis=2)
        states, _ = self.encoder(words, mask, dropout)  # both directions' outputs
        return dropout(states)


class Tagger(Task):
    """The tagging task. An example is a pair (list of words, list of tags)."""

    kind, verbatim = "tag", True
    network: TaggerNetwork
    conll = False  # whether the output has CoNLL columns instead of word/tag pairs

    def __init__(self, spec: NetworkSpec, text: Json) -> None:
        super().__init__(spec, text)
        self.words, self.pieces = (Vocabulary.from_json(text[key]) for key in ("words", "spelling"))
        self.tags: list[str] = text["tags"]
        self.selection_metric = text["headline"]
        self.tag_ids = {tag: n for n, tag in enumerate(self.tags)}
        sizes = len(self.words), len(self.pieces), len(self.tags)
        self.network = TaggerNetwork(spec, *sizes)
        self.features = lru_cache(100_000)(self._features)

    @classmethod
    def read(cls, path: str, reading: ReadOptions) -> list[Example]:
        return list(read_conll(path, reading.encoding))

    @classmethod
    def describe(
        cls, train: Sequence[Example], valid: Sequence[Example], settings: DataSettings
    ) -> Json:
        words = [word for sentence, _ in train for word in sentence]
        return {
            "words": build_vocabulary(
                [map(lower_case, words)], settings.vocabulary_size, min_count=2
            ),
            "spelling": build_vocabulary(
                map(spelling_features, words), settings.vocabulary_size, min_count=2
            ),
            "tags": sorted({tag for _, tags in (*train, *valid) for tag in tags}),
            "headline": headline([tags for _, tags in (*train, *valid)]),
        }

    def _features(self, word: str) -> list[int]:
        """Return the ids of a word, its case pattern and its spelling features, zero-padded."""
        lower = self.tokenizer.lower
        case, *pieces = spelling_features(word, lower)
        known = self.pieces.encode([case, *(piece for piece in pieces if piece in self.pieces)])
        return (self.words.encode([lower(word)]) + known + [0] * PIECES)[: 2 + PIECES]

    def use_tokenizer(self, name: str) -> None:
        """Switch to the named tokenizer for the text to tag, keeping this model's text rules."""
        rules = TextRules(**self.text["tokenizer"]["rules"])
        tokenizer = tokenizer_class(name).create(TokenizerOptions())
        self.tokenizer = tokenizer.with_options(rules=rules).verbatim()

    def dummy_example(self, length: int) -> Example:
        words = self.words.words[-length:]
        return words, self.tags[-1:] * len(words)

    def encode(self, example: Example) -> np.ndarray:
        """Return an array with a row for each word: its tag's id, followed by its features' ids."""
        rows = [[self.tag_ids[tag], *self.features(w)] for w, tag in zip(*example, strict=True)]
        return np.array(rows, np.int32).reshape(-1, 3 + PIECES)

    def size(self, encoded: np.ndarray) -> tuple[int, int]:
        return len(encoded), len(encoded)

    def batch(self, encoded: Sequence[np.ndarray]) -> Batch:
        table = pad(encoded)
        return {
            "y": table[:, :, 0], "x": table[:, :, 1], "case": table[:, :, 2],
            "pieces": table[:, :, 3:], "piece_weights": piece_weights(table[:, :, 3:]),
            "mask": pad_mask([len(rows) for rows in encoded]),
        }  # fmt: skip

    def augment(self, batch: Batch, settings: DataSettings, rng: np.random.Generator) -> Batch:
        """Apply word dropout to a batch. Spelling features reveal a word, so drop some too."""
        is_kept = rng.random(batch["piece_weights"].shape) >= settings.word_dropout
        return super().augment(batch, settings, rng) | {
            "piece_weights": piece_weights(batch["pieces"] * is_kept)
        }

    def tag(self, sentences: Sequence[Sequence[str]]) -> list[list[str]]:
        """Return the most likely tag for each word of each sentence."""
        encoded = [self.encode((words, self.tags[:1] * len(words))) for words in sentences]
        logits = partial(self.network.functions.evaluate, self.network.logits_graph)
        best = self.apply(encoded, lambda batch: logits(batch)[0].argmax(axis=2).T)
        return [
            [self.tags[n] for n in ids[: len(words)]]
            for ids, words in zip(best, sentences, strict=True)
        ]

    def evaluate(self, examples: Sequence[Example]) -> Json:
        sentences, true = zip(*examples, strict=True)
        return tag_scores(true, self.tag(sentences), self.tags, self.selection_metric)

    def printable_metrics(self, metrics: Json) -> Json:
        """Leave out the per-entity metrics if the tags, like parts of speech, mark no entities."""
        return {k: v for k, v in metrics.items() if k != "entities" or "entity_f1" in metrics}

    def answer(self, sentences: Sequence[list[str]]) -> list[str]:
        """Return each sentence with its tags, as "Ada/B-PER wrote it" or as CoNLL columns."""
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
