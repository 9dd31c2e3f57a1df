"""The language model's experiments. A flag beats an environment variable, which beats these."""

import logging
import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import fields, replace
from pathlib import Path

from rnnlab import cli
from rnnlab.checkpoint.format import LANGUAGE_MODEL, Checkpoint
from rnnlab.errors import UserError
from rnnlab.system.folders import shipped
from rnnlab.text.download import DownloadError, reddit_comments
from rnnlab.text.formats.readers import BY_NAME
from rnnlab.training.plan import Plan
from rnnlab.training.planning import add_training_flags
from rnnlab.training.resolving import FITTED
from rnnlab.training.settings import PARTS, TASK_ONLY, Choices, Settings

log = logging.getLogger(__name__)

PRESETS: dict[str, Choices] = {
    "blog": {
        "batch_size": 1, "learning_rate": 0.001, "print_every": 25_000, "held_out": 0.0,
        "clean": False, "tokenizer": "nltk", "format": BY_NAME, "blog_rules": True, "epochs": 20,
        "singleton_dropout": 0.0,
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
    },
    # Merity, Keskar and Socher (2017), cut down to hours on a CPU.
    "awd": {
        "tokenizer": "whitespace", "vocabulary_size": 10_003, "stream": True, "window": 50,
        "vary_window": True, "batch_size": 24, "layers": 2, "hidden_dim": 800, "embedding_dim": 320,
        "tied": True, "smooth_sigmoid": True, "embedding_range": 0.1, "locked_dropout": True,
        "input_dropout": 0.4, "layer_dropout": 0.2, "output_dropout": 0.35, "weight_drop": 0.3,
        "embedding_dropout": 0.1, "activation_penalty": 2.0, "temporal_penalty": 1.0,
        "optimizer": "adam", "learning_rate": 0.003, "weight_decay": 0.1, "decay_biases": True,
        "mean_loss": True, "clip": 0.25, "warmup": 200, "schedule": "cosine", "average": True,
        "epochs": 42, "precision": "bf16", "state_reset": 0.0,
    },
}  # fmt: skip

SAMPLE_SIZES: Choices = {"vocabulary_size": 1000, "hidden_dim": 64, "batch_size": 16}

WILDML_VARIABLES = {
    "LEARNING_RATE": "learning_rate",
    "VOCABULARY_SIZE": "vocabulary_size",
    "EMBEDDING_DIM": "embedding_dim",
    "HIDDEN_DIM": "hidden_dim",
    "NEPOCH": "epochs",
    "PRINT_EVERY": "print_every",
    "INPUT_DATA_FILE": "data",
}


def add_flags(parser: ArgumentParser) -> None:
    defaults = Settings.of(dict.fromkeys(FITTED))
    add_training_flags(parser, defaults, PRESETS, without=TASK_ONLY)
    cli.add_device_flags(parser)


def add_variables(args: Namespace) -> None:
    """The environment variables of WildML's train.py, where no flag says otherwise."""
    if args.resume:
        return
    parsers = {
        field.name: field.metadata.get("type", str) for part in PARTS for field in fields(part)
    }
    settled = {*vars(args), *["vocabulary_size"] * ("vocabulary" in args)}
    for variable, name in WILDML_VARIABLES.items():
        if name not in settled and (text := os.getenv(variable)):
            try:
                setattr(args, name, (text,) if name == "data" else parsers[name](text))
            except ArgumentTypeError as error:
                raise UserError(f"The environment variable {variable}: {error}.") from None
            vars(args).setdefault("variables", {})[name] = variable  # for messages
    if not args.output and (output := os.getenv("MODEL_OUTPUT_FILE")):
        args.output = Path(output)


def language_plan(given: Choices) -> Plan:
    """Of a new run, with the blog's comments or the sample where no data is named."""
    name = given.get("preset")
    plan = Plan(given, PRESETS.get(name or "", {}))
    if path := given.get("init_from"):
        plan = replace(plan, checkpoint=Checkpoint.load(path, LANGUAGE_MODEL), source=Path(path))
    if plan.draft.data.data:
        return plan
    if name in ("ptb", "awd"):
        raise UserError(
            f"--preset {name} needs the corpus: --data ptb.train.txt --valid ptb.valid.txt"
        )
    try:
        return replace(plan, defaults={"data": (str(reddit_comments(Path("data"))),)})
    except DownloadError as error:
        if name == "blog":
            raise
        log.warning("%s\nTraining on the small sample of model-written comments instead.", error)
    sample = str(shipped("data/sample-comments.csv"))
    return replace(plan, defaults=SAMPLE_SIZES | {"data": (sample,)})
