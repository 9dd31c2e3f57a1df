"""Translation: an encoder reads a sequence and a decoder writes another (Sutskever et al. 2014)."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from lstm_theano import Softmax
from rnnlab.backend import Function, T, Tensor
from rnnlab.checkpoint.format import Json
from rnnlab.compiler.functions import FLOATS, IDS
from rnnlab.errors import UserError
from rnnlab.graph.dropout import NO_DROPOUT, Dropout
from rnnlab.inference.beam import beam_search
from rnnlab.inference.constraints import DecodingConstraints
from rnnlab.text.annotated import read_aligned, read_pairs
from rnnlab.text.batches import Batch, pad, pad_mask
from rnnlab.text.vocabulary import Vocabulary
from rnnlab.training.settings import DataSettings
from rnntasks.base import Example, ReadOptions, Task, build_vocabulary
from rnntasks.layers import EMBEDDING_RANGE, Bidirectional, Dense, attend
from rnntasks.network import NetworkSpec, TaskNetwork

MAX_TOKENS = 1_000  # the longest source or target, as attention's memory use is quadratic

Encoded = tuple[list[int], list[int]]


class TranslatorNetwork(TaskNetwork):
    """A bidirectional encoder, and a decoder that starts from the encoder's final states.

    The decoder's embedding is tied to its output layer. Attention feeds only the output layer and
    not the next time step, so it is computed outside the recurrent loop.
    """

    inputs = {"x": (IDS, 2), "x_mask": (FLOATS, 2), "previous": (IDS, 2), "y": (IDS, 2),
              "mask": (FLOATS, 2)}  # fmt: skip

    def __init__(self, spec: NetworkSpec, sources: int, targets: int) -> None:
        super().__init__(spec)
        D, H, parameters = self.config.word_size, self.config.output_size, self.parameters
        parameters.uniform("E_source", (D, sources), EMBEDDING_RANGE)
        parameters.uniform("E", (D, targets), EMBEDDING_RANGE)
        parameters.add("c", np.zeros(targets))
        self.encoder = Bidirectional(self, D)
        self.decoder = self.make_stack(parameters, D, self.config.depth)
        self.readout = Dense(parameters, 2 * H if self.config.attention else H, D, "readout_")
        if self.config.attention:
            self.memory_projection = Dense(parameters, 2 * H, H, "memory_")

    def encode(self, dropout: Dropout, x: Tensor, x_mask: Tensor, **_: Tensor) -> list[Tensor]:
        """Encode the source sentences. Return the vectors to attend to, and the decoder's start."""
        states, final = self.encoder(self.E_source.T[x], x_mask, dropout)
        return [self.memory_projection(dropout(states)) if self.config.attention else states, final]

    def decode(
        self, dropout: Dropout, previous: Tensor, mask: Tensor, memory: Tensor, start: Tensor,
        x_mask: Tensor,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        """Return the decoder's output vectors and final state, given the previous target words."""
        s, final = self.decoder(dropout(self.E.T[previous]), mask, start, dropout)
        if self.config.attention:
            s = T.concatenate([s, attend(s, memory, x_mask)], axis=2)
        return self.readout(dropout(s)), final  # a tanh here would saturate and stop learning

    def cost(self, dropout: Dropout, **batch: Tensor) -> Tensor:
        memory, start = self.encode(dropout, **batch)
        mask = batch["mask"]
        outputs, _ = self.decode(dropout, batch["previous"], mask, memory, start, batch["x_mask"])
        return Softmax(self.E.T, self.c).cost(outputs, batch["y"], mask)

    def read(self, batch: Batch) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Run the encoder, and yield each source's vectors to attend to and first decoder state."""
        memory, start = self.functions.evaluate(self._encode, batch)
        for n, length in enumerate(batch["x_mask"].sum(axis=0).astype(int)):
            yield memory[:length, [n]], start[:, :, [n]]

    def _encode(self, **batch: Tensor) -> list[Tensor]:
        return self.encode(NO_DROPOUT, **batch)

    def advance(
        self, memory: np.ndarray, words: np.ndarray, states: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Run the decoder one step on a beam of hypotheses. Return their logits and next states."""
        return self.functions.call(
            self._compile_advance, words[None], memory.repeat(len(words), 1), states
        )

    def _compile_advance(self) -> Function:
        previous, memory, start = T.imatrix(), T.tensor3(), T.tensor4()
        mask, x_mask = T.ones(previous.shape), T.ones((memory.shape[0], memory.shape[1]))
        outputs, final = self.decode(NO_DROPOUT, previous, mask, memory, start, x_mask)
        logits = T.dot(outputs[0], self.E) + self.c
        return self.functions.compile([previous, memory, start], [logits, final])


class Translator(Task):
    """The translation task. An example is a pair (source words, target words)."""

    kind = "translate"
    network: TranslatorNetwork
    beam = 5

    def __init__(self, spec: NetworkSpec, text: Json) -> None:
        super().__init__(spec, text)
        self.source, self.target = (Vocabulary.from_json(text[key]) for key in ("source", "target"))
        self.network = TranslatorNetwork(spec, len(self.source), len(self.target))

    @classmethod
    def read(cls, path: str, reading: ReadOptions) -> list[Example]:
        def words(text: str, path: str, line: int) -> list[str]:
            if len(tokens := reading.tokenizer.encode_line(text, path, line)) > MAX_TOKENS:
                raise UserError(f"{path}, line {line} is over the limit of {MAX_TOKENS:,} tokens.")
            return tokens

        if reading.target:
            pairs = read_aligned(path, reading.target, reading.encoding)
        else:
            pairs = read_pairs(path, reading.encoding)
        return [
            [words(source, path, line), words(target, reading.target or path, line)]
            for line, source, target in pairs
        ]

    @classmethod
    def describe(
        cls, train: Sequence[Example], valid: Sequence[Example], settings: DataSettings
    ) -> Json:
        sources, targets = zip(*train, strict=True)
        return {
            "source": build_vocabulary(sources, settings.vocabulary_size),
            "target": build_vocabulary(targets, settings.vocabulary_size),
            "longest": max(map(len, targets)),
        }

    @classmethod
    def texts(cls, example: Example) -> list[list[str]]:
        return example

    def dummy_example(self, length: int) -> Example:
        return [self.source.words[-length:], self.target.words[-length:]]

    def encode(self, example: Example) -> Encoded:
        source, target = example
        return (
            [*self.source.encode(source), self.source.end],
            [self.target.start, *self.target.encode(target), self.target.end],
        )

    def size(self, encoded: Encoded) -> tuple[int, int]:
        source, target = encoded
        return max(len(source), len(target) - 1), len(target) - 1

    def batch(self, encoded: Sequence[Encoded]) -> Batch:
        sources, targets = zip(*encoded, strict=True)
        both = pad(targets)
        return {
            "x": pad(sources), "x_mask": pad_mask([len(ids) for ids in sources]),
            "previous": both[:-1], "y": both[1:],
            "mask": pad_mask([len(ids) - 1 for ids in targets]),
        }  # fmt: skip

    def translate(self, sources: Sequence[Sequence[str]]) -> list[list[str]]:
        """Return each source's best translation from beam search, as a list of words."""
        words = self.target
        banned = [n for n in (words.mask, words.start, words.unknown) if n is not None]
        rules = DecodingConstraints(words.end, banned, max_length=2 * self.text["longest"])

        def search(batch: Batch) -> Iterator[list[str]]:
            for memory, states in self.network.read(batch):
                advance = partial(self.network.advance, memory)
                found = beam_search(advance, words.start, states, rules, self.beam)
                # Rank by log-probability per word, or short translations would always win.
                _, ids = max(found, key=lambda one: one[0] / (len(one[1]) + 1))
                yield words.decode(ids)

        return self.apply([self.encode((source, [])) for source in sources], search)

    def evaluate(self, examples: Sequence[Example]) -> Json:
        from sacrebleu.metrics import BLEU

        sources, targets = zip(*examples, strict=True)
        guesses, wanted = (
            [" ".join(s) for s in side] for side in (self.translate(sources), targets)
        )
        bleu = BLEU(tokenize="none", force=True).corpus_score(guesses, [wanted])
        exact = np.mean([guess == target for guess, target in zip(guesses, wanted, strict=True)])
        return {"bleu": bleu.score, "exact": float(exact), "beam": self.beam, "pairs": len(wanted)}

    def answer(self, sources: Sequence[list[str]]) -> list[str]:
        return [self.tokenizer.decode(words) for words in self.translate(sources)]
