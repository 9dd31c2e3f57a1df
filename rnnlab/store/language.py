"""Language models to and from files: our checkpoints, and the tutorial's own weights."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from rnnlab.decoding.text_model import TextModel
from rnnlab.errors import UserError
from rnnlab.graph.backend import Backend
from rnnlab.graph.language_model import LanguageModel
from rnnlab.shipped import shipped
from rnnlab.store.cells import CellChoice, name_of, saved_model_class
from rnnlab.store.checkpoint import LANGUAGE_MODEL, Checkpoint, kind_of, unpacking
from rnnlab.store.outputs import Outputs
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.text.vocabulary import Vocabulary


def describe_text(model: TextModel) -> dict[str, Any]:
    return {
        "vocabulary": model.vocabulary.to_json(),
        "tokenizer": asdict(model.tokenizer),
        "stream": model.stream,
    }


def save_network(
    network: LanguageModel, path: str | Path, text: dict[str, Any] | None, *, caches: bool
) -> None:
    cell, arrays = name_of(type(network.cell)), network.parameters.arrays(caches=caches)
    Checkpoint(LANGUAGE_MODEL, cell, network.keywords(), text, None, arrays).save(path)


def read_checkpoint(path: str | Path) -> Checkpoint:
    checkpoint = Checkpoint.load(path, LANGUAGE_MODEL)
    if checkpoint.cell is None:
        with unpacking(path):
            adopt_tutorial_weights(checkpoint)
    return checkpoint


def adopt_tutorial_weights(checkpoint: Checkpoint) -> None:
    """The tutorial's files name no cell, but the shapes tell."""
    arrays = checkpoint.arrays
    N, H = arrays["V"].shape
    if "E" not in arrays:  # its plain RNN, s′ = tanh(U[:, word] + W·s): U is the embedding
        arrays |= {"E": arrays["U"], "U": np.eye(H)[None], "W": arrays["W"][None]}
        arrays |= {"b": np.zeros((1, H)), "c": np.zeros(N)}
    checkpoint.cell = {1: "rnn", 4: "lstm", 6: "gru"}[len(arrays["W"])]
    checkpoint.model = {"word_dim": N, "hidden_dim": H, "embedding_dim": len(arrays["E"])}


def restore_network(
    checkpoint: Checkpoint,
    path: str | Path,
    cell: CellChoice | None = None,
    backend: Backend | None = None,
    *,
    caches: bool = True,
    **changes: Any,
) -> LanguageModel:
    model_class = saved_model_class(checkpoint.cell, cell, path)
    with unpacking(path):
        network = model_class(**checkpoint.model | changes, seed=0, backend=backend)
        wanted = (name for name in checkpoint.arrays if caches or name in network.parameters)
        network.parameters.assign({name: checkpoint.arrays[name] for name in wanted})
    return network


def restore_text_model(
    checkpoint: Checkpoint,
    path: str | Path,
    network: LanguageModel,
    words: Vocabulary | None = None,
) -> TextModel:
    if checkpoint.text is not None:
        with unpacking(path):
            own = Vocabulary.from_json(checkpoint.text["vocabulary"])
            model = TextModel(
                network, own, Tokenizer(**checkpoint.text["tokenizer"]), checkpoint.text["stream"]
            )
        model.tokenizer.check_library(path)
        if words is not None and words != own:
            raise UserError(f"{path} has a vocabulary of its own. Leave out --vocabulary.")
    elif words is None:
        raise UserError(
            f"{path} holds weights but no words. "
            "Give generate.py or score.py its words, one a line, with --vocabulary FILE."
        )
    else:
        model = TextModel(network, words, Tokenizer(clean=False))
    if len(model.vocabulary) != network.word_dim:
        raise UserError(
            f"The vocabulary has {len(model.vocabulary):,} words, "
            f"but {path} has {network.word_dim:,}."
        )
    return model


def default_model(folder: Path = Path("models")) -> Path:
    """The user's newest language model, or else the one that comes with the project."""
    ours = shipped("models/reddit-lstm.dat")
    files = (
        path for path in folder.glob("*.dat") if path.is_file() and path.resolve() != ours.resolve()
    )
    for path in sorted(files, key=lambda path: path.stat().st_mtime, reverse=True):
        best = Outputs.beside(path).best
        if best == path or not best.exists():
            with suppress(UserError):
                if kind_of(path) == LANGUAGE_MODEL:
                    return path
    if not ours.exists():
        raise UserError(f"There is no model in {folder}/. Name one, or run train.py first.")
    return ours
