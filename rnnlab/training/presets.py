"""Settings that do not come from flags: presets, environment variables and the default data."""

import logging
import os
from argparse import ArgumentTypeError
from dataclasses import fields
from pathlib import Path

from rnnlab.errors import UserError
from rnnlab.system.folders import shipped
from rnnlab.text.download import DownloadError, reddit_comments
from rnnlab.text.formats.readers import BY_NAME
from rnnlab.training.settings import GROUPS, SettingValues

log = logging.getLogger(__name__)

PRESETS: dict[str, SettingValues] = {
    "blog": {
        "batch_size": 1, "learning_rate": 0.001, "print_every": 25_000, "held_out": 0.0,
        "clean": False, "tokenizer": "nltk", "format": BY_NAME, "blog_rules": True, "epochs": 20,
        "singleton_dropout": 0.0, "schedule": "constant", "patience": 0,
    },
    "fast": {
        "hidden_dim": 256, "tied": True, "smooth_sigmoid": True, "embedding_range": 0.1,
        "dropout": 0.1, "optimizer": "muon", "learning_rate": 0.01, "weight_decay": 0.05,
        "mean_loss": True, "clip": 1.0, "schedule": "cosine", "precision": "bf16",
    },
    # The recipe of PyTorch's word-language-model example. Its 10,000 words include the end marker.
    "ptb": {
        "tokenizer": "whitespace", "vocabulary_size": 10_003, "stream": True, "window": 35,
        "batch_size": 20, "layers": 2, "hidden_dim": 200, "tied": True, "smooth_sigmoid": True,
        "dropout": 0.2, "embedding_range": 0.1, "optimizer": "sgd", "learning_rate": 20.0,
        "mean_loss": True, "clip": 0.25, "rate_cut": 4.0, "epochs": 40, "state_reset": 0.0,
        "schedule": "constant", "patience": 0,
    },
    # AWD-LSTM (Merity, Keskar and Socher 2017), made small enough to train in hours on a CPU.
    "awd": {
        "tokenizer": "whitespace", "vocabulary_size": 10_003, "stream": True, "window": 50,
        "vary_window": True, "batch_size": 24, "layers": 2, "hidden_dim": 800, "embedding_dim": 320,
        "tied": True, "smooth_sigmoid": True, "embedding_range": 0.1, "locked_dropout": True,
        "input_dropout": 0.4, "layer_dropout": 0.2, "output_dropout": 0.35, "weight_drop": 0.3,
        "embedding_dropout": 0.1, "activation_penalty": 2.0, "temporal_penalty": 1.0,
        "optimizer": "adam", "learning_rate": 0.003, "weight_decay": 0.1, "decay_biases": True,
        "mean_loss": True, "clip": 0.25, "warmup": 200, "schedule": "cosine", "average": True,
        "epochs": 42, "precision": "bf16", "state_reset": 0.0, "patience": 0,
    },
}  # fmt: skip

FINE_TUNING_DEFAULTS: SettingValues = {"learning_rate": 0.001, "epochs": 5}
SAMPLE_DATA_DEFAULTS: SettingValues = {"vocabulary_size": 1000, "hidden_dim": 64, "batch_size": 16}

# The environment variables that WildML's original train.py reads, and the setting of each.
WILDML_VARIABLES = {
    "LEARNING_RATE": "learning_rate",
    "VOCABULARY_SIZE": "vocabulary_size",
    "EMBEDDING_DIM": "embedding_dim",
    "HIDDEN_DIM": "hidden_dim",
    "NEPOCH": "epochs",
    "PRINT_EVERY": "print_every",
    "INPUT_DATA_FILE": "data",
}


def read_wildml_variables(flags: SettingValues) -> SettingValues:
    """Return the settings that environment variables give, except those that `flags` override."""
    parsers = {
        f.name: f.metadata.get("type", str) for group in GROUPS.values() for f in fields(group)
    }
    overridden = {*flags, "vocabulary_size"} if "vocabulary" in flags else set(flags)
    values = {}
    for variable, name in WILDML_VARIABLES.items():
        if name not in overridden and (text := os.getenv(variable)):
            try:
                values[name] = (text,) if name == "data" else parsers[name](text)
            except ArgumentTypeError as error:
                raise UserError(f"The environment variable {variable}: {error}.") from None
    return values


def find_default_data(preset: str | None) -> SettingValues:
    """Return the defaults of a run with no --data, downloading the blog's comments if necessary.

    If the download fails, the bundled sample is used instead, with a smaller model.
    """
    if preset in ("ptb", "awd"):
        raise UserError(
            f"--preset {preset} needs the corpus: --data ptb.train.txt --valid ptb.valid.txt"
        )
    try:
        return {"data": (str(reddit_comments(Path("data")).absolute()),)}
    except DownloadError as error:
        if preset == "blog":
            raise
        log.warning("%s\nTraining on the small sample of model-written comments instead.", error)
    return SAMPLE_DATA_DEFAULTS | {"data": (str(shipped("data/sample-comments.csv")),)}
