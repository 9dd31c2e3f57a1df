"""The model of --init-from: its weights, under today's equations and with the new text's words."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logit, softmax

from rnnlab.config import FIELDS, FOR_TRAINING
from rnnlab.decoding.text_model import TextModel
from rnnlab.errors import UserError
from rnnlab.flags import flag_of
from rnnlab.graph.backend import Backend
from rnnlab.graph.language_model import LanguageModel
from rnnlab.store import language as files
from rnnlab.store.checkpoint import Checkpoint, unpacking
from rnnlab.store.equations import saved_model_class
from rnnlab.text.corpus import Corpus
from rnnlab.text.vocabulary import MARKERS, Vocabulary
from rnnlab.training.effects import refuse_idle_flags
from rnnlab.training.presets import PRESETS
from rnnlab.training.settings import Settings, refuse_changes, text_settings

log = logging.getLogger(__name__)

FIRST_TOKENS = 500  # of the new text: they show how often the model expects an unknown word


def model_to_tune(
    settings: Settings, given: Mapping[str, Any], backend: Backend
) -> tuple[TextModel, Settings]:
    """Its shape and its tokenizer become the run's."""
    path = str(settings.init_from)
    checkpoint = files.read_checkpoint(path)
    network = network_to_tune(checkpoint, settings, given, backend)
    model = files.restore_text_model(checkpoint, path, network)
    keep_links = given.get("keep_links", not model.tokenizer.drop_links)
    documents = given.get("documents", model.tokenizer.documents)
    model.tokenizer = replace(model.tokenizer, drop_links=not keep_links, documents=documents)

    fixed: dict[str, Any] = vars(network.config) | text_settings(model.tokenizer)
    fixed |= {"cell": given.get("cell", checkpoint.cell), "stream": model.stream}
    if model.tokenizer.pieces or given.get("vocabulary_size", np.inf) < network.word_dim:
        fixed["vocabulary_size"] = network.word_dim
    refuse_changes(fixed, given, "fine-tune")
    if settings.preset != (checkpoint.training or {}).get("settings", {}).get("preset"):
        has = fixed | network.config.cell_options
        for name, value in PRESETS.get(settings.preset or "", {}).items():
            if name not in (*given, *FOR_TRAINING) and has.get(name, value) != value:
                raise UserError(
                    f"--preset {settings.preset} is for a model with {flag_of(name)} {value}, and "
                    f"{path} has {has[name]}. Leave it out, and give those flags that you want."
                )
    settings = replace(settings, **fixed)
    refuse_idle_flags(given, settings)
    return model, settings


def network_to_tune(
    checkpoint: Checkpoint, settings: Settings, given: Mapping[str, Any], backend: Backend
) -> LanguageModel:
    """No fingerprint is checked, since this is the way to try old weights under new equations."""
    path = str(settings.init_from)
    kind = saved_model_class(checkpoint, given.get("cell"), path)
    known = {"word_dim", *(field.name for field in FIELDS), *kind.cell_type().options}
    keywords = settings.cell_options | {k: v for k, v in checkpoint.model.items() if k in known}
    keywords |= {name: getattr(settings, name) for name in FOR_TRAINING}
    with unpacking(path):
        network = kind(**keywords, seed=settings.seed, backend=backend)
        weights, fresh = checkpoint.weights, network.parameters.arrays(caches=False)
        network.parameters.assign({name: weights.get(name, fresh[name]) for name in fresh})
    if new := fresh.keys() - weights.keys():
        log.info("%s has no %s, which start afresh.", path, ", ".join(sorted(new)))
    if unused := weights.keys() - fresh.keys():
        log.info("This model has no use for %s of %s.", ", ".join(sorted(unused)), path)
    return network


def with_new_words(model: TextModel, text: Corpus, settings: Settings, capped: bool) -> TextModel:
    """With those of the text's commonest words that it lacks. If `capped`, the size is a total.

    Each starts as the unknown word was, with its part of that word's probability.
    """
    old, network, lacking = model.vocabulary, model.network, text.lacking(model.vocabulary)
    commonest = text.vocabulary(settings.vocabulary_size).words[::-1]
    new = [word for word in commonest if word in lacking and word not in MARKERS]
    new = new[: settings.vocabulary_size - len(old)] if capped else new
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
