"""Older checkpoints, and WildML's own files, as the present format would have them."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

Header = dict[str, Any]

STOCK_LOSSES = Path(__file__).with_name("stock_losses.json")  # as formats 1 and 2 computed them


def migrate(version: int, header: Header, arrays: dict[str, np.ndarray]) -> None:
    """In place. Version 0 is WildML's, which has no header of its own."""
    if version == 0:
        adopt_wildml_weights(header, arrays)
    if version < 2 and header["cell"] != "rnn":
        header["model"].pop("relu", None)  # which every cell took
    if version < 3:
        header["state"] = training_state(arrays)
        header["fingerprint"] = stock_fingerprint(header, version)
        if "adam_steps" in arrays:  # m was the second moment, and v the first
            for name in [name for name in arrays if "m" + name in arrays and "v" + name in arrays]:
                arrays["m" + name], arrays["v" + name] = arrays["v" + name], arrays["m" + name]
        text = header["text"] or {}
        if text.get("stream"):
            text["tokenizer"]["running"] = True
        if header["kind"] == "tag" and "headline" not in text:
            choose_headline(text, header["training"])
        if header["training"]:
            migrate_settings(header["training"]["settings"], header["kind"])
    if version < 4 and header["training"]:  # it goes on with the split that it began with
        header["training"]["settings"] |= {"copies_together": False, "singleton_dropout": 0.0}
    if version < 5 and header["text"]:
        header["text"]["tokenizer"] = migrate_tokenizer(header["text"]["tokenizer"])
        rename_format(header["text"].get("reading", {}))
    if version < 5 and header["training"]:  # it keeps its held-out text and its batches
        settings = header["training"]["settings"]
        rename_format(settings)
        if settings["held_out"] and not settings["valid"]:
            settings["split_by_hash"] = False
        if settings["stream"]:
            settings["state_reset"] = 0.0


def migrate_tokenizer(old: Header) -> Header:
    """Up to version 4, one class held every tokenizer's fields. Keep those that this one uses.

    A field that is absent had not been invented, and has the value that gives the old tokens.
    """
    name = old.get("name", "nltk")
    if name == "byte":
        return {"name": name}
    defaults: Header = {"clean": True, "lowercase": True, "drop_links": True, "documents": False}
    defaults |= {"blank_lines": False, "running": False, "library": None}
    if name == "nltk":
        defaults |= {"min_characters": 0, "spacing": {}}
    if name == "whitespace":
        defaults |= {"markers": False}
    if name in ("char", "bpe"):
        defaults |= {"layout": False, "trailing_spaces": False}
    if name == "bpe":
        defaults |= {"pieces": None}
    rules = {rule: old.get(rule, False) for rule in ("boundaries", "any_script", "single_dotted_i")}
    rules["blog"] = old.get("blog_rules", True)
    return {"name": name, "rules": rules} | {key: old.get(key, defaults[key]) for key in defaults}


def rename_format(settings: Header) -> None:
    """Version 4 wrote these in place of --format when it resumed an older run."""
    if settings.get("format") == "by name, but subtitles as lines":
        settings["format"] = "by name"
    elif settings.get("format") == "by content, but FASTA and SMILES as lines":
        settings["format"] = None


def choose_headline(text: Header, training: Header | None) -> None:
    """Version 1 kept its best tagger by a figure that is no longer measured."""
    text["headline"] = "entity_f1" if "O" in text["tags"] else "accuracy"
    if training:
        training["progress"] |= {"best_error": None, "best_epoch_error": None}


def migrate_settings(settings: Header, kind: str) -> None:
    """Up to version 2, only a file's name told its format."""
    from rnnlab.text.formats.readers import BY_NAME, WITH_COLUMNS, format_of

    settings["format"] = settings.get("format") or BY_NAME
    names = [*settings["data"], settings["valid"] or ""]
    formats = {format_of(name, settings["format"]) for name in names}
    is_plain = formats.isdisjoint(WITH_COLUMNS) and not any(map(os.path.isdir, names))
    if is_plain and kind == "language-model":
        settings["column"] = None  # it was passed over
    settings["decay_biases"] = bool(settings.get("weight_decay"))


def adopt_wildml_weights(header: Header, arrays: dict[str, np.ndarray]) -> None:
    """WildML's files name no cell, but the shapes tell."""
    N, H = arrays["V"].shape
    if "E" not in arrays:  # its plain RNN, s′ = tanh(U[:, word] + W·s): U is the embedding
        arrays |= {"E": arrays["U"], "U": np.eye(H)[None], "W": arrays["W"][None]}
        arrays |= {"b": np.zeros((1, H)), "c": np.zeros(N)}
    header["cell"], layers = {1: ("rnn", 1), 4: ("lstm", 1), 6: ("gru", 2)}[len(arrays["W"])]
    header["model"] = {"word_dim": N, "hidden_dim": H, "embedding_dim": len(arrays["E"])}
    header["model"] |= {"layers": layers, "smooth_sigmoid": False, "relu": False}


def training_state(arrays: dict[str, np.ndarray]) -> list[str]:
    """In a file with any such state, each weight had a cache, whose name is m and its own."""
    weights = [name for name in arrays if "m" + name in arrays]
    return [
        name
        for name in arrays
        if name not in weights
        and (name in ("carried", "adam_steps") or any(weight in name for weight in weights))
    ]


def stock_fingerprint(header: Header, version: int) -> Header | None:
    """That of a small language model with the same stock cell and options, if there is one."""
    cell, model = header["cell"], header["model"]
    switch = "relu" if cell == "rnn" else "smooth_sigmoid"
    options = {
        switch: bool(model.get(switch)),
        "layers": min(model.get("layers") or 1, 2),
        "tied": bool(model.get("tied")),
        "softmax": model.get("softmax", "full"),
    }
    losses = json.loads(STOCK_LOSSES.read_text()).get(" ".join(map(str, [cell, *options.values()])))
    if losses is None or os.getenv("LSTM_THEANO_OLD_EDITS") == "1":
        return None
    options |= {"word_dim": 40, "hidden_dim": 6} | ({"rounds": 5} if cell == "mogrifier" else {})
    return {
        "losses": losses,
        "tolerance": 3e-4,
        "small_model": options,
        # From Python, version 1 saved a subclass of a cell under the name that it inherits.
        "may_be_a_subclass": version < 2 and not header["training"],
    }
