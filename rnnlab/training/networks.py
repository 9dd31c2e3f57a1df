"""Building a run's network: its class, its initial or restored weights, and its optimizer."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rnnlab.checkpoint.language_model import restore_network
from rnnlab.compiler.plain_backend import Backend
from rnnlab.errors import UserError
from rnnlab.flags import flag_name
from rnnlab.graph.dry_run import has_effect
from rnnlab.graph.interfaces import Network
from rnnlab.graph.layers import uses_W
from rnnlab.graph.optimizer_state import State, name_of_rule
from rnnlab.graph.optimizers import Optimizer
from rnnlab.graph.options import set_options
from rnnlab.graph.table import ModelClass, ModelTable, display_name
from rnnlab.text.cutoffs import cutoffs_for
from rnnlab.text.embeddings import read_embeddings
from rnnlab.text.sentences import Sentences
from rnnlab.text.vocabulary import Vocabulary
from rnnlab.training.config import Config
from rnnlab.training.fine_tuning import network_to_tune, with_new_words
from rnnlab.training.reading import Text
from rnnlab.training.settings import CELL_FLAGS, Settings

log = logging.getLogger(__name__)


class WordVectors(NamedTuple):
    """The pretrained vectors that --embeddings has for words in the vocabulary."""

    ids: Any  # the ids of the words that have a vector
    rows: np.ndarray  # the pretrained vectors, with shape (len(ids), embedding size)


def choose_class(models: ModelTable, config: Config) -> ModelClass:
    """Return the model class of --cell or of the checkpoint, after checking the cell's options.

    Only a flag can name a file of code. A checkpoint never can, as it may come from anyone.
    """
    settings, explicit = config.model, config.explicit
    if config.checkpoint:
        path, began_with = config.checkpoint_path, config.resumed.get("settings", {}).get("cell")
        if ".py:" in str(began_with) and "cell" not in explicit:
            raise UserError(
                f"{path} was trained with --cell {began_with}, and a checkpoint never runs "
                "code. Name that file with --cell FILE.py:CLASS again (from Python: cell=)."
            )
        model_class = models.choose_saved(config.checkpoint.cell, explicit.get("cell"), path)
        options = explicit.get("cell_options", {})
        set_options(options, model_class.cell_type(), model_class.__new__(model_class))
        return model_class

    model_class = models.choose(settings.cell)
    cell = model_class.cell_type()
    if settings.relu and not hasattr(cell, "relu"):
        raise UserError(f"--relu is for --cell rnn, not {settings.cell}.")
    set_options(settings.config().cell_options, cell, model_class.__new__(model_class))
    for name in explicit.keys() & CELL_FLAGS:
        if settings.cell_options.get(name, explicit[name]) != explicit[name]:
            raise UserError(f"{flag_name(name)} and --cell-options disagree. Leave one out.")
        if explicit[name] and not has_effect(cell, name, False, settings.hidden_dim):
            title = display_name(model_class)
            raise UserError(f"{flag_name(name)} has no effect on the equations of {title}.")
    return model_class


def adapt_preset(config: Config, model_class: ModelClass) -> Config:
    """Return the config, with a preset's weight drop off if the cell has no recurrent matrix W."""
    from_preset = config.model.weight_drop and "weight_drop" not in config.explicit
    if (
        not from_preset
        or config.resumed
        or uses_W(model_class.cell_type(), config.model.hidden_dim)
    ):
        return config
    name = display_name(model_class)
    log.info("%s has no W, so --preset %s runs without weight drop.", name, config.run.preset)
    return config.with_values({"weight_drop": 0.0})


def model_keywords(
    settings: Settings, vocabulary: Vocabulary, sentences: Sentences
) -> tuple[dict[str, Any], WordVectors | None]:
    """Return the keyword arguments for the model's class, and any vectors of --embeddings.

    The adaptive softmax's cutoffs and the embedding's size are filled in from the data.
    """
    config, path = settings.model.config(), settings.model.embeddings
    if config.softmax == "adaptive" and not config.cutoffs:
        config = replace(config, cutoffs=cutoffs_for(vocabulary, sentences.ids, tied=config.tied))
    if not path:
        return config.keywords(), None
    vectors = WordVectors(*read_embeddings(path, vocabulary, encoding=settings.data.encoding))
    found, D = vectors.rows.shape
    if config.embedding_dim not in (None, D):
        raise UserError(
            f"{path} has vectors of size {D}, not {config.embedding_dim}. Give --embedding-dim {D}."
        )
    words = sum(word in vocabulary for word in vocabulary.words)
    log.info("%s covers %d of the %d words (%.1f%%).", path, found, words, 100 * found / words)
    return replace(config, embedding_dim=D).keywords(), vectors


def initialize_embedding(network: Network, settings: Settings, vectors: WordVectors | None) -> None:
    """Overwrite the embedding matrix as --embedding-range and --embeddings ask."""
    E, N = network.E.get_value(), network.word_dim
    # Draw the default initial embedding again, and rescale it to ±bound.
    if bound := settings.model.embedding_range:
        E[...] = np.random.RandomState(settings.run.seed).uniform(-(N**-0.5), N**-0.5, E.shape)
        E *= bound * N**0.5
    if vectors:
        E[:, vectors.ids] = vectors.rows.T
    network.E.set_value(E, borrow=True)


def restore(
    models: ModelTable,
    model_class: ModelClass,
    config: Config,
    vocabulary: Vocabulary,
    text: Text,
    backend: Backend,
) -> Network:
    """Return the checkpoint's network. For fine-tuning, it is enlarged for any new words."""
    assert config.checkpoint
    if config.resumed:
        return restore_network(
            models, config.checkpoint, config.checkpoint_path, model_class, backend
        )
    network, old = (
        network_to_tune(model_class, config, backend),
        config.checkpoint.vocabulary(config.checkpoint_path),
    )
    return with_new_words(network, old, vocabulary, text.train, config.data.stream)


def choose_optimizer(models: ModelTable, network: Network, config: Config) -> Optimizer:
    """Return the network's default optimizer, with the changes that the settings ask for."""
    flags, name = vars(config.optimization), config.optimization.optimizer
    rule = models.update_rule(name) if name else network.optimizer.rule
    saved, weights = network.parameters.state, network.parameters.values()
    inputs = State(saved.shapes, saved.dtype).dry_run(rule, weights)
    if "decay" in config.explicit and "decay" not in (variable.name for variable in inputs):
        raise UserError(f"--decay has no effect on the update rule {name_of_rule(rule)}.")
    if config.resumed and not saved.belongs_to(rule, weights):
        raise UserError(
            f"Cannot resume with the update rule {name_of_rule(rule)}: the checkpoint holds the "
            "state of another, or of this one before an edit. "
            "Undo the edit, or train on from these weights with --init-from."
        )
    chosen = {name: flags[name] for name in vars(network.optimizer) if flags.get(name) is not None}
    return replace(network.optimizer, rule=rule, **chosen)
