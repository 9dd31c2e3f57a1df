"""Each task's defaults and presets, tuned on validation sets. Nothing here needs Theano."""

import argparse
from dataclasses import dataclass, field

from rnnlab.errors import UserError
from rnnlab.text.tokenizers import tokenizer_class
from rnnlab.training.settings import TASK_ONLY, SettingValues

LANGUAGE_MODEL_ONLY = {
    "tied", "embedding_range", "embeddings", "init_from", "bptt_truncate", "stream", "window",
    "format", "keep_links", "documents", "vocabulary", "vary_window", "softmax", "cutoffs",
    "input_dropout", "layer_dropout", "output_dropout", "embedding_dropout", "activation_penalty",
    "temporal_penalty", "test", "state_reset", "samples", "prompt_column",
}  # fmt: skip
TEXT_FLAGS = {"tokenizer", "clean", "vocabulary_size", "embedding_dim"}
COMMON_DEFAULTS: SettingValues = {
    "optimizer": "adam", "mean_loss": True, "clip": 1.0, "smooth_sigmoid": True, "layers": 1,
    "held_out": 0.1, "vocabulary_size": 20_000,
}  # fmt: skip


@dataclass(frozen=True)
class Recipe:
    """One task's help texts, flags, default settings and presets."""

    summary: str  # what the task predicts, for --help
    data: str  # the format of the task's data files, for --help
    own_flags: set[str]  # the flags that this task takes, beyond those that all tasks take
    own_defaults: SettingValues
    presets: dict[str, SettingValues] = field(default_factory=dict)

    @property
    def defaults(self) -> SettingValues:
        return COMMON_DEFAULTS | self.own_defaults

    @property
    def unused_flags(self) -> set[str]:
        """The names of the settings that this task has no flag for."""
        optional = LANGUAGE_MODEL_ONLY | TEXT_FLAGS | TASK_ONLY | {"column", "keep_case"}
        return optional - self.own_flags

    def check_flags(self, args: argparse.Namespace) -> None:
        """Raise a UserError if a new run names no data, or a tokenizer that tasks cannot use."""
        if "tokenizer" in args and not tokenizer_class(args.tokenizer).suits_tasks:
            raise UserError(f"--tokenizer {args.tokenizer} is for language models. Choose another.")
        if "data" not in args and not args.resume:
            raise UserError(f"Name the training data with --data: {self.data}.")


RECIPES = {
    "tag": Recipe(
        "a tag for each word, such as whether it is a person's name",
        "CoNLL columns, with the word first and its tag last",
        TEXT_FLAGS | {"word_dropout"},
        {"embedding_dim": 64, "hidden_dim": 128, "dropout": 0.5, "word_dropout": 0.2,
         "learning_rate": 0.003, "rate_cut": 1.5, "patience": 5, "epochs": 30},
    ),
    "classify": Recipe(
        "a label for each text, such as a review's rating",
        "CSV or TSV with the columns label and text",
        TEXT_FLAGS | {"word_dropout", "pooling", "column", "keep_case"},
        {"embedding_dim": 128, "hidden_dim": 64, "pooling": "mean", "dropout": 0.7,
         "word_dropout": 0.5, "learning_rate": 0.0007, "rate_cut": 1.3, "patience": 5,
         "epochs": 30},
        {"primer": {"embedding_dim": 256, "hidden_dim": 128, "pooling": "last", "dropout": 0.5,
                    "word_dropout": 0.0, "batch_size": 16, "optimizer": "rmsprop",
                    "learning_rate": 0.001, "smooth_sigmoid": False, "clip": 0.0, "rate_cut": 1.0}},
    ),
    "translate": Recipe(
        "one sentence from another: a translation, or an answer to a question",
        "lines of source, tab, target; or the sources alone, with --target",
        TEXT_FLAGS | {"word_dropout", "attention", "keep_case", "target", "valid_target"},
        {"cell": "gru", "embedding_dim": 128, "hidden_dim": 256, "attention": True, "dropout": 0.3,
         "word_dropout": 0.03, "batch_size": 128, "learning_rate": 0.002, "rate_cut": 3.0,
         "patience": 2, "epochs": 8},
    ),
    "compose": Recipe(
        "music, a step at a time",
        "JSON with a list of pieces, each a list of steps of MIDI pitches",
        {"word_dropout", "transpose"},
        {"layers": 2, "hidden_dim": 256, "dropout": 0.4, "transpose": 6, "batch_size": 4,
         "learning_rate": 0.003, "rate_cut": 1.04, "patience": 25, "epochs": 150},
    ),
}  # fmt: skip
