"""Text classification: predicts one label for a whole text (many to one)."""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np

from lstm_theano import Softmax
from rnnlab.backend import T, Tensor
from rnnlab.checkpoint.format import Json
from rnnlab.compiler.functions import FLOATS, IDS
from rnnlab.errors import UserError
from rnnlab.graph.dropout import Dropout
from rnnlab.inference.beam import log_softmax
from rnnlab.text.batches import Batch, pad, pad_mask
from rnnlab.text.formats.readers import normalize_label, read_labelled
from rnnlab.text.vocabulary import Vocabulary
from rnnlab.training.settings import DataSettings
from rnntasks.base import Example, ReadOptions, Task, build_vocabulary
from rnntasks.layers import EMBEDDING_RANGE
from rnntasks.network import Labeller, NetworkSpec

log = logging.getLogger("rnnlab")

Encoded = tuple[list[int], int]


class ClassifierNetwork(Labeller):
    """Predicts a text's label from the top layer's last output, or from its mean over time."""

    inputs = {"x": (IDS, 2), "x_mask": (FLOATS, 2), "y": (IDS, 2), "mask": (FLOATS, 2)}

    def __init__(self, spec: NetworkSpec, words: int, labels: int) -> None:
        super().__init__(spec)
        D = self.config.word_size
        self.parameters.uniform("E", (D, words), EMBEDDING_RANGE)
        self.stack = self.make_stack(self.parameters, D, self.config.depth)
        self.output = Softmax.create(self.parameters, self.config, labels)

    def features(self, dropout: Dropout, **batch: Tensor) -> Tensor:
        x, x_mask = batch["x"], batch["x_mask"]
        states, _ = self.stack(dropout(self.E.T[x]), x_mask, None, dropout)  # (time, batch, units)
        if self.config.pooling == "mean":
            weights = x_mask / x_mask.sum(axis=0)
        else:  # weight 1 at each text's last word, and 0 elsewhere
            weights = x_mask - T.concatenate([x_mask[1:], T.zeros_like(x_mask[:1])])
        summary = (states * T.shape_padright(weights)).sum(axis=0)  # one vector for each text
        summary = T.unbroadcast(T.shape_padleft(summary), 0)  # as a sequence of one time step
        return dropout(summary)


def refuse_respellings(labels: Sequence[str], known: Sequence[str]) -> None:
    """Raise a UserError if a label differs from a known one only in case or a final full stop."""
    spellings = {normalize_label(label): label for label in known}
    for label in labels:
        if (other := spellings.get(normalize_label(label), label)) != label:
            raise UserError(
                f"One file has the label {label!r}, another {other!r}. Spell them alike."
            )


class Classifier(Task):
    """The classification task. An example is a pair (list of words, label)."""

    kind, selection_metric = "classify", "accuracy"
    network: ClassifierNetwork

    def __init__(self, spec: NetworkSpec, text: Json) -> None:
        super().__init__(spec, text)
        self.words = Vocabulary.from_json(text["words"])
        self.labels: list[str] = text["labels"]
        self.network = ClassifierNetwork(spec, len(self.words), len(self.labels))

    @classmethod
    def read(cls, path: str, reading: ReadOptions) -> list[Example]:
        rows = read_labelled(path, column=reading.column, encoding=reading.encoding)
        return [
            (reading.tokenizer.encode_line(text, path, line), label) for line, label, text in rows
        ]

    @classmethod
    def describe(
        cls, train: Sequence[Example], valid: Sequence[Example], settings: DataSettings
    ) -> Json:
        labels = sorted({label for _, label in (*train, *valid)})
        refuse_respellings(labels, labels)
        if len(labels) < 2:
            raise UserError(f"Every text has the label {labels[0]!r}. There must be two or more.")
        words = build_vocabulary((words for words, _ in train), settings.vocabulary_size)
        return {"words": words, "labels": labels}

    @classmethod
    def texts(cls, example: Example) -> list[list[str]]:
        return example[:1]

    def dummy_example(self, length: int) -> Example:
        return self.words.words[-length:], self.labels[length % 2]

    def encode(self, example: Example) -> Encoded:
        words, label = example
        return [*self.words.encode(words), self.words.end], self.labels.index(label)

    def size(self, encoded: Encoded) -> tuple[int, int]:
        return len(encoded[0]), 1

    def batch(self, encoded: Sequence[Encoded]) -> Batch:
        texts, labels = zip(*encoded, strict=True)
        return {
            "x": pad(texts), "x_mask": pad_mask([len(ids) for ids in texts]),
            "y": np.array([labels], np.int32), "mask": np.ones((1, len(labels)), np.float32),
        }  # fmt: skip

    def classify(self, texts: Sequence[Sequence[str]]) -> list[tuple[str, float]]:
        """Return the most likely label of each tokenized text, with its probability."""
        encoded = [self.encode((words, self.labels[0])) for words in texts]
        logits = partial(self.network.functions.evaluate, self.network.logits_graph)
        rows = self.apply(encoded, lambda batch: np.exp(log_softmax(logits(batch)[0][0])))
        return [(self.labels[row.argmax()], float(row.max())) for row in rows]

    def evaluate(self, examples: Sequence[Example]) -> Json:
        texts, labels = zip(*examples, strict=True)
        if new := sorted(set(labels) - set(self.labels)):
            refuse_respellings(new, self.labels)
            log.warning("Labels that the model never saw count as wrong: %s", ", ".join(new[:10]))
        guesses = (label for label, _ in self.classify(texts))
        right = sum(guess == label for guess, label in zip(guesses, labels, strict=True))
        return {"accuracy": right / len(labels), "texts": len(labels)}

    def answer(self, texts: Sequence[list[str]]) -> list[str]:
        """Return an output line for each tokenized text: its label, a tab and the probability."""
        return [f"{label}\t{probability:.3f}" for label, probability in self.classify(texts)]
