"""A language model for a new run: its words from the data, and its first weights."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rnnlab.checkpoint.cells import model_class
from rnnlab.compiler.backend import Backend
from rnnlab.compiler.trial import has_effect
from rnnlab.errors import UserError
from rnnlab.flags import flag_of
from rnnlab.graph.cell import Cell
from rnnlab.inference.text_model import TextModel
from rnnlab.text.corpus import Corpus
from rnnlab.text.cutoffs import in_order_of_count
from rnnlab.text.embeddings import read_embeddings
from rnnlab.training.language_data import new_data
from rnnlab.training.plan import Plan
from rnnlab.training.settings import CELL_FLAGS, ModelSettings

log = logging.getLogger(__name__)


def new_model(plan: Plan, backend: Backend) -> tuple[TextModel, Corpus, Corpus | None]:
    """With its training and validation text."""
    settings, data, seed = plan.settings.model, plan.settings.data, plan.settings.run.seed
    kind, config = model_class(settings.cell), settings.config()
    refuse_idle_options(kind.cell_type, plan.given, settings)
    train, valid, tokenizer, vocabulary = new_data(data)
    if config.softmax == "adaptive":
        vocabulary, cutoffs = in_order_of_count(vocabulary, train.encode(vocabulary).ids)
        config = replace(config, cutoffs=config.cutoffs or cutoffs)
    if path := settings.embeddings:
        ids, vectors = read_embeddings(path, vocabulary, encoding=data.encoding)
        if config.embedding_dim not in (None, D := vectors.shape[1]):
            raise UserError(
                f"{path} has vectors of size {D}, not {config.embedding_dim}. "
                "Leave out --embedding-dim."
            )
        config = replace(config, embedding_dim=D)
        words = sum(word in vocabulary for word in vocabulary.words)
        log.info(
            "%s covers %d of the %d words (%.1f%%).", path, len(ids), words, 100 * len(ids) / words
        )

    network = kind(N := len(vocabulary), **config.keywords(), seed=seed, backend=backend)
    E = network.E.get_value()
    if settings.embedding_range:  # the stock model's own draw, stretched, whatever this one's was
        E[...] = np.random.RandomState(seed).uniform(-(N**-0.5), N**-0.5, E.shape)
        E *= settings.embedding_range * N**0.5
    if path:
        E[:, ids] = vectors.T
    network.E.set_value(E, borrow=True)
    return TextModel(network, vocabulary, tokenizer, data.stream), train, valid


def refuse_idle_options(
    kind: type[Cell], given: Mapping[str, object], settings: ModelSettings
) -> None:
    """A flag that stands for a cell's option must change what that cell computes."""
    if settings.relu and not hasattr(kind, "relu"):
        raise UserError(f"--relu is for --cell rnn, not {settings.cell}.")
    cell = kind()
    cell.configure(settings.config().cell_options)
    for name in CELL_FLAGS:
        if name in given and settings.cell_options.get(name, given[name]) != given[name]:
            raise UserError(f"{flag_of(name)} and --cell-options disagree. Leave one out.")
        if given.get(name) and not has_effect(cell, name, False, settings.hidden_dim):
            raise UserError(f"{flag_of(name)} has no effect on the equations of {kind.__name__}.")
