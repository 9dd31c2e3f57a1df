"""Language models to and from files: our checkpoints, and the tutorial's own weights."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from lstm_theano import LSTM_Theano
from rnnlab.checkpoint.cells import CellChoice, name_of
from rnnlab.checkpoint.equations import check_cell, load_weights, saved_model_class
from rnnlab.checkpoint.fingerprint import fingerprint, fixed_sentences
from rnnlab.checkpoint.format import LANGUAGE_MODEL, Checkpoint, Json, kind_of, unpacking
from rnnlab.checkpoint.outputs import Outputs
from rnnlab.compiler.backend import Backend
from rnnlab.errors import UserError
from rnnlab.inference.text_model import TextModel
from rnnlab.system.folders import shipped
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.text.vocabulary import Vocabulary


def describe_text(model: TextModel) -> Json:
    return {
        "vocabulary": model.vocabulary.to_json(),
        "tokenizer": asdict(model.tokenizer),
        "stream": model.stream,
        "longest": model.longest,
        "reading": model.reading,
    }


def save_network(
    network: LSTM_Theano, path: str | Path, text: Json | None, *, caches: bool
) -> None:
    cell, arrays = name_of(type(network.cell)), network.parameters.arrays(caches=caches)
    state = [name for name in arrays if name not in network.parameters]
    equations = fingerprint(network, fixed_sentences(network))
    model, rule = network.keywords(), network.parameters.state.rule if caches else None
    Checkpoint(LANGUAGE_MODEL, cell, model, text, None, arrays, state, equations, rule).save(path)


def read_checkpoint(path: str | Path) -> Checkpoint:
    return Checkpoint.load(path, LANGUAGE_MODEL)


def restore_network(
    checkpoint: Checkpoint,
    path: str | Path,
    cell: CellChoice | None = None,
    backend: Backend | None = None,
    *,
    caches: bool = True,
) -> LSTM_Theano:
    kind = saved_model_class(checkpoint, cell, path)
    check_cell(checkpoint, path, kind)
    with unpacking(path):
        network = kind(**checkpoint.model, seed=0, backend=backend)
    load_weights(checkpoint, path, network, fixed_sentences(network), state=caches)
    return network


def restore_text_model(
    checkpoint: Checkpoint,
    path: str | Path,
    network: LSTM_Theano,
    words: Vocabulary | None = None,
) -> TextModel:
    if checkpoint.text is not None:
        with unpacking(path):
            own = Vocabulary.from_json(checkpoint.text["vocabulary"])
            text, tokenizer = checkpoint.text, Tokenizer(**checkpoint.text["tokenizer"])
            longest, reading = int(text.get("longest", 0)), dict(text.get("reading", {}))
            history = checkpoint.training["progress"]["history"] if checkpoint.training else []
            model = TextModel(network, own, tokenizer, text["stream"], longest, reading, history)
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
