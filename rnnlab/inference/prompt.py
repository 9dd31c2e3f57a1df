"""Turning a prompt into token ids, and the ids that a model adds to it back into text."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice

import numpy as np

from rnnlab.checks import string
from rnnlab.inference.base import LanguageModel
from rnnlab.inference.constraints import NextSentence
from rnnlab.inference.next_token import NetworkStep, Scores, normalize
from rnnlab.inference.passages import ends_sentence
from rnnlab.inference.word_completion import Completion, find_completions
from rnnlab.text.detokenize import join_sentences
from rnnlab.text.subwords import SPACE, WORD, as_bytes, split_pieces
from rnnlab.text.vocabulary import END, START

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prompt:
    """A text that a model is to continue, and its tokens.

    Generating, scoring a continuation and greedy accuracy all get a prompt's ids from `read` and
    `ids`, and from nowhere else.
    """

    model: LanguageModel
    text: str  # The prompt exactly as it was typed.
    finished: list[list[str]]  # The tokens of each of the prompt's complete sentences.
    tokens: list[str]  # The tokens of the prompt's last sentence, which the model continues.
    open_word: str = ""  # For BPE: the last word, kept out of `tokens` so the model may extend it.
    # For a model that was trained on pairs, the prompt's tokens and the separator. Its text starts
    # after them, so the other fields are empty.
    condition: tuple[str, ...] = ()

    @classmethod
    def read(cls, model: LanguageModel, text: str | None, warn: bool = True) -> "Prompt":
        """Tokenize a prompt for this model, and warn about tokens that the model does not know."""
        text, tokenizer = "" if text is None else string("prompt", text), model.tokenizer
        if model.has_prompts:
            return cls.read_condition(model, text, warn)
        lines, line_break, last_line = text.rpartition("\n")
        if line_break and not last_line.strip() and tokenizer.adds_ends and not tokenizer.documents:
            # A final line break ends the sentence, as it did in the training text.
            finished = tokenizer.all_sentences(lines.removesuffix("\r"))
            finished = [tokens for tokens in finished if tokens or tokenizer.blank_lines]
            tokens = tokenizer.split_prompt(last_line)[-1]
        elif text.strip() and tokenizer.without_markers(text.rstrip() + "x").split()[-1] == "x":
            # The prompt ends in a separator such as <|endoftext|>, so a new sentence starts.
            finished, tokens = [*filter(None, tokenizer.all_sentences(text))], []
        else:
            *finished, tokens = tokenizer.split_prompt(text)
        if warn:
            warn_of_unknown_tokens(model, chain(*finished, tokens))
        return cls(model, text, finished, tokens)

    @classmethod
    def read_condition(cls, model: LanguageModel, text: str, warn: bool) -> "Prompt":
        """Tokenize a label or a question for a model that was trained on pairs."""
        from rnnlab.text.prompts import BadPrompt, encode_prompt  # This import is slow.

        if not text.strip():
            labels = ", ".join(map(repr, model.labels))
            raise BadPrompt(
                "This model was trained on pairs, and needs a prompt"
                + (
                    f", which is one of its labels: {labels}."
                    if labels
                    else ", such as a question."
                )
            )
        tokens = encode_prompt(model.tokenizer, text, model.labels)
        if warn:
            warn_of_unknown_tokens(model, tokens)
        return cls(model, "", [], [], condition=tuple(tokens))

    @property
    def ids(self) -> list[int]:
        """The prompt's ids for the network: its last sentence, or all for a --stream model."""
        last = [*self.condition, *self.tokens]
        sentences = [*self.finished, last] if self.model.stream else [last]
        return [*chain.from_iterable(map(self.model.prefix, sentences))]

    @property
    def length(self) -> int:
        """The number of tokens in the prompt, without markers."""
        return sum(map(len, self.finished)) + len(self.tokens) + len(self.condition[:-1])

    def next_logits(self, more_ids: Sequence[int] = ()) -> np.ndarray:
        """Return the logits (1, vocabulary size) of the token after the prompt and `more_ids`."""
        step, ids = NetworkStep(self.model.network), [*self.ids, *more_ids]
        return step.logits(ids[-1:], step.read(ids[:-1]))[0]

    def next_probabilities(self) -> np.ndarray:
        """Return each token's probability of being the first that adds text to the prompt.

        For a BPE model, that token may also cover the end of a half-typed word.
        """
        prompt = self.reopen_last_word()
        completions = prompt.completions or [Completion()]
        shares = np.exp(normalize(np.array([[each.logprob for each in completions]]))[0])
        probabilities = np.zeros(len(self.model.vocabulary))
        for completion, share in zip(completions, shares, strict=True):
            if completion.adds_text:
                probabilities[completion.ids[-1]] += share
            else:
                logits = prompt.next_logits(completion.ids).astype(float)
                probabilities += share * np.exp(normalize(logits)[0])
        return probabilities

    def reopen_last_word(self) -> "Prompt":
        """Return a prompt in which a BPE model may still choose how to spell the last word.

        A final space counts as the start of a word. Other models' prompts stay as they are.
        """
        tokenizer, tokens = self.model.tokenizer, self.tokens
        if not (tokenizer.pieces and tokens):
            return self
        spelt = b"".join(map(tokenizer.spelling, tokens)).decode(errors="replace")
        if self.text[-1].isspace() and not spelt[-1].isspace():
            spaces = len(self.text) - len(self.text.rstrip(" ")) if tokenizer.layout else 0
            return replace(self, tokens=tokens + [SPACE] * (spaces - 1), open_word=" ")
        if self.text.endswith(" "):
            return replace(self, open_word=" ")
        word = WORD.findall(spelt)[-1]
        pieces = split_pieces(tokenizer.pieces, word)
        if ends_sentence(spelt) or word.isspace() or tokens[-len(pieces) :] != pieces:
            return self
        return replace(self, tokens=tokens[: -len(pieces)], open_word=word)

    @cached_property
    def completions(self) -> list[Completion]:
        """The ways to tokenize and extend a BPE prompt's last word, likeliest first, or else []."""
        return find_completions(self.model, self.ids, self.open_word) if self.open_word else []

    def banned_first(self) -> list[int]:
        """Return the ids that a word model may not generate first, if the prompt ends in a space.

        These are tokens such as "n't" and ",", which are printed with no space before them.
        """
        tokenizer, words = self.model.tokenizer, self.model.vocabulary.words
        if tokenizer.splits_words or not (self.tokens and self.text[-1].isspace()):
            return []
        closers = self.model.punctuation.closers
        return [n for n in closers if " " not in tokenizer.decode(["x", words[n]])]

    def added_ids(self, ids: list[int]) -> list[int]:
        """Return a sample's new ids, without markers or any that only respell the prompt's end."""
        markers = self.model.vocabulary.start, self.model.vocabulary.end
        ids, untyped = (
            [token for token in ids if token not in markers],
            -len(as_bytes(self.open_word)),
        )
        while untyped < 0 and ids and (untyped := untyped + len(self.model.spellings[ids[0]])) <= 0:
            ids = ids[1:]
        return ids

    def next_sentence(self) -> NextSentence:
        """Return the rule for when a sample of this prompt moves on to a new sentence."""
        model, tokenizer, vocabulary = self.model, self.model.tokenizer, self.model.vocabulary

        def may_end(ids: list[int]) -> bool:
            # A character or BPE model may have learnt a list, such as names. A name that is too
            # short should grow longer, so only punctuation lets a second sentence follow.
            if tokenizer.splits_words and not model.stream:
                return ends_sentence(tokenizer.decode(self.tokens + vocabulary.decode(ids[-100:])))
            return bool(self.tokens or ids)

        # A model of whole documents would lose its context at an end marker, and can start a new
        # sentence without one. So it has to be more certain of the end.
        threshold = 0.9 if tokenizer.documents else 0.5
        if self.condition:  # A new sentence would start without the prompt, so none may start.
            threshold = 1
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
        rule = trimmed.next_sentence()
        if not is_complete and tokens and rule.may_end([]):
            is_complete = bool(rule.ended(Scores(trimmed.next_logits()), [[]], np.ones(1, bool)))
        if is_complete:
            return replace(self, finished=[*self.finished, tokens], tokens=[])
        return self

    def continued(self, ids: list[int]) -> list[list[str]]:
        """Return the prompt's unfinished sentence plus the generated tokens, as sentences."""
        return split_at_ends([*self.tokens, *self.model.vocabulary.decode(ids)])

    def raw_sample(self, ids: list[int]) -> str:
        """Return the prompt and the generated ids as the blog prints them: tokens and markers."""
        sentences = self.finished + self.continued(ids)
        return " ".join(token for sentence in sentences for token in (START, *sentence, END))

    def continuation(self, ids: list[int], stop: Sequence[str] = ()) -> str:
        """Return the text that the generated ids add to the prompt, up to the first stop text.

        Spacing depends on the neighbouring tokens. So the prompt's tokens are decoded together
        with the new ones, and then the prompt's part of the result is taken off.
        """
        text = decode_sentences(self.model, self.finished + self.continued(ids))
        if self.text:
            text = without_start(text, self.decoded)
        typed_space = self.text[len(self.text.rstrip()) :]
        # Do not repeat the prompt's final space.
        if typed_space and not self.decoded[-1:].isspace():
            text = re.sub(r"\A(?: |\n+)" if "\n" in typed_space else r"\A ", "", text)
        return text[: min((text.find(each) for each in stop if each in text), default=None)]

    @cached_property
    def decoded(self) -> str:
        """The prompt as the tokenizer would print it, which may differ in case and spacing."""
        sentences = [*self.finished, self.tokens] if self.tokens else self.finished
        return decode_sentences(self.model, sentences) + self.open_word

    def reaches_stop(self, stop: Sequence[str], ids: list[int]) -> bool:
        """Return whether the last of the generated ids completes one of the stop texts."""
        # Decoding only the last few tokens is enough to rule out nearly every sample.
        window = max(len(as_bytes(each)) for each in stop) + 2
        if len(ids) > window:
            recent = split_at_ends(self.model.vocabulary.decode(ids[-window:]))
            text = "".join(decode_sentences(self.model, recent).split())
            if not any("".join(each.split()) in text for each in stop):
                return False
        text = self.continuation(ids)
        return any(each in text for each in stop)


def warn_of_unknown_tokens(model: LanguageModel, tokens: Iterable[str]) -> None:
    """Log those of a prompt's tokens that are not in the model's vocabulary."""
    if unknown := [token for token in dict.fromkeys(tokens) if token not in model.vocabulary]:
        log.warning("Not in the vocabulary, so read as unknown: %s", ", ".join(unknown))


def split_at_ends(tokens: list[str]) -> list[list[str]]:
    """Split tokens into sentences at the end markers. Markers and empty sentences are dropped."""
    sentences: list[list[str]] = [[]]
    for token in tokens:
        if token == END:
            sentences.append([])
        elif token != START:
            sentences[-1].append(token)
    return list(filter(None, sentences)) or [[]]


def decode_sentences(model: LanguageModel, sentences: list[list[str]]) -> str:
    """Return tokenized sentences as one text, separated as the model's training text was."""
    tokenizer = model.tokenizer
    texts = list(map(tokenizer.decode, sentences))
    if tokenizer.line_breaks:
        return "\n\n".join(texts)
    is_prose = not model.stream and all(map(ends_sentence, texts[:-1]))
    return (
        "\n".join(texts) if tokenizer.is_character_level and not is_prose else join_sentences(texts)
    )


def without_start(text: str, start: str) -> str:
    """Remove `start` from the beginning of a text, where its words may be spaced differently."""
    if text.startswith(start):
        return text[len(start) :]
    visible = (position + 1 for position, character in enumerate(text) if not character.isspace())
    ends = [0, *islice(visible, len("".join(start.split())))]
    return text[ends[-1] :].removeprefix(start[len(start.rstrip()) :])
