"""A run's network: its class, how its embedding starts or where its weights come from, its rule."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rnnlab.checkpoint.language_model import restore_network
from rnnlab.compiler.plain_backend import Backend
from rnnlab.errors import UserError
from rnnlab.flags import flag_of
from rnnlab.graph.interfaces import Network
from rnnlab.graph.optimizers import Optimizer
from rnnlab.graph.options import set_options
from rnnlab.graph.rule_state import State, name_of_rule
from rnnlab.graph.table import ModelClass, ModelTable
from rnnlab.graph.trial import has_effect
from rnnlab.text.cutoffs import cutoffs_for
from rnnlab.text.embeddings import read_embeddings
from rnnlab.text.sentences import Sentences
from rnnlab.text.vocabulary import Vocabulary
from rnnlab.training.fine_tuning import network_to_tune, with_new_words
from rnnlab.training.plan import Plan
from rnnlab.training.reading import Text
from rnnlab.training.settings import CELL_FLAGS, Settings

log = logging.getLogger(__name__)


class WordVectors(NamedTuple):
    ids: Any
    rows: np.ndarray  # (len(ids), D)


def choose_class(models: ModelTable, plan: Plan) -> ModelClass:
    """A flag that stands for a cell's option must change what that cell computes."""
    if plan.checkpoint:
        began_with = str(plan.saved_run.get("settings", {}).get("cell", ""))
        if ".py:" in began_with and not plan.given_cell:  # its objective is in no fingerprint
            raise UserError(
                f"{plan.source} was trained with --cell {began_with}, and a checkpoint never runs "
                "code. Name that file with --cell FILE.py:CLASS again (from Python: cell=)."
            )
        return models.choose_saved(plan.checkpoint.cell, plan.given_cell, plan.source)
    settings, given = plan.draft.model, plan.given
    cell = (kind := models.choose(settings.cell)).cell_type()
    if settings.relu and not hasattr(cell, "relu"):
        raise UserError(f"--relu is for --cell rnn, not {settings.cell}.")
    set_options(settings.config().cell_options, cell, kind.__new__(kind))
    for name in CELL_FLAGS:
        if name in given and settings.cell_options.get(name, given[name]) != given[name]:
            raise UserError(f"{flag_of(name)} and --cell-options disagree. Leave one out.")
        if given.get(name) and not has_effect(cell, name, False, settings.hidden_dim):
            title = type(cell).__name__
            raise UserError(f"{flag_of(name)} has no effect on the equations of {title}.")
    return kind


def fit_to_words(
    settings: Settings, vocabulary: Vocabulary, sentences: Sentences
) -> tuple[dict[str, Any], WordVectors | None]:
    """The model's keywords, with any --cutoffs, and the word vectors of any --embeddings."""
    config, path = settings.model.config(), settings.model.embeddings
    if config.softmax == "adaptive" and not config.cutoffs:
        config = replace(config, cutoffs=cutoffs_for(vocabulary, sentences.ids, tied=config.tied))
    if not path:
        return config.keywords(), None
    vectors = WordVectors(*read_embeddings(path, vocabulary, encoding=settings.data.encoding))
    found, D = vectors.rows.shape
    if config.embedding_dim not in (None, D):
        raise UserError(
            f"{path} has vectors of size {D}, not {config.embedding_dim}. "
            "Leave out --embedding-dim."
        )
    words = sum(word in vocabulary for word in vocabulary.words)
    log.info("%s covers %d of the %d words (%.1f%%).", path, found, words, 100 * found / words)
    return replace(config, embedding_dim=D).keywords(), vectors


def start_embedding(network: Network, settings: Settings, vectors: WordVectors | None) -> None:
    """As --embedding-range and --embeddings ask."""
    E, N = network.E.get_value(), network.word_dim
    if bound := settings.model.embedding_range:  # the stock model's own draw, stretched
        E[...] = np.random.RandomState(settings.run.seed).uniform(-(N**-0.5), N**-0.5, E.shape)
        E *= bound * N**0.5
    if vectors:
        E[:, vectors.ids] = vectors.rows.T
    network.E.set_value(E, borrow=True)


def restore(
    models: ModelTable,
    kind: ModelClass,
    plan: Plan,
    vocabulary: Vocabulary,
    text: Text,
    backend: Backend,
) -> Network:
    """The checkpoint's network. For fine-tuning it grows by the vocabulary's new words."""
    assert plan.checkpoint
    if plan.resumes:
        return restore_network(models, plan.checkpoint, plan.source, kind, backend)
    network, old = network_to_tune(kind, plan, backend), plan.checkpoint.vocabulary(plan.source)
    return with_new_words(network, old, vocabulary, text.train, plan.draft.data.stream)


def choose_optimizer(
    models: ModelTable, network: Network, settings: Settings, plan: Plan
) -> Optimizer:
    """The model file's own, but for what the flags change."""
    flags, name = vars(settings.optimization), settings.optimization.optimizer
    rule = models.update_rule(name) if name else network.optimizer.rule
    saved, weights = network.parameters.state, network.parameters.values()
    read = State(saved.shapes, saved.dtype).tried(rule, weights)
    if "decay" in plan.given and "decay" not in (variable.name for variable in read):
        raise UserError(f"--decay has no effect with --optimizer {name or 'unset'}.")
    if plan.resumes and not saved.suits(rule, weights):
        raise UserError(
            f"Cannot resume with the update rule {name_of_rule(rule)}: the checkpoint holds the "
            "state of another, or of this one before an edit. "
            "Undo the edit, or train on from these weights with --init-from."
        )
    chosen = {name: flags[name] for name in vars(network.optimizer) if flags.get(name) is not None}
    return replace(network.optimizer, rule=rule, **chosen)
