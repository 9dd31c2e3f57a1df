"""A validation or test text, with the metrics that follow from a language model's loss on it."""

import hashlib

from rnnlab.inference import bits
from rnnlab.inference.curves import Metrics
from rnnlab.inference.options import unknown_penalty
from rnnlab.inference.scoring import count_words, perplexity
from rnnlab.inference.text_model import TextModel
from rnnlab.text.corpus import Corpus
from rnnlab.training.reading import unknown_share

MAJORITY = 0.5  # Above this fraction, a held-out text is mostly unknown words, or mostly seen.


class EvalSet:
    """An encoded held-out text, with the counts that turn a loss into perplexity and bits."""

    def __init__(self, model: TextModel, text: Corpus) -> None:
        tokenizer, vocabulary = model.tokenizer, model.vocabulary
        self.sentences = text.encode(vocabulary)
        self.targets = int(text.target_counts(self.sentences).sum())
        text = text.without_prompts()
        self.penalty = 0.0  # nats per target, added to the loss if most words are unknown
        # Word and character counts, for subword or character models.
        self.words, self.size = 0, None
        if unknown_share(text, vocabulary) > MAJORITY:
            unknown_rate = sum(text.oov_counts(vocabulary).values()) / self.targets
            self.penalty = unknown_penalty("auto", vocabulary) * unknown_rate
        if tokenizer.splits_words:
            self.size = bits.text_size(tokenizer, vocabulary, tokens := text.as_tokens())
            self.text_digest = hashlib.sha256(bits.comparable(tokenizer, tokens)).hexdigest()
            if tokenizer.pieces:
                self.words = sum(count_words(tokenizer.decode(pieces)) for pieces in tokens)

    def metrics(self, loss: float) -> Metrics:
        """Return the loss, the perplexity and any bit rates, given the cross-entropy per target."""
        metrics = {"loss": loss + self.penalty, "perplexity": perplexity(loss + self.penalty)}
        if self.words:
            metrics["word_perplexity"] = perplexity(loss * self.targets / self.words)
        return metrics | (
            bits.bits_per_character_and_byte(loss * self.targets, self.size) if self.size else {}
        )

    def format(self, metrics: Metrics) -> str:
        """Return the metrics as one line of a report."""
        line = f"loss: {metrics['loss']:.6f}"
        if "perplexity" not in metrics:
            return line + " (the objective's cost per token)"
        line += f", perplexity: {format_perplexity(metrics['perplexity'])}"
        if self.penalty:
            line += " (most words are unknown, so this has the unknown-word penalty)"
        if self.words:
            line += f", by the word: {format_perplexity(metrics['word_perplexity'])}"
        if "accuracy" in metrics:
            line += f", accuracy: {metrics['accuracy']:.1%}"
        if self.size:
            line += ", bits per character: {bits_per_character:.4f}".format(**metrics)
            line += ", per byte: {bits_per_byte:.4f}".format(**metrics)
        return line


def format_perplexity(perplexity: float) -> str:
    """Return a perplexity with two decimals, in scientific notation if it is huge."""
    return f"{perplexity:.2f}" if perplexity < 1e9 else f"{perplexity:.2e}"
