"""A text that a language model is measured on, and the figures that its loss there gives."""

import hashlib

from rnnlab.inference import bits
from rnnlab.inference.curves import Record
from rnnlab.inference.options import unknown_penalty
from rnnlab.inference.scoring import count_words, perplexity
from rnnlab.inference.text_model import TextModel
from rnnlab.text.corpus import Corpus
from rnnlab.training.reading import unknown_share

MOSTLY = 0.5  # a share of the text


class Judged:
    def __init__(self, model: TextModel, text: Corpus) -> None:
        tokenizer, vocabulary = model.tokenizer, model.vocabulary
        self.sentences = text.encode(vocabulary)
        self.targets = int((self.sentences.lengths - 1).sum())
        self.penalty, self.words, self.size = 0.0, 0, None
        if unknown_share(text, vocabulary) > MOSTLY:
            share = sum(text.lacking(vocabulary).values()) / self.targets
            self.penalty = unknown_penalty("auto", vocabulary) * share  # per target
        if tokenizer.spells:
            self.size = bits.size_of(tokenizer, vocabulary, tokens := text.as_tokens())
            self.spelt = hashlib.sha256(bits.comparable(tokenizer, tokens)).hexdigest()
            if tokenizer.pieces:
                self.words = sum(count_words(tokenizer.decode(pieces)) for pieces in tokens)

    def figures(self, loss: float) -> Record:
        """From the loss per target."""
        figures = {"loss": loss + self.penalty, "perplexity": perplexity(loss + self.penalty)}
        if self.words:
            figures["word_perplexity"] = perplexity(loss * self.targets / self.words)
        return figures | (bits.in_bits(loss * self.targets, self.size) if self.size else {})

    def line(self, figures: Record) -> str:
        line = f"loss: {figures['loss']:.6f}"
        if "perplexity" not in figures:
            return line + " (the objective's cost per token)"
        line += f", perplexity: {shown(figures['perplexity'])}"
        if self.penalty:
            line += " (most words are unknown, so this has the unknown-word penalty)"
        if self.words:
            line += f", by the word: {shown(figures['word_perplexity'])}"
        if self.size:
            line += ", bits per character: {bits_per_character:.4f}".format(**figures)
            line += ", per byte: {bits_per_byte:.4f}".format(**figures)
        return line


def shown(perplexity: float) -> str:
    return f"{perplexity:.2f}" if perplexity < 1e9 else f"{perplexity:.2e}"
