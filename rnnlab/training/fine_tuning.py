"""The model of --init-from: its weights, under today's equations and with the new text's words."""

import logging
from dataclasses import replace

import numpy as np
from scipy.special import logit, softmax

from lstm_theano import LSTM_Theano
from rnnlab.checkpoint import language as files
from rnnlab.checkpoint.equations import saved_model_class
from rnnlab.checkpoint.format import Checkpoint, unpacking
from rnnlab.compiler.backend import Backend
from rnnlab.errors import UserError
from rnnlab.flags import flag_of
from rnnlab.graph.config import FIELDS, FOR_TRAINING
from rnnlab.inference.text_model import TextModel
from rnnlab.text.corpus import Corpus
from rnnlab.text.vocabulary import MARKERS, Vocabulary
from rnnlab.training.effects import refuse_idle_flags
from rnnlab.training.plan import Plan
from rnnlab.training.settings import CELL_FLAGS, Settings, refuse_changes, text_settings

log = logging.getLogger(__name__)

FIRST_TOKENS = 500  # of the new text: they show how often the model expects an unknown word


def model_to_tune(plan: Plan, backend: Backend) -> tuple[TextModel, Settings]:
    """Its shape and its tokenizer become the run's."""
    settings, given, path = plan.settings, plan.given, str(plan.settings.model.init_from)
    checkpoint = files.read_checkpoint(path)
    network = network_to_tune(checkpoint, plan, backend)
    model = files.restore_text_model(checkpoint, path, network)
    keep_links = given.get("keep_links", not model.tokenizer.drop_links)
    documents = given.get("documents", model.tokenizer.documents)
    model.tokenizer = replace(model.tokenizer, drop_links=not keep_links, documents=documents)

    fixed = vars(network.config) | text_settings(model.tokenizer)
    fixed |= {"cell": given.get("cell", checkpoint.cell), "stream": model.stream}
    if model.tokenizer.pieces or given.get("vocabulary_size", np.inf) < network.word_dim:
        fixed["vocabulary_size"] = network.word_dim
    refuse_changes(dict.fromkeys(CELL_FLAGS) | fixed, given, "fine-tune")
    if settings.run.preset != (checkpoint.training or {}).get("settings", {}).get("preset"):
        has = fixed | network.config.cell_options
        for name, value in plan.preset.items():
            if name not in (*given, *FOR_TRAINING) and has.get(name, value) != value:
                raise UserError(
                    f"--preset {settings.run.preset} is for a model with {flag_of(name)} {value}, "
                    f"and {path} has {has[name]}. Leave it out, and give the flags that you want."
                )
    settings = settings.changed(fixed)
    refuse_idle_flags(given, settings)
    return model, settings


def network_to_tune(checkpoint: Checkpoint, plan: Plan, backend: Backend) -> LSTM_Theano:
    """No fingerprint is checked, since this is the way to try old weights under new equations."""
    settings, path = plan.settings.model, str(plan.settings.model.init_from)
    kind = saved_model_class(checkpoint, plan.given_cell, path)
    known = {"word_dim", *(field.name for field in FIELDS), *kind.cell_type().options}
    keywords = settings.cell_options | {k: v for k, v in checkpoint.model.items() if k in known}
    keywords |= {name: getattr(settings, name) for name in FOR_TRAINING}
    with unpacking(path):
        network = kind(**keywords, seed=plan.settings.run.seed, backend=backend)
        weights, fresh = checkpoint.weights, network.parameters.arrays(caches=False)
        network.parameters.assign({name: weights.get(name, fresh[name]) for name in fresh})
    if new := fresh.keys() - weights.keys():
        log.info("%s has no %s, which start afresh.", path, ", ".join(sorted(new)))
    if unused := weights.keys() - fresh.keys():
        log.info("This model has no use for %s of %s.", ", ".join(sorted(unused)), path)
    return network


def with_new_words(model: TextModel, text: Corpus, size: int, is_total: bool) -> TextModel:
    """With those of the text's `size` commonest words that it lacks, or up to that total.

    Each starts as the unknown word was, with its part of that word's probability.
    """
    old, network, lacking = model.vocabulary, model.network, text.lacking(model.vocabulary)
    commonest = text.vocabulary(size).words[::-1]
    new = [word for word in commonest if word in lacking and word not in MARKERS]
    new = new[: size - len(old)] if is_total else new
    if not new:
        return model
    log.info("%s new words join the model's %s.", f"{len(new):,}", f"{len(old):,}")
    vocabulary = Vocabulary([*old.words, *new], len(lacking) - len(new))

    keywords = network.keywords() | {"word_dim": len(vocabulary)}
    if cutoffs := network.config.cutoffs:  # they join the head, where the unknown word is
        keywords["cutoffs"] = [cutoff + len(new) for cutoff in cutoffs]
    larger = type(network)(**keywords, seed=0, backend=network.backend)
    weights = network.parameters.arrays(caches=False)
    for name, shape in larger.parameters.shapes.items():
        for axis in np.flatnonzero(np.subtract(shape, weights[name].shape)):
            rows = [*range(weights[name].shape[axis]), *[old.unknown] * len(new)]
            weights[name] = weights[name].take(rows, axis)

    counts = np.array([sum(lacking.values()), *(lacking[word] for word in new)], float)
    share = counts[0] / (sum(text.counts.values()) + len(text))
    shift = logit(share) - logit(expected_unknown(model, text))
    total, counts[0] = counts[0], max(1, counts[0] - counts[1:].sum())
    weights["c"][[old.unknown, *range(-len(new), 0)]] += np.log(counts / total) + max(shift, 0)
    larger.parameters.assign(weights)
    return replace(model, network=larger, vocabulary=vocabulary)


def expected_unknown(model: TextModel, text: Corpus) -> float:
    """The mean probability that the model gives to the unknown word."""
    vocabulary, network = model.vocabulary, model.network
    ids = replace(text, rows=text.rows[:FIRST_TOKENS]).encode(vocabulary).ids[:FIRST_TOKENS]
    advance, states, chances = network.in_numpy(), network.zero_state(1), []
    for word in ids[ids != (vocabulary.start if model.stream else vocabulary.end)]:
        states = network.zero_state(1) if word == vocabulary.start else states
        logits, states = advance([word], states)
        chances.append(softmax(logits[0].astype(float))[vocabulary.unknown])
    return float(np.clip(np.mean(chances), 1e-12, 1 - 1e-6))
