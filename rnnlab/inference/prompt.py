"""Turning a prompt into token ids, and the ids that a model adds to it back into text."""

import logging
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from rnnlab.checks import string
from rnnlab.inference.base import LanguageModel
from rnnlab.inference.constraints import NextSentence
from rnnlab.inference.passages import ends_sentence
from rnnlab.inference.sampling import read_prefix
from rnnlab.text.joining import join_sentences
from rnnlab.text.subwords import SPACE
from rnnlab.text.vocabulary import END, START

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prompt:
    """The tokens of a text that a model is to continue."""

    model: LanguageModel
    finished: list[list[str]]  # The tokens of each of its complete sentences.
    tokens: list[str]  # The tokens of its last sentence, which the model continues.

    @classmethod
    def read(cls, model: LanguageModel, text: str | None) -> "Prompt":
        """Tokenize a prompt for this model, and warn about tokens that the model does not know."""
        text = "" if text is None else string("prompt", text)
        *finished, tokens = model.tokenizer.split_prompt(text)
        distinct = dict.fromkeys(chain(*finished, tokens))
        if unknown := [token for token in distinct if token not in model.vocabulary]:
            log.warning("Not in the vocabulary, so read as unknown: %s", ", ".join(unknown))
        return cls(model, finished, tokens)

    @property
    def ids(self) -> list[int]:
        """The ids that the network reads. Only a --stream model reads the complete sentences."""
        sentences = [*self.finished, self.tokens] if self.model.stream else [self.tokens]
        return [*chain.from_iterable(map(self.model.prefix, sentences))]

    def next_logits(self) -> np.ndarray:
        """Return the logits of the token after the prompt, with shape (1, vocabulary size)."""
        advance, states = read_prefix(self.model.network, ids := self.ids)
        return advance(ids[-1:], states)[0]

    def next_sentence(self) -> NextSentence:
        """Return the rule for when a sample of this prompt moves on to a new sentence."""
        model, tokenizer, vocabulary = self.model, self.model.tokenizer, self.model.vocabulary

        def may_end(ids: list[int]) -> bool:
            # A character or BPE model may have learnt a list, such as names. A name that is too
            # short should grow longer, so only punctuation lets a second sentence follow.
            if tokenizer.spells and not model.stream:
                return ends_sentence(tokenizer.decode(self.tokens + vocabulary.decode(ids[-100:])))
            return bool(self.tokens or ids)

        # A model of whole documents would lose its context at an end marker, and can start a new
        # sentence without one. So it has to be more certain of the end.
        threshold = 0.9 if tokenizer.documents else 0.5
        return NextSentence(vocabulary.end, model.prefix([])[0], model.stream, threshold, may_end)

    def close_if_complete(self, by_punctuation: bool) -> "Prompt":
        """Return a prompt that starts a new sentence, if this one's last sentence is complete.

        A sentence is complete if the model would end it there, or with `by_punctuation` if it
        ends in a full stop or the like.
        """
        tokens, decode = self.tokens, self.model.tokenizer.decode
        while tokens[-1:] == [SPACE] and ends_sentence(decode(tokens)):
            tokens = tokens[:-1]
        trimmed = replace(self, tokens=tokens)
        is_complete = by_punctuation and ends_sentence(decode(tokens))
        if is_complete or (tokens and trimmed.next_sentence().ended(trimmed.next_logits(), [[]])):
            return replace(self, finished=[*self.finished, tokens], tokens=[])
        return self

    def continued(self, ids: list[int]) -> list[list[str]]:
        """Append generated ids to the last sentence, and return it and any further sentences."""
        sentences = [list(self.tokens)]
        for token in self.model.vocabulary.decode(ids):
            if token == END:
                sentences.append([])
            elif token != START:
                sentences[-1].append(token)
        return list(filter(None, sentences)) or [[]]

    def sample_text(self, ids: list[int], raw: bool = False) -> str:
        """Return the prompt and the generated ids as text, or with `raw` as tokens and markers."""
        tokenizer, sentences = self.model.tokenizer, self.finished + self.continued(ids)
        if raw:
            return " ".join(token for sentence in sentences for token in (START, *sentence, END))
        texts = list(map(tokenizer.decode, sentences))
        if tokenizer.line_breaks:
            return "\n\n".join(texts)
        is_prose = not self.model.stream and all(map(ends_sentence, texts[:-1]))
        return "\n".join(texts) if tokenizer.by_letter and not is_prose else join_sentences(texts)
