"""Converting older checkpoints, and WildML's own weight files, to the current format."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

Header = dict[str, Any]

# The built-in cells' losses on fixed inputs, to check the equations of format 1 and 2 checkpoints.
STOCK_LOSSES = Path(__file__).with_name("stock_losses.json")


def migrate(version: int, header: Header, arrays: dict[str, np.ndarray]) -> None:
    """Update an old checkpoint's header and arrays in place. Version 0 is WildML's format."""
    if version == 0:
        convert_wildml_weights(header, arrays)
    if version < 2 and header["cell"] != "rnn":
        header["model"].pop("relu", None)  # Version 1 saved `relu` for every cell.
    if version < 3:
        header["state"] = training_array_names(arrays)
        header["fingerprint"] = stock_fingerprint(header, version)
        if "adam_steps" in arrays:  # Old files swapped the names of Adam's two moments.
            for name in [name for name in arrays if "m" + name in arrays and "v" + name in arrays]:
                arrays["m" + name], arrays["v" + name] = arrays["v" + name], arrays["m" + name]
        text = header["text"] or {}
        if text.get("stream"):
            text["tokenizer"]["running"] = True
        if header["kind"] == "tag" and "headline" not in text:
            choose_tagger_metric(text, header["training"])
        if header["training"]:
            migrate_settings(header["training"]["settings"], header["kind"])
    if version < 4 and header["training"]:  # An old run must keep its old held-out split.
        header["training"]["settings"] |= {"copies_together": False, "singleton_dropout": 0.0}
    if version < 5 and header["text"]:
        header["text"]["tokenizer"] = migrate_tokenizer(header["text"]["tokenizer"])
        rename_format(header["text"].get("reading", {}))
    if version < 5 and header["training"]:  # An old run must keep its split and its batches.
        settings = header["training"]["settings"]
        rename_format(settings)
        if settings["held_out"] and not settings["valid"]:
            settings["split_by_hash"] = False
        if settings["stream"]:
            settings["state_reset"] = 0.0


def migrate_tokenizer(old: Header) -> Header:
    """Return a tokenizer's JSON in the current form, given its JSON from version 4 or earlier.

    Back then one class held every tokenizer's fields. A missing field did not exist yet, and gets
    the value that reproduces the old tokens.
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
    """Replace two obsolete values of --format, which version 4 checkpoints may hold, in place."""
    if settings.get("format") == "by name, but subtitles as lines":
        settings["format"] = "by name"
    elif settings.get("format") == "by content, but FASTA and SMILES as lines":
        settings["format"] = None


def choose_tagger_metric(text: Header, training: Header | None) -> None:
    """Give a version 1 tagger a main metric, and forget its best score on the old metric."""
    text["headline"] = "entity_f1" if "O" in text["tags"] else "accuracy"
    if training:
        training["progress"] |= {"best_error": None, "best_epoch_error": None}


def migrate_settings(settings: Header, kind: str) -> None:
    """Update settings from version 1 or 2, when a file's format was chosen by its name alone."""
    from rnnlab.text.formats.readers import BY_NAME, WITH_COLUMNS, format_of

    settings["format"] = settings.get("format") or BY_NAME
    names = [*settings["data"], settings["valid"] or ""]
    formats = {format_of(name, settings["format"]) for name in names}
    is_plain = formats.isdisjoint(WITH_COLUMNS) and not any(map(os.path.isdir, names))
    if is_plain and kind == "language-model":
        settings["column"] = None  # The old readers ignored --column for plain text.
    settings["decay_biases"] = bool(settings.get("weight_decay"))


def convert_wildml_weights(header: Header, arrays: dict[str, np.ndarray]) -> None:
    """Fill in the header of one of WildML's files, inferring the cell from the arrays' shapes."""
    N, H = arrays["V"].shape
    # WildML's plain RNN computes s′ = tanh(U[:, word] + W·s), so its U is our embedding.
    if "E" not in arrays:
        arrays |= {"E": arrays["U"], "U": np.eye(H)[None], "W": arrays["W"][None]}
        arrays |= {"b": np.zeros((1, H)), "c": np.zeros(N)}
    header["cell"], layers = {1: ("rnn", 1), 4: ("lstm", 1), 6: ("gru", 2)}[len(arrays["W"])]
    header["model"] = {"word_dim": N, "hidden_dim": H, "embedding_dim": len(arrays["E"])}
    header["model"] |= {"layers": layers, "smooth_sigmoid": False, "relu": False}


def training_array_names(arrays: dict[str, np.ndarray]) -> list[str]:
    """Return the names of the arrays in an old file that only training needs.

    If the file has any, then each weight X has an optimizer array named mX, which is how the
    weights are recognized.
    """
    weights = [name for name in arrays if "m" + name in arrays]
    return [
        name
        for name in arrays
        if name not in weights
        and (name in ("carried", "adam_steps") or any(weight in name for weight in weights))
    ]


def stock_fingerprint(header: Header, version: int) -> Header | None:
    """Return the expected losses on fixed inputs for a checkpoint that saved none, or else None.

    They are those of a small language model with the same built-in cell and options.
    """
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
        # When saving from Python, version 1 stored a cell's subclass under its parent's name.
        "may_be_a_subclass": version < 2 and not header["training"],
    }
