"""Everything that decides a run. Each field is also a flag, and is kept in the checkpoint."""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rnnlab.errors import UserError
from rnnlab.text.tokenizers import TOKENIZERS, Tokenizer

CELLS = ("lstm", "gru", "rnn", "peephole", "simple-gru")
TASK_ONLY = {"attention", "pooling", "word_dropout", "transpose"}


def number(kind: type, test: Callable[[Any], bool], wanted: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if math.isfinite(value := kind(text)) and test(value):
                return value
        except (ValueError, OverflowError):
            pass
        raise ArgumentTypeError(f"{text!r} is not {wanted}")

    return parse


count = number(int, lambda n: n > 0, "a whole number above 0")
whole = number(int, lambda n: n >= 0, "a whole number, 0 or more")
seed_number = number(int, lambda n: 0 <= n < 2**32, "a whole number from 0 to 4294967295")
beam_width = number(int, lambda n: 0 < n <= 1000, "a whole number from 1 to 1000")
positive = number(float, lambda x: x > 0, "a number above 0")
amount = number(float, lambda x: x >= 0, "a number, 0 or more")
fraction = number(float, lambda x: 0 <= x < 1, "a number from 0 to below 1")
divisor = number(float, lambda x: x >= 1, "a number, 1 or more")


def flag(default: Any, help: str, type: Any = str, **options: Any) -> Any:
    return field(default=default, metadata={"help": help, "type": type, **options})


@dataclass(frozen=True)
class Settings:
    preset: str | None = None

    data: tuple[str, ...] = flag((), "the files to learn from", nargs="+", metavar="FILE")
    valid: str | None = flag(
        None, "validate on this file, not on a part of the data", metavar="FILE"
    )
    held_out: float = flag(0.05, "the share of the data kept for validation; 0 for none", fraction)
    column: str | None = flag(None, "the column, or JSON key, that holds the text")
    encoding: str = flag("utf-8", "the encoding of the text files")
    tokenizer: str = flag("nltk", "how text is split", choices=TOKENIZERS)
    clean: bool = flag(True, "unescape HTML and straighten apostrophes", bool)
    vocabulary_size: int = flag(2000, "the most words, markers included", count)

    cell: str = flag("lstm", "the recurrent cell", choices=CELLS)
    layers: int | None = flag(None, "recurrent layers; by default 2 for gru, else 1", count)
    embedding_dim: int | None = flag(
        None, "a word vector's size; by default as --hidden-dim", count
    )
    hidden_dim: int = flag(128, "units in a layer", count)
    smooth_sigmoid: bool = flag(False, "the logistic function in place of the hard sigmoid", bool)
    relu: bool = flag(False, "ReLU in place of tanh, for --cell rnn", bool)
    dropout: float = flag(0.0, "the chance to drop a value before and after each layer", fraction)
    tied: bool = flag(False, "use the embedding as the output weights too", bool)
    attention: bool = flag(False, "let the decoder look back at the source", bool)
    pooling: str = flag("last", "the states that give the label", choices=("last", "mean"))
    word_dropout: float = flag(0.0, "the chance to hide an input word or note", fraction)
    transpose: int = flag(0, "move each piece by up to this many semitones", whole)
    embedding_range: float | None = flag(None, "start E uniform in plus or minus this", positive)
    embeddings: str | None = flag(None, "start E from word2vec or GloVe vectors", metavar="FILE")
    init_from: str | None = flag(None, "fine-tune this model, with its vocabulary", metavar="FILE")

    optimizer: str = flag("rmsprop", "the update rule", choices=("rmsprop", "sgd", "adam"))
    learning_rate: float = flag(0.005, "the rate at the start", positive)
    decay: float = flag(0.9, "the decay of RMSprop's cache", fraction)
    clip: float = flag(0.0, "the greatest gradient norm; 0 for none", amount)
    mean_loss: bool = flag(False, "descend the loss per target, not the batch's sum", bool)
    rate_cut: float = flag(1.0, "divide the rate by this after an epoch with no gain", divisor)
    patience: int = flag(0, "stop after this many epochs with no gain; 0 for never", whole)
    batch_size: int = flag(32, "sentences in a step", count)
    bptt_truncate: int | None = flag(None, "learn only from a sentence's last N positions", count)
    stream: bool = flag(False, "train on running text, carrying the state over", bool)
    window: int = flag(35, "time steps in a batch of --stream", count)

    epochs: int = flag(20, "passes over the data", count)
    max_sentences: int | None = flag(None, "stop at this many, counted from the very start", count)
    print_every: int | None = flag(None, "sentences between reports; by default an epoch", count)
    seed: int = flag(0, "for the weights, the order and dropout", seed_number)
    kernels: bool = flag(True, "use the fused C kernels on the CPU", bool)

    def make_tokenizer(self) -> Tokenizer:
        prepare = self.tokenizer != "whitespace"  # text that is already tokenized stays as it is
        return Tokenizer(
            self.tokenizer, self.clean and prepare, lowercase=prepare, drop_links=prepare
        )

    def check(self) -> None:
        if self.relu and self.cell != "rnn":
            raise UserError(f"--relu is for --cell rnn, not {self.cell}.")
        if self.stream and self.bptt_truncate:
            raise UserError("--stream truncates by its --window. Leave out --bptt-truncate.")
        if self.init_from and (self.embeddings or self.embedding_range):
            raise UserError("--init-from brings its own embedding. Leave out the other.")

    def resumed(self, given: Mapping[str, Any]) -> "Settings":
        """These settings, with the changes that leave the model and its place in the data."""
        saved = {name: value for name, value in vars(self).items() if name not in MAY_CHANGE}
        refuse_changes(saved, given, "resume")
        return replace(self, **given)


MAY_CHANGE = {
    "data", "valid", "column", "encoding",  # the tokens that they lead to are compared instead
    "learning_rate", "decay", "clip", "rate_cut", "patience", "epochs", "max_sentences",
    "print_every", "kernels",
}  # fmt: skip


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def refuse_changes(saved: Mapping[str, Any], given: Mapping[str, Any], action: str) -> None:
    for name, value in given.items():
        if name in saved and value != saved[name]:
            raise UserError(
                f"Cannot {action} with {flag_of(name)} {value}: the checkpoint has {saved[name]}. "
                "Leave the flag out, or start a new run."
            )
