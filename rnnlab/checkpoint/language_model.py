"""Saves and loads language models. It loads both our checkpoints and WildML's weight files."""

from contextlib import suppress
from pathlib import Path

from rnnlab.checkpoint.equations import check_model_class, load_weights
from rnnlab.checkpoint.fingerprint import fingerprint, fixed_sentences
from rnnlab.checkpoint.format import LANGUAGE_MODEL, Checkpoint, Json, kind_of, reporting_damage
from rnnlab.checkpoint.outputs import Outputs
from rnnlab.checks import file_name, string
from rnnlab.compiler.plain_backend import Backend
from rnnlab.errors import UserError
from rnnlab.graph.interfaces import Network
from rnnlab.graph.options import keywords_of
from rnnlab.graph.table import CellChoice, ModelTable
from rnnlab.inference.text_model import TextModel
from rnnlab.system.folders import shipped
from rnnlab.text.tokenizers import BLOG_RULES, NltkTokenizer
from rnnlab.text.vocabulary import Vocabulary


def save_network(
    models: ModelTable, network: Network, path: str | Path, text: Json | None, *, state: bool
) -> None:
    """Write a model to a checkpoint that cannot be resumed. `state` adds the optimizer's state."""
    parameters, cell = network.parameters, models.name_of(network.model_class)
    arrays = parameters.arrays() if state else parameters.weights()
    others = [name for name in arrays if name not in parameters]
    equations = fingerprint(network, fixed_sentences(network))
    model, rule = network.keywords(), parameters.state.rule if state else None
    Checkpoint(LANGUAGE_MODEL, cell, model, text, None, arrays, others, equations, rule).save(path)


def read_checkpoint(path: str | Path) -> Checkpoint:
    return Checkpoint.load(path, LANGUAGE_MODEL)


def restore_network(
    models: ModelTable,
    checkpoint: Checkpoint,
    path: str | Path,
    cell: CellChoice | None = None,
    backend: Backend | None = None,
    *,
    state: bool = True,
) -> Network:
    """Return the checkpoint's model with its weights loaded, and with `state` its optimizer's.

    `cell` supplies the class of a custom cell or model, which a checkpoint only names.
    """
    model_class = models.choose_saved(checkpoint.cell, cell, path)
    check_model_class(models, checkpoint, path, model_class)
    with reporting_damage(path):
        keywords = checkpoint.model
        # Drop options that this class does not take. If they mattered, `load_weights` refuses.
        if cell is None and checkpoint.fingerprint:
            keywords = {name: keywords[name] for name in keywords.keys() & keywords_of(model_class)}
        network = model_class(**keywords, seed=0, backend=backend)
    load_weights(checkpoint, path, network, fixed_sentences(network), state=state)
    return network


def load(
    models: ModelTable,
    path: str | Path,
    vocabulary: str | Path | None = None,
    encoding: str = "utf-8",
    cell: CellChoice | None = None,
    backend: Backend | None = None,
) -> TextModel:
    """Load a checkpoint as a TextModel, which has the network, its vocabulary and its tokenizer.

    For a file that holds only weights, `vocabulary` is the path of a list of its words.
    """
    checkpoint, words = read_checkpoint(path), None
    network = restore_network(models, checkpoint, path, cell, backend, state=False)
    if vocabulary is not None:
        words = Vocabulary.read(file_name(vocabulary), string("encoding", encoding))
        if checkpoint.text is None:
            as_the_blog = NltkTokenizer(clean=False, rules=BLOG_RULES)
            return TextModel(network, checkpoint.check_vocabulary_size(words, path), as_the_blog)
    tokenizer, own = checkpoint.tokenizer(path), checkpoint.vocabulary(path)
    tokenizer.check_library(path)
    if words not in (None, own):
        raise UserError(f"{path} has a vocabulary of its own. Leave out --vocabulary.")
    with reporting_damage(path):
        text = checkpoint.text or {}
        longest, reading = int(text.get("longest", 0)), dict(text.get("reading", {}))
        history = checkpoint.training["progress"]["history"] if checkpoint.training else []
        stream, usual = text["stream"], text.get("usual_sentences")
        prompts = bool(text.get("has_prompts")), tuple(text.get("labels", ()))
        return TextModel(
            network, own, tokenizer, stream, longest, reading, history, usual, *prompts
        )


def default_model(folder: Path = Path("models")) -> Path:
    """Return the path of the newest language model in `folder`, or else of the shipped model."""
    shipped_model = shipped("models/reddit-lstm.dat")
    files = (
        path
        for path in folder.glob("*.dat")
        if path.is_file() and path.resolve() != shipped_model.resolve()
    )
    for path in sorted(files, key=lambda path: path.stat().st_mtime, reverse=True):
        best = Outputs.beside(path).best
        if best == path or not best.exists():
            with suppress(UserError):
                if kind_of(path) == LANGUAGE_MODEL:
                    return path
    if not shipped_model.exists():
        raise UserError(f"There is no model in {folder}/. Name one, or run train.py first.")
    return shipped_model
