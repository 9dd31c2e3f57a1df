"""Generating text from a prompt and the options of generate.py."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from rnnlab.checks import generator, real_number, whole_number
from rnnlab.errors import UserError
from rnnlab.inference import MAX_SAMPLE_TOKENS, samples_were
from rnnlab.inference.base import LanguageModel, has_letter
from rnnlab.inference.beam import beam_search
from rnnlab.inference.constraints import Rules
from rnnlab.inference.passages import SentenceCounter
from rnnlab.inference.prompt import Prompt
from rnnlab.inference.repeats import RepetitionRules
from rnnlab.inference.sampling import Sampler, read_prefix, sample
from rnnlab.system.memory import require_memory

log = logging.getLogger(__name__)

# The default length limits for each sentence that is requested from a model of whole documents.
MAX_WORDS, MAX_CHARACTERS = 200, 1_000
MAX_REDRAWN = 250  # The largest batch that is drawn to replace samples that were filtered out.


def samples(
    model: LanguageModel,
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
    """Return an iterator over n generated texts, each of which starts with the prompt `text`.

    `min_length`, `max_length` and `sentences` count only what is added to the prompt. If a
    sentence ends before `min_length` is reached, another follows, unless `one_sentence` is set.

    `beam` runs a beam search of that width in place of sampling, and gives at most that many texts.

    `raw` gives the tokens as the blog prints them, with markers and unknown words. Without it,
    every sample contains a letter, provided that the vocabulary has one.

    `unlike` is a path or a list of strings, and samples that copy from it are left out. `unique`
    leaves out repeated samples. If it is a set, its members are left out too, and the new samples
    are added to it. `quiet` turns off the warning about samples that were cut short.
    """
    n, prompt = whole_number("n", n), Prompt.read(model, text)
    min_length = whole_number("min_length", min_length, 0, MAX_SAMPLE_TOKENS)
    if sentences is None and not one_sentence:
        sentences = model.usual_sentences
    if sentences is not None:
        sentences = whole_number("sentences", sentences, 1)
        if one_sentence:
            raise UserError("Give sentences or one_sentence, and not both.")
    if max_length is None:  # Every requested sentence gets the default limit.
        limit = model.usual_max_length
        if sentences and model.tokenizer.documents:
            limit = MAX_CHARACTERS if model.tokenizer.by_letter else MAX_WORDS
        max_length = min(max(min_length - 1, 0) + limit * (sentences or 1), MAX_SAMPLE_TOKENS)
    lengths = min_length, whole_number("max_length", max_length, 0, MAX_SAMPLE_TOKENS)
    banned = model.input_only_ids + ([] if raw else [model.vocabulary.unknown])
    constraints = Rules(model.vocabulary.end, banned, *lengths)
    if sentences or (min_length and not one_sentence):
        prompt = prompt.close_if_complete(bool(sentences) and not model.tokenizer.documents)
        constraints = replace(constraints, next_sentence=prompt.next_sentence())
    needs_letter = not (raw or has_letter(model.tokenizer.decode(prompt.tokens)))
    if sentences:
        constraints = with_sentence_count(constraints, prompt, sentences, raw)
    if needs_letter and constraints.max_length and model.has_letter.any():
        constraints = replace(constraints, has_letter=model.has_letter)
    constraints = with_repetition_rules(constraints, prompt, repetition_penalty, no_repeat_ngram)

    sampler = Sampler.checked(temperature, top_k, top_p)
    is_filtered = unlike is not None or bool(unique) or isinstance(unique, set)
    continuations: Iterable[list[int]]
    if beam is None:
        continuations = random_continuations(
            prompt, n, constraints, sampler, generator(seed), endlessly=is_filtered
        )
    elif sampler != Sampler():
        raise UserError("A beam takes no temperature, top-k or top-p.")
    else:
        continuations = beam_continuations(prompt, n, constraints, whole_number("beam", beam, 1))
    if is_filtered:
        from rnnlab.inference.duplicates import DuplicateFilter

        duplicates = DuplicateFilter(prompt, unlike, unique, is_excerpt=bool(sentences))
        continuations = duplicates.keep_new(continuations, n)
    else:
        continuations = islice(continuations, n)
    if not quiet:
        continuations = warn_of_early_ends(continuations, constraints, model)
    return (prompt.sample_text(ids, raw) for ids in continuations)


def with_sentence_count(constraints: Rules, prompt: Prompt, sentences: int, raw: bool) -> Rules:
    """Return a copy of the constraints under which a sample has exactly this many sentences."""
    model, vocabulary = prompt.model, prompt.model.vocabulary
    is_word = (
        model.has_letter if model.has_letter.any() and not raw else np.ones(len(vocabulary), bool)
    )
    # A prompt may consist of unknown words alone.
    is_word = is_word | (np.arange(len(vocabulary)) == vocabulary.unknown)
    counter = SentenceCounter(
        sentences, vocabulary.encode(prompt.tokens), is_word, vocabulary, model.tokenizer
    )
    next_sentence = replace(prompt.next_sentence(), may_end=counter.has_begun)
    if not counter.by_punctuation:  # Then the end marker is sampled like any other token.
        next_sentence = replace(next_sentence, threshold=1)
    return replace(constraints, counter=counter, next_sentence=next_sentence)


def with_repetition_rules(
    constraints: Rules, prompt: Prompt, penalty: float, ngram: int | None
) -> Rules:
    """Return a copy of the constraints with a repetition penalty and a ban on repeated n-grams."""
    if not (penalty := real_number("repetition_penalty", penalty)):
        raise UserError("repetition_penalty must be above 0.")
    ngram = 0 if ngram is None else whole_number("no_repeat_ngram", ngram)
    if penalty == 1 and not ngram:
        return constraints

    vocabulary = prompt.model.vocabulary
    ids = vocabulary.encode(chain(*prompt.finished, prompt.tokens))
    markers = vocabulary.start, vocabulary.end
    return replace(constraints, repetition=RepetitionRules(penalty, ngram, ids, markers))


def random_continuations(
    prompt: Prompt,
    n: int,
    constraints: Rules,
    sampler: Sampler,
    rng: np.random.Generator,
    endlessly: bool,
) -> Iterator[list[int]]:
    """Yield the ids of n random continuations, and with `endlessly` as many more as are read."""
    yield from sample(prompt.model.network, prompt.ids, n, constraints, sampler, rng)
    while endlessly and not sampler.is_greedy:
        n = min(2 * n, MAX_REDRAWN)
        yield from sample(prompt.model.network, prompt.ids, n, constraints, sampler, rng)


def beam_continuations(prompt: Prompt, n: int, constraints: Rules, beam: int) -> list[list[int]]:
    """Return the ids of the continuations that a beam search finds, with the likeliest first."""
    require_memory(8 * beam * prompt.model.network.word_dim, "This beam", "Try a narrower one.")
    if beam < n:
        log.warning("A beam of %d finds at most that many sentences, not %d.", beam, n)
    advance, states = read_prefix(prompt.model.network, prefix := prompt.ids)
    return [ids for _, ids in beam_search(advance, prefix[-1], states, constraints, beam)]


def warn_of_early_ends(
    continuations: Iterable[list[int]], constraints: Rules, model: LanguageModel
) -> Iterator[list[int]]:
    """Yield the continuations unchanged, and then log how many of them had to end early."""
    cut = stuck = 0
    for ids in continuations:
        markers = ids.count(constraints.end) + ids.count(model.vocabulary.start)
        cut += len(ids) - markers == constraints.max_length
        if constraints.repetition:
            scores = np.zeros((1, len(model.vocabulary)))
            constraints.repetition.apply(scores, [ids])
            stuck += bool(np.isinf(np.delete(scores, [constraints.end, *constraints.banned])).all())
        yield ids
    if cut:
        log.warning(
            "%s cut at the maximum length, %s tokens.",
            samples_were(cut),
            f"{constraints.max_length:,}",
        )
    if stuck:
        log.warning("%s ended where any word would have been a repeat.", samples_were(stuck))
