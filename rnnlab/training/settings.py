"""Every setting of a training run, with its default and its help text.

A field here is at once a command-line flag, a key that a preset may set, and a checkpoint entry.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from rnnlab.checks import (
    NumberRange,
    finite_float,
    fraction,
    non_negative_float,
    non_negative_int,
    positive_float,
    positive_int,
    seed_number,
)
from rnnlab.flags import flag
from rnnlab.graph.config import ModelConfig
from rnnlab.system.user_code import InMemory
from rnnlab.text.formats.readers import FORMATS
from rnnlab.text.tokenizers import TOKENIZERS, Tokenizer, TokenizerOptions, tokenizer_class

SettingValues = dict[str, Any]  # some settings' values by name, such as {"batch_size": 32}

TASK_ONLY = {"attention", "pooling", "word_dropout", "transpose", "target", "valid_target"}
CELL_FLAGS = ("smooth_sigmoid", "relu", "forget_bias")  # flags short for --cell-options NAME=X
CODE_SETTINGS = ("cell", "optimizer")  # these flags may name a user's code as FILE.py:NAME
DATA_FILES = ("data", "target", "valid", "valid_target", "test")
PATH_SETTINGS = {*CODE_SETTINGS, *DATA_FILES, "vocabulary", "embeddings", "init_from"}
CHANGEABLE_ON_RESUME = {
    *DATA_FILES, "format", "column", "prompt_column", "encoding",  # if the text stays the same
    "cell", "optimizer",  # only the path in FILE.py:NAME, since the file may have moved
    "learning_rate", "decay", "clip", "weight_decay", "decay_biases", "warmup", "schedule",
    "average", "stall", "rate_cut", "patience", "epochs", "max_sentences",
    "print_every", "samples", "save_every", "kernels", "precision",
}  # fmt: skip


@dataclass(frozen=True)
class ModelSettings(ModelConfig):
    """The model's architecture, and how its weights are initialized."""

    cell: str = flag(
        "lstm",
        "lstm, gru, rnn, peephole, simple-gru, layer-norm, mogrifier, or your own as FILE.py:CLASS",
    )
    smooth_sigmoid: bool | None = flag(None, "use the logistic sigmoid, not the hard one", bool)
    relu: bool | None = flag(None, "use ReLU in place of tanh, for --cell rnn", bool)
    forget_bias: float | None = flag(
        None, "the initial bias of an LSTM's forget gate", finite_float
    )
    embedding_range: float | None = flag(
        None, "initialize the embedding uniformly between -X and X", positive_float
    )
    embeddings: str | None = flag(
        None, "initialize the embedding from word2vec or GloVe vectors", metavar="FILE"
    )
    init_from: str | None = flag(None, "fine-tune this model's weights", metavar="FILE")

    def config(self) -> ModelConfig:
        """Return the model's own config, with flags such as --relu turned into cell options."""
        cell_flags = {name: getattr(self, name) for name in CELL_FLAGS}
        options = {name: value for name, value in cell_flags.items() if value is not None}
        return ModelConfig.of(**options | self.keywords())


@dataclass(frozen=True)
class DataSettings:
    """Which data is read, and how it is tokenized, split and cut into batches."""

    data: tuple[str, ...] = flag((), "the files or folders to train on", nargs="+", metavar="FILE")
    valid: str | None = flag(
        None, "validate on this file, not on a part of the data", metavar="FILE"
    )
    test: str | None = flag(None, "score the best model on this file, at the end", metavar="FILE")
    target: tuple[str, ...] = flag(
        (), "for each file of --data, a file with each line's target", nargs="+", metavar="FILE"
    )
    valid_target: str | None = flag(None, "a file with the targets of --valid", metavar="FILE")
    held_out: float = flag(
        0.05, "the fraction of the data that is kept for validation, or 0 for none", fraction
    )
    format: str | None = flag(
        None, "the files' format; by default detected from their name or content", choices=FORMATS
    )
    column: str | None = flag(
        None, "the column (its name, or number from 1) or JSON key (a.b if nested) with the text"
    )
    prompt_column: str | None = flag(
        None,
        "the column or JSON key with each text's prompt, such as a label or a question; "
        "the model reads the prompt, and learns only the text",
        metavar="NAME",
    )
    encoding: str = flag("utf-8", "the encoding of the text files")
    tokenizer: str | None = flag(
        None, "how text is split; by default chosen to suit the text", choices=tuple(TOKENIZERS)
    )
    clean: bool | None = flag(
        None,
        "unescape HTML and straighten apostrophes; by default on, unless the text is pre-tokenized",
        bool,
    )
    keep_case: bool | None = flag(
        None, "keep capitals, and for char and bpe also whitespace; by default on for char", bool
    )
    keep_links: bool | None = flag(None, "keep the sentences that contain a link", bool)
    documents: bool = flag(False, "train on whole comments, poems or paragraphs", bool)
    vocabulary_size: int = flag(
        2000,
        "the vocabulary's maximum size, with special tokens; --preset fast fits it to the text",
        positive_int,
    )
    vocabulary: str | None = flag(None, "use just these words, one per line", metavar="FILE")
    batch_size: int = flag(
        32, "sentences per step; by default 32, or fewer for a small text", positive_int
    )
    stream: bool = flag(
        False, "train on continuous text, carrying the hidden state from batch to batch", bool
    )
    window: int = flag(35, "time steps in a batch of --stream", positive_int)
    vary_window: bool = flag(False, "draw each window's length at random, around --window", bool)
    state_reset: float | None = flag(
        None,
        "the probability that a window of --stream starts a line from the zero state; "
        "by default 0.01 to 0.1",
        fraction,
    )
    word_dropout: float = flag(0.0, "the probability of hiding an input word or note", fraction)
    transpose: int = flag(0, "transpose each piece by up to N semitones", non_negative_int)

    # The remaining settings have no flag.
    blog_rules: bool = False  # whether to tokenize exactly as the blog did; see --preset blog
    copies_together: bool = True  # whether duplicates of held-out text are kept out of training
    # Whether a document's content hash decides if it is held out. Old runs chose by position.
    split_by_hash: bool = True
    # The probability that a word that occurs only once is read as unknown during an epoch.
    singleton_dropout: float = 0.5

    def make_tokenizer(self, name: str) -> Tokenizer:
        """Create the tokenizer with this name, configured by these settings."""
        has_prompts = self.prompt_column is not None
        options = TokenizerOptions(
            clean=self.clean,
            keep_case=self.keep_case,
            keep_links=self.keep_links or has_prompts,  # Keep every (prompt, text) pair.
            documents=self.documents or has_prompts,
            stream=self.stream,
            blog_rules=self.blog_rules,
        )
        return tokenizer_class(name).create(options)

    @property
    def paths(self) -> list[str]:
        """The training, validation and test files, without stdin or text given from Python."""
        names = (*self.data, *self.target, self.valid, self.valid_target, self.test)
        return [name for name in names if name and is_file_name(name)]


@dataclass(frozen=True)
class OptimizationSettings:
    """The optimizer, the learning-rate schedule, and when training stops."""

    optimizer: str | None = flag(
        None, "rmsprop, sgd, adam, muon, or your own as FILE.py:NAME; by default the model file's"
    )
    learning_rate: float = flag(
        0.005,
        "the initial learning rate; by default 0.005, or for RMSprop fitted to the text's size",
        positive_float,
    )
    decay: float = flag(0.9, "the decay of RMSprop's mean squared gradient", fraction)
    clip: float | None = flag(None, "the maximum gradient norm, or 0 for none", non_negative_float)
    mean_loss: bool | None = flag(None, "minimize the loss per target, not the batch's sum", bool)
    weight_decay: float | None = flag(
        None, "each step shrinks the matrices by X times the learning rate", non_negative_float
    )
    decay_biases: bool | None = flag(None, "apply weight decay to biases and gains too", bool)
    warmup: int = flag(0, "steps over which the learning rate rises from 0", non_negative_int)
    schedule: str = flag(
        "constant",
        "cosine lowers the learning rate to 0 over the epochs; by default cosine, "
        "or constant with --rate-cut or --average",
        choices=("constant", "cosine"),
    )
    average: bool = flag(
        False, "once the validation loss stalls, evaluate and save an average of the weights", bool
    )
    stall: float = flag(
        0.0, "for --average: an epoch has stalled if it improves by X or less", non_negative_float
    )
    rate_cut: float = flag(
        1.0,
        "divide the learning rate by X after an epoch with no improvement",
        NumberRange(float, at_least=1),
    )
    patience: int = flag(
        0,
        "stop after N epochs with no improvement, or 0 for never; by default 2 for a large text",
        non_negative_int,
    )
    keep_best: bool = flag(True, "keep the best model on the held-out data, not the latest", bool)
    epochs: int = flag(20, "passes over the data; by default fitted to its size", positive_int)
    max_sentences: int | None = flag(
        None, "stop after N sentences, including those from before any --resume", positive_int
    )

    @property
    def reacts_to_plateaus(self) -> bool:
        """Whether a stalled validation loss cuts the learning rate or starts weight averaging."""
        return self.rate_cut > 1 or self.average

    @property
    def needs_validation(self) -> bool:
        """Whether the schedule depends on the validation loss at the end of each epoch."""
        return self.reacts_to_plateaus or self.patience > 0


@dataclass(frozen=True)
class RunSettings:
    """How often to report and save, the random seed, and how the arithmetic is done."""

    preset: str | None = None
    print_every: int | None = flag(
        None, "sentences between reports; by default an epoch, or at most 100,000", positive_int
    )
    samples: int = flag(10, "how many samples each report prints", NumberRange(int, 0, 10_000))
    save_every: float = flag(
        60.0, "seconds between saves, in addition to the save at each report", positive_float
    )
    seed: int = flag(0, "seeds the weights, the order of the data and dropout", seed_number)
    precision: str = flag(
        "float32",
        "the precision of the inputs of matrix products; fp16 and tf32 need a GPU",
        choices=("float32", "bf16", "fp16", "tf32"),
    )
    kernels: bool = flag(True, "run on generated kernels, not on plain Theano", bool)


GROUPS = {
    "model": ModelSettings,
    "data": DataSettings,
    "optimization": OptimizationSettings,
    "run": RunSettings,
}


@dataclass(frozen=True)
class Settings:
    """A value for every setting, in four groups."""

    model: ModelSettings
    data: DataSettings
    optimization: OptimizationSettings
    run: RunSettings

    @staticmethod
    def from_dict(values: SettingValues) -> "Settings":
        """Sort a flat dict into the four groups. A setting that it lacks gets its default."""
        rest = dict(values)
        groups: list[Any] = [
            group(**{f.name: rest.pop(f.name) for f in fields(group) if f.name in rest})
            for group in GROUPS.values()
        ]
        if rest:
            raise TypeError(f"there is no setting {min(rest)}")
        return Settings(*groups)

    def to_dict(self) -> SettingValues:
        """Return every setting in one flat dict, as presets and checkpoints store them."""
        return {k: v for group in GROUPS for k, v in vars(getattr(self, group)).items()}

    @property
    def user_code(self) -> dict[str, str]:
        """The values of --cell and --optimizer, if they have the form FILE.py:NAME."""
        values = self.to_dict()
        return {name: values[name] for name in CODE_SETTINGS if ":" in (values[name] or "")}

    @property
    def input_files(self) -> list[str | None]:
        """The files that the run reads and must never overwrite.

        The model of --init-from is not listed, because --overwrite is allowed to replace it.
        """
        code_files = (value.rpartition(":")[0] for value in self.user_code.values())
        return [*self.data.paths, self.data.vocabulary, self.model.embeddings, *code_files]


def is_file_name(name: str) -> bool:
    """Return False for "-" (stdin) and for text that a Python program has passed in directly."""
    return name != "-" and not isinstance(name, InMemory)


def map_data_files(change: Callable[[str], str], values: SettingValues) -> SettingValues:
    """Return a copy of the settings in which `change` is applied to each data file's name."""

    def changed(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(changed, value))
        return change(value) if value and is_file_name(value) else value

    return values | {name: changed(values[name]) for name in DATA_FILES if name in values}


def without_folders(values: SettingValues) -> SettingValues:
    """Return the settings with each path cut to its file name, so that they are safe to share."""

    def base_name(paths: Any) -> Any:
        return Path(paths).name if isinstance(paths, str) else paths and list(map(base_name, paths))

    return {name: base_name(v) if name in PATH_SETTINGS else v for name, v in values.items()}


def tokenizer_settings(tokenizer: Tokenizer) -> SettingValues:
    """Return the values of --tokenizer, --clean and related flags that give this tokenizer."""
    return {
        "tokenizer": tokenizer.name,
        "clean": tokenizer.clean,
        "keep_case": not tokenizer.lowercase,
        "keep_links": not tokenizer.drop_links,
        "documents": tokenizer.documents,
    }
