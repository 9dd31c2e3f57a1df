"""Builds the model for --init-from: loads saved weights, and adds the new text's words."""

import logging
from dataclasses import replace

import numpy as np
from scipy.special import logit, softmax

from rnnlab.checkpoint.format import reporting_damage
from rnnlab.compiler.plain_backend import Backend
from rnnlab.errors import UserError
from rnnlab.graph.config import TRAINING_ONLY
from rnnlab.graph.interfaces import Network, clone_model
from rnnlab.graph.options import keywords_of
from rnnlab.graph.table import ModelClass
from rnnlab.text.corpus import Corpus
from rnnlab.text.vocabulary import Vocabulary
from rnnlab.training.config import Config

log = logging.getLogger(__name__)

# The unknown token's probability is measured on this many tokens of the fine-tuning text.
SAMPLE_TOKENS = 500


def network_to_tune(model_class: ModelClass, config: Config, backend: Backend) -> Network:
    """Return a model of this class with the checkpoint's weights, wherever the names match.

    The model's equations may differ from the saved ones, because --init-from is the way to use old
    weights after an edit.
    """
    checkpoint, path = config.checkpoint, config.checkpoint_path
    assert checkpoint
    known = keywords_of(model_class)
    saved = {name: value for name, value in checkpoint.model.items() if name in known}
    keywords = config.explicit.get("cell_options", {}) | saved
    keywords |= {name: getattr(config.model, name) for name in TRAINING_ONLY}
    with reporting_damage(path):
        network = model_class(**keywords, seed=config.run.seed, backend=backend)
        weights, fresh = checkpoint.weights, network.parameters.weights()
        network.parameters.assign({name: weights.get(name, fresh[name]) for name in fresh})
    if new := fresh.keys() - weights.keys():
        log.info("%s has no %s, which start afresh.", path, ", ".join(sorted(new)))
    if unused := weights.keys() - fresh.keys():
        log.info("This model has no use for %s of %s.", ", ".join(sorted(unused)), path)
    return network


def with_new_words(
    network: Network, old: Vocabulary, vocabulary: Vocabulary, text: Corpus, stream: bool
) -> Network:
    """Return a larger copy of the network, with the words that `vocabulary` adds to `old`.

    Each new word starts with the unknown word's weights. If the output layer has a bias, it is
    adjusted to divide the unknown word's probability among the new words by their counts.
    """
    new, oov_counts = vocabulary.words[len(old) :], text.oov_counts(old)
    if not new:
        return network
    # A prompt's separator and labels are never predicted, so they start as the rarest words.
    oov_counts |= {token: 1 for token in text.reserved_tokens if token not in old}
    # An adaptive softmax puts the new words in its head, with the most frequent words.
    cutoffs = [cutoff + len(new) for cutoff in network.config.cutoffs or ()]
    larger = clone_model(network, word_dim=len(vocabulary), cutoffs=cutoffs or None)
    weights = network.parameters.weights()
    for name, shape in larger.parameters.shapes.items():
        for axis in np.flatnonzero(np.subtract(shape, weights[name].shape)):
            if shape[axis] != weights[name].shape[axis] + len(new):
                raise UserError(
                    f"This model cannot take new words: {name} does not have one entry for each "
                    f"word. Give --vocabulary-size {len(old)}, which adds none."
                )
            rows = [*range(weights[name].shape[axis]), *[old.unknown] * len(new)]
            weights[name] = weights[name].take(rows, axis)

    larger.parameters.assign(weights)
    grown = [
        name for name, shape in network.parameters.shapes.items() if weights[name].shape != shape
    ]
    if bias := next((name for name in grown if is_output_bias(larger, name)), None):
        counts = np.array([sum(oov_counts.values()), *(oov_counts[word] for word in new)], float)
        oov_rate = counts[0] / (sum(text.counts.values()) + len(text))
        shift = logit(oov_rate) - logit(mean_unknown_probability(network, old, text, stream))
        total, counts[0] = counts[0], max(1, counts[0] - counts[1:].sum())
        ids = [old.unknown, *range(-len(new), 0)]
        weights[bias].flat[ids] += np.log(counts / total) + max(shift, 0)
        larger.parameters.assign(weights)
    return larger


def is_output_bias(network: Network, name: str) -> bool:
    """Return whether the named parameter acts as the output layer's bias.

    It does if adding 1 to its last entry raises the last word's logit by 1, relative to the first
    word's.
    """

    def last_logit() -> float:
        logits, _ = network.in_numpy()([0], network.zero_state(1))
        return float(logits[0, -1] - logits[0, 0])

    variable, shape = network.parameters[name], network.parameters.shapes[name]
    if np.prod(shape) != max(shape):
        return False
    before, value = last_logit(), np.array(variable.get_value())
    raised = value.copy()
    raised.flat[-1] += 1
    variable.set_value(raised)
    after = last_logit()
    variable.set_value(value)
    return abs(after - before - 1) < 1e-3


def mean_unknown_probability(
    network: Network, vocabulary: Vocabulary, text: Corpus, stream: bool
) -> float:
    """Return the model's mean probability for the unknown word, over the text's first tokens."""
    ids = replace(text, rows=text.rows[:SAMPLE_TOKENS]).encode(vocabulary).ids[:SAMPLE_TOKENS]
    advance, states, probabilities = network.in_numpy(), network.zero_state(1), []
    for word in ids[ids != (vocabulary.start if stream else vocabulary.end)]:
        states = network.zero_state(1) if word == vocabulary.start else states
        logits, states = advance([word], states)
        probabilities.append(softmax(logits[0].astype(float))[vocabulary.unknown])
    return float(np.clip(np.mean(probabilities), 1e-12, 1 - 1e-6))
