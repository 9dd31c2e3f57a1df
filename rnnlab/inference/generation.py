"""From a prompt and the user's options to samples of text."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np

from rnnlab.checks import generator, real_number, string, whole_number
from rnnlab.errors import UserError
from rnnlab.inference import LONGEST_SAMPLE, so_many
from rnnlab.inference.beam import beam_search
from rnnlab.inference.passages import Passage, ends_sentence
from rnnlab.inference.sampling import NextSentence, Rules, Sampler, read_prefix, sample
from rnnlab.system.memory import require_memory
from rnnlab.text.joining import join_sentences
from rnnlab.text.subwords import SPACE
from rnnlab.text.vocabulary import END, START

if TYPE_CHECKING:
    from rnnlab.inference.text_model import TextModel

log = logging.getLogger(__name__)

MOST_WORDS, MOST_CHARACTERS = 200, 1_000  # by default, for each sentence of a document
MOST_REDRAWN = 250  # samples at once, in place of those that were left out


def has_letter(text: str) -> bool:
    return any(map(str.isalpha, text))


@dataclass(frozen=True)
class Prompt:
    """Its whole sentences, and the first words of the one that the model goes on with."""

    model: TextModel
    whole: list[list[str]]
    words: list[str]

    @classmethod
    def read(cls, model: TextModel, text: str | None) -> Prompt:
        text = "" if text is None else string("prompt", text)
        *whole, words = model.tokenizer.split_prompt(text)
        if lacking := [w for w in dict.fromkeys(chain(*whole, words)) if w not in model.vocabulary]:
            log.warning("Not in the vocabulary, so read as unknown: %s", ", ".join(lacking))
        return cls(model, whole, words)

    @property
    def ids(self) -> list[int]:
        """As in training, only running text keeps the sentences before."""
        sentences = [*self.whole, self.words] if self.model.stream else [self.words]
        return [*chain.from_iterable(map(self.model.prefix, sentences))]

    def next_logits(self) -> np.ndarray:
        """(1, N)"""
        advance, states = read_prefix(self.model.network, ids := self.ids)
        return advance(ids[-1:], states)[0]

    def next_sentence(self) -> NextSentence:
        model, tokenizer, vocabulary = self.model, self.model.tokenizer, self.model.vocabulary
        may_be_a_list = tokenizer.spells and not model.stream

        def may_end(ids: list[int]) -> bool:
            if may_be_a_list:  # a name that is too short grows longer, and gets no second name
                return ends_sentence(tokenizer.decode(self.words + vocabulary.decode(ids[-100:])))
            return bool(self.words or ids)

        # A model of documents goes from sentence to sentence by itself, and keeps its context.
        sure = 0.9 if tokenizer.documents else 0.5
        return NextSentence(vocabulary.end, model.prefix([])[0], model.stream, sure, may_end)

    def closed(self, by_punctuation: bool) -> Prompt:
        """With its last sentence among the whole ones, if the model would end it there."""
        words, join = self.words, self.model.tokenizer.decode
        while words[-1:] == [SPACE] and ends_sentence(join(words)):
            words = words[:-1]
        last = replace(self, words=words)
        is_whole = by_punctuation and ends_sentence(join(words))
        if is_whole or (words and last.next_sentence().ended(last.next_logits(), [[]])):
            return Prompt(self.model, [*self.whole, words], [])
        return self

    def continued(self, ids: list[int]) -> list[list[str]]:
        """The sentences or documents that these words finish or add."""
        sentences = [list(self.words)]
        for word in self.model.vocabulary.decode(ids):
            if word == END:
                sentences.append([])
            elif word != START:
                sentences[-1].append(word)
        return list(filter(None, sentences)) or [[]]

    def printed(self, ids: list[int], raw: bool) -> str:
        tokenizer, sentences = self.model.tokenizer, self.whole + self.continued(ids)
        if raw:
            return " ".join(word for sentence in sentences for word in (START, *sentence, END))
        texts = list(map(tokenizer.decode, sentences))
        if tokenizer.line_breaks:
            return "\n\n".join(texts)
        is_prose = not self.model.stream and all(map(ends_sentence, texts[:-1]))
        return "\n".join(texts) if tokenizer.by_letter and not is_prose else join_sentences(texts)


def samples(
    model: TextModel,
    n: int,
    text: str,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    beam: int | None = None,
    sentences: int | None = None,
    min_length: int = 1,
    max_length: int | None = None,
    repetition_penalty: float = 1.0,
    no_repeat_ngram: int | None = None,
    unlike: object = None,
    unique: bool | set[str] = False,
    seed: int | None = None,
    raw: bool = False,
    one_sentence: bool = False,
    quiet: bool = False,
) -> Iterator[str]:
    """n samples that start with the text. The lengths and `sentences` count what is added to it.

    Where a sentence ends short of `min_length`, as a prompt that is a whole one does, another
    follows it, unless `one_sentence` is set.

    `beam` searches for the likeliest, up to that many, where the others sample. `raw` gives
    tokens as the blog prints them, with the markers and with unknown words. Any other
    sentence has a letter, if the model knows one.

    `unlike` is a path or several strings. `unique` may be a set of samples to leave out, to which
    the new ones are added. `quiet` gives no notice of samples that were cut short.
    """
    n, prompt = whole_number("n", n), Prompt.read(model, text)
    min_length = whole_number("min_length", min_length, 0, LONGEST_SAMPLE)
    if sentences is None and not one_sentence:
        sentences = model.usual_sentences
    if sentences is not None:
        sentences = whole_number("sentences", sentences, 1)
        if one_sentence:
            raise UserError("Give sentences or one_sentence, and not both.")
    if max_length is None:  # each sentence has the usual room, wherever it starts
        room = model.usual_max_length
        if sentences and model.tokenizer.documents:
            room = MOST_CHARACTERS if model.tokenizer.by_letter else MOST_WORDS
        max_length = min(max(min_length - 1, 0) + room * (sentences or 1), LONGEST_SAMPLE)
    lengths = min_length, whole_number("max_length", max_length, 0, LONGEST_SAMPLE)
    banned = model.never_next + ([] if raw else [model.vocabulary.unknown])
    rules = Rules(model.vocabulary.end, banned, *lengths)
    if sentences or (min_length and not one_sentence):
        prompt = prompt.closed(bool(sentences) and not model.tokenizer.documents)
        rules = replace(rules, next_sentence=prompt.next_sentence())
    needs_letter = not (raw or has_letter(model.tokenizer.decode(prompt.words)))
    if sentences:
        rules = with_passage(rules, prompt, sentences, raw)
    if needs_letter and rules.max_length and model.has_letter.any():
        rules = replace(rules, has_letter=model.has_letter)
    rules = with_repeats(rules, prompt, repetition_penalty, no_repeat_ngram)

    sampler = Sampler.checked(temperature, top_k, top_p)
    sifts = unlike is not None or bool(unique) or isinstance(unique, set)
    endings: Iterable[list[int]]
    if beam is None:
        endings = drawn(prompt, n, rules, sampler, generator(seed), endlessly=sifts)
    elif sampler != Sampler():
        raise UserError("A beam takes no temperature, top-k or top-p.")
    else:
        endings = likeliest(prompt, n, rules, whole_number("beam", beam, 1))
    if sifts:
        from rnnlab.inference.copies import Sieve

        endings = Sieve(prompt, unlike, unique, is_excerpt=bool(sentences)).new(endings, n)
    else:
        endings = islice(endings, n)
    if not quiet:
        endings = noting_cuts(endings, rules, model)
    return (prompt.printed(ids, raw) for ids in endings)


def with_passage(rules: Rules, prompt: Prompt, sentences: int, raw: bool) -> Rules:
    model, vocabulary = prompt.model, prompt.model.vocabulary
    counts = (
        model.has_letter if model.has_letter.any() and not raw else np.ones(len(vocabulary), bool)
    )
    counts = counts | (np.arange(len(vocabulary)) == vocabulary.unknown)  # as a prompt may be
    passage = Passage(
        sentences, vocabulary.encode(prompt.words), counts, vocabulary, model.tokenizer
    )
    another = replace(prompt.next_sentence(), may_end=passage.is_begun)
    if not passage.by_punctuation:  # the end marker is drawn like any word
        another = replace(another, sure=1)
    return replace(rules, passage=passage, next_sentence=another)


def with_repeats(rules: Rules, prompt: Prompt, penalty: float, ngram: int | None) -> Rules:
    if not (penalty := real_number("repetition_penalty", penalty)):
        raise UserError("repetition_penalty must be above 0.")
    ngram = 0 if ngram is None else whole_number("no_repeat_ngram", ngram)
    if penalty == 1 and not ngram:
        return rules
    from rnnlab.inference.repeats import Repeats

    vocabulary = prompt.model.vocabulary
    ids = vocabulary.encode(chain(*prompt.whole, prompt.words))
    return replace(rules, repeats=Repeats(penalty, ngram, ids, (vocabulary.start, vocabulary.end)))


def drawn(
    prompt: Prompt,
    n: int,
    rules: Rules,
    sampler: Sampler,
    rng: np.random.Generator,
    endlessly: bool,
) -> Iterator[list[int]]:
    yield from sample(prompt.model.network, prompt.ids, n, rules, sampler, rng)
    while endlessly and not sampler.is_greedy:
        n = min(2 * n, MOST_REDRAWN)
        yield from sample(prompt.model.network, prompt.ids, n, rules, sampler, rng)


def likeliest(prompt: Prompt, n: int, rules: Rules, beam: int) -> list[list[int]]:
    require_memory(8 * beam * prompt.model.network.word_dim, "This beam", "Try a narrower one.")
    if beam < n:
        log.warning("A beam of %d finds at most that many sentences, not %d.", beam, n)
    advance, states = read_prefix(prompt.model.network, prefix := prompt.ids)
    return [ids for _, ids in beam_search(advance, prefix[-1], states, rules, beam)]


def noting_cuts(
    endings: Iterable[list[int]], rules: Rules, model: TextModel
) -> Iterator[list[int]]:
    cut = stuck = 0
    for ids in endings:
        markers = ids.count(rules.end) + ids.count(model.vocabulary.start)
        cut += len(ids) - markers == rules.max_length
        if rules.repeats:
            scores = np.zeros((1, len(model.vocabulary)))
            rules.repeats.apply(scores, [ids])
            stuck += bool(np.isinf(np.delete(scores, [rules.end, *rules.banned])).all())
        yield ids
    if cut:
        log.warning(
            "%s cut at the greatest length, %s tokens.", so_many(cut), f"{rules.max_length:,}"
        )
    if stuck:
        log.warning("%s ended where any word would have been a repeat.", so_many(stuck))
