"""Everything that decides a run, by what it concerns. Each field is a flag, and is checkpointed."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from rnnlab.errors import UserError
from rnnlab.flags import (
    amount,
    as_flags,
    count,
    divisor,
    finite,
    flag,
    fraction,
    positive,
    seed_number,
    whole,
)
from rnnlab.graph.config import ModelConfig
from rnnlab.system.user_code import InMemory
from rnnlab.text.formats.readers import FORMATS
from rnnlab.text.tokenizers import TOKENIZERS, Tokenizer, TokenizerOptions, tokenizer_class

Choices = dict[str, Any]  # some of the settings, by name

TASK_ONLY = {"attention", "pooling", "word_dropout", "transpose", "target", "valid_target"}
CELL_FLAGS = ("smooth_sigmoid", "relu", "forget_bias")  # short for --cell-options NAME=VALUE
CODE = ("cell", "optimizer")  # each may name a file of the user's, as FILE.py:NAME
DATA_FILES = ("data", "target", "valid", "valid_target", "test")
PATHS = {*CODE, *DATA_FILES, "vocabulary", "embeddings", "init_from"}
MAY_CHANGE = {  # on resuming
    *DATA_FILES, "format", "column", "encoding",  # not their tokens
    "cell", "optimizer",  # their files may have moved
    "learning_rate", "decay", "clip", "weight_decay", "decay_biases", "warmup", "schedule",
    "average", "stall", "rate_cut", "patience", "epochs", "max_sentences",
    "print_every", "save_every", "kernels", "precision",
}  # fmt: skip


@dataclass(frozen=True)
class ModelSettings(ModelConfig):
    """The model, and how its weights start."""

    cell: str = flag(
        "lstm",
        "lstm, gru, rnn, peephole, simple-gru, layer-norm, mogrifier, or your own as FILE.py:CLASS",
    )
    smooth_sigmoid: bool | None = flag(None, "the logistic function, not the hard sigmoid", bool)
    relu: bool | None = flag(None, "ReLU in place of tanh, for --cell rnn", bool)
    forget_bias: float | None = flag(None, "where an LSTM's forget gate's bias starts", finite)
    embedding_range: float | None = flag(None, "start E uniform in plus or minus this", positive)
    embeddings: str | None = flag(None, "start E from word2vec or GloVe vectors", metavar="FILE")
    init_from: str | None = flag(None, "fine-tune this model's weights", metavar="FILE")

    def config(self) -> ModelConfig:
        named = {name: getattr(self, name) for name in CELL_FLAGS}
        options = {name: value for name, value in named.items() if value is not None}
        return ModelConfig.of(**options | self.keywords())


@dataclass(frozen=True)
class DataSettings:
    """The data, and its way into batches."""

    data: tuple[str, ...] = flag(
        (), "the files or folders to learn from", nargs="+", metavar="FILE"
    )
    valid: str | None = flag(
        None, "validate on this file, not on a part of the data", metavar="FILE"
    )
    test: str | None = flag(None, "score the best model on this file, at the end", metavar="FILE")
    target: tuple[str, ...] = flag(
        (), "for each file of --data, the file that answers its lines", nargs="+", metavar="FILE"
    )
    valid_target: str | None = flag(None, "the same for --valid", metavar="FILE")
    held_out: float = flag(0.05, "the share of the data kept for validation; 0 for none", fraction)
    format: str | None = flag(None, "by default as a file's name or content tells", choices=FORMATS)
    column: str | None = flag(
        None, "the column (its name, or number from 1) or JSON key (a.b if nested) with the text"
    )
    encoding: str = flag("utf-8", "the encoding of the text files")
    tokenizer: str | None = flag(
        None, "how text is split; by default as suits the text", choices=tuple(TOKENIZERS)
    )
    clean: bool | None = flag(
        None, "unescape HTML and straighten apostrophes; by default unless tokenized", bool
    )
    keep_case: bool | None = flag(
        None, "keep capitals, and for char and bpe the layout; by default for char", bool
    )
    keep_links: bool | None = flag(None, "keep the sentences that hold a link", bool)
    documents: bool = flag(False, "learn whole comments, poems or paragraphs", bool)
    vocabulary_size: int = flag(
        2000, "the most words, markers included; --preset fast fits it to the text", count
    )
    vocabulary: str | None = flag(None, "use just these words, one a line", metavar="FILE")
    batch_size: int = flag(
        32, "sentences in a step; by default 32, or fewer of a small text", count
    )
    stream: bool = flag(False, "train on running text, carrying the state over", bool)
    window: int = flag(35, "time steps in a batch of --stream", count)
    vary_window: bool = flag(False, "draw each window's length from around that", bool)
    state_reset: float | None = flag(
        None,
        "how often a window of --stream starts a line from the zero state; by default 0.01 to 0.1",
        fraction,
    )
    word_dropout: float = flag(0.0, "the chance to hide an input word or note", fraction)
    transpose: int = flag(0, "move each piece by up to this many semitones", whole)
    blog_rules: bool = False  # which only its preset sets
    copies_together: bool = True  # see `Corpus.split`; false in runs from before format 4
    split_by_hash: bool = True  # of a language model's text; false in runs from before format 5
    singleton_dropout: float = 0.5  # the chance that a word seen once is unknown for an epoch

    def make_tokenizer(self, name: str) -> Tokenizer:
        options = TokenizerOptions(
            clean=self.clean,
            keep_case=self.keep_case,
            keep_links=self.keep_links,
            documents=self.documents,
            stream=self.stream,
            blog_rules=self.blog_rules,
        )
        return tokenizer_class(name).create(options)

    @property
    def paths(self) -> list[str]:
        named = (*self.data, *self.target, self.valid, self.valid_target, self.test)
        return [path for path in named if path and is_file_name(path)]

    def with_paths(self, change: Callable[[str], str]) -> "DataSettings":
        def changed(name: str) -> str:
            return change(name) if is_file_name(name) else name

        return replace(
            self,
            data=tuple(map(changed, self.data)),
            target=tuple(map(changed, self.target)),
            valid=self.valid and changed(self.valid),
            test=self.test and changed(self.test),
            valid_target=self.valid_target and changed(self.valid_target),
        )


@dataclass(frozen=True)
class OptimizationSettings:
    """The updates, their rate, and when they end."""

    optimizer: str | None = flag(
        None, "rmsprop, sgd, adam, muon, or your own as FILE.py:NAME; by default the model file's"
    )
    learning_rate: float = flag(
        0.005,
        "the rate at the start; by default as suits the run, or 0.005 with --epochs",
        positive,
    )
    decay: float = flag(0.9, "the decay of RMSprop's mean square", fraction)
    clip: float | None = flag(None, "the greatest gradient norm; 0 for none", amount)
    mean_loss: bool | None = flag(None, "minimize the loss per target, not the batch's sum", bool)
    weight_decay: float | None = flag(
        None, "each step shrinks the matrices by this times the rate", amount
    )
    decay_biases: bool | None = flag(None, "shrink the biases and gains too", bool)
    warmup: int = flag(0, "steps over which the rate rises from 0", whole)
    schedule: str = flag(
        "constant",
        "cosine lowers the rate to 0 over the epochs; by default unless --epochs is given",
        choices=("constant", "cosine"),
    )
    average: bool = flag(False, "once validation stalls, serve the mean of later weights", bool)
    stall: float = flag(0.0, "for --average: an epoch stalls if it gains at most this", amount)
    rate_cut: float = flag(1.0, "divide the rate by this after an epoch with no gain", divisor)
    patience: int = flag(
        0,
        "stop after this many epochs with no gain, or 0 for never; by default 2 without --epochs",
        whole,
    )
    keep_best: bool = flag(True, "keep the best model on the held-out data, not the latest", bool)
    epochs: int = flag(20, "passes over the data; by default as suits its size", count)
    max_sentences: int | None = flag(None, "stop at this many, counted from the very start", count)

    @property
    def needs_validation(self) -> bool:
        return self.rate_cut > 1 or self.patience > 0 or self.average


@dataclass(frozen=True)
class RunSettings:
    """Reports, saves, the seed and the arithmetic."""

    preset: str | None = None
    print_every: int | None = flag(
        None, "sentences between reports; by default an epoch, or 100,000", count
    )
    save_every: float = flag(60.0, "seconds between saves, beside those of reports", positive)
    seed: int = flag(0, "for the weights, the order and dropout", seed_number)
    precision: str = flag(
        "float32",
        "round the factors of products; all but bf16 are for a GPU",
        choices=("float32", "bf16", "fp16", "tf32"),
    )
    kernels: bool = flag(True, "run on generated kernels, not on plain Theano", bool)


PARTS = (ModelSettings, DataSettings, OptimizationSettings, RunSettings)


@dataclass(frozen=True)
class Settings:
    model: ModelSettings
    data: DataSettings
    optimization: OptimizationSettings
    run: RunSettings

    @classmethod
    def of(cls, choices: Choices) -> "Settings":
        """Flags, presets and checkpoints name each setting without its part."""
        rest = dict(choices)
        parts: list[Any] = [
            part(**{f.name: rest.pop(f.name) for f in fields(part) if f.name in rest})
            for part in PARTS
        ]
        if rest:
            raise TypeError(f"there is no setting {min(rest)}")
        return cls(*parts)

    def choices(self) -> Choices:
        return {name: value for part in vars(self).values() for name, value in vars(part).items()}

    def changed(self, changes: Choices) -> "Settings":
        return Settings.of(self.choices() | dict(changes))

    @property
    def own_code(self) -> dict[str, str]:
        """The settings that name a file of the user's."""
        return {name: value for name in CODE if ":" in (value := self.choices()[name] or "")}

    @property
    def files_read(self) -> list[str | None]:
        """But for --init-from's, which --overwrite may replace."""
        code = (value.rpartition(":")[0] for value in self.own_code.values())
        return [*self.data.paths, self.data.vocabulary, self.model.embeddings, *code]

    def describing(self, config: ModelConfig, tokenizer: Tokenizer) -> "Settings":
        """With what the model and the text have made of the defaults."""
        named = {name: config.cell_options.get(name) for name in CELL_FLAGS}
        return self.changed(named | vars(config) | text_settings(tokenizer))

    def resumed(self, given: Choices) -> "Settings":
        """With the changes that leave the model and its place in the data."""
        saved = {name: value for name, value in self.choices().items() if name not in MAY_CHANGE}
        refuse_changes(without_folders(saved), without_folders(given), "resume")
        if rule := given.get("optimizer"):
            before = self.optimization.optimizer or "rmsprop"  # unless the model file was edited
            if rule.rpartition(":")[2] != before.rpartition(":")[2]:
                refuse_changes({"optimizer": before}, {"optimizer": rule}, "resume")
        return self.changed({name: given[name] for name in given if name in MAY_CHANGE})


def is_file_name(name: str) -> bool:
    return name != "-" and not isinstance(name, InMemory)


def text_settings(tokenizer: Tokenizer) -> Choices:
    return {
        "tokenizer": tokenizer.name,
        "clean": tokenizer.clean,
        "keep_case": not tokenizer.lowercase,
        "keep_links": not tokenizer.drop_links,
        "documents": tokenizer.documents,
    }


def without_folders(settings: Choices) -> Choices:
    """As a checkpoint keeps them, which may be handed on."""

    def bare(paths: Any) -> Any:
        return Path(paths).name if isinstance(paths, str) else paths and list(map(bare, paths))

    return {name: bare(value) if name in PATHS else value for name, value in settings.items()}


def as_given(name: str, value: object) -> str:
    """A setting as it is typed on the command line."""
    return " ".join(as_flags({name: value}))


def refuse_changes(saved: Choices, given: Choices, action: str) -> None:
    saved = {**saved, **saved.get("cell_options", {})}
    changes = [
        (name, value, as_given(name, value))
        for name, value in given.items()
        if name in saved and name != "cell_options"
    ]
    changes += [
        (name, value, as_given("cell_options", {name: value}))
        for name, value in given.get("cell_options", {}).items()
    ]
    for name, value, typed in changes:
        if value != saved.get(name) and not (value is False and saved.get(name) is None):
            has = f"no {name}" if saved.get(name) is None else saved[name]
            raise UserError(
                f"Cannot {action} with {typed}: the checkpoint has {has}. "
                "Leave the flag out, or start a new run."
            )
