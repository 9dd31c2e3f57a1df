"""Generating text from a prompt and the options of generate.py."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, filterfalse, islice

import numpy as np

from rnnlab.checks import generator, non_negative_int, positive_float, positive_int, refusal
from rnnlab.errors import UserError
from rnnlab.inference import MAX_SAMPLE_TOKENS, sample_length, samples_were
from rnnlab.inference.base import LanguageModel, has_letter
from rnnlab.inference.beam import beam_search
from rnnlab.inference.constraints import DecodingConstraints
from rnnlab.inference.next_token import NetworkStep
from rnnlab.inference.passages import SentenceCounter
from rnnlab.inference.prompt import Prompt
from rnnlab.inference.repeats import RepetitionRules
from rnnlab.inference.sampler import Sampler
from rnnlab.inference.sampling import sample
from rnnlab.inference.word_completion import Completion, first_inputs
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
    stop: str | Sequence[str] | None = None,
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

    `stop` is a text, or several. A sample ends just before the first one that it generates.

    `raw` gives the tokens as the blog prints them, with markers and unknown words. Without it,
    every sample contains a letter, provided that the vocabulary has one.

    `unlike` is a path or a list of strings, and samples that copy from it are left out. `unique`
    leaves out repeated samples. If it is a set, its members are left out too, and the new samples
    are added to it. `quiet` turns off the warning about samples that were cut short.
    """
    n, prompt = (
        non_negative_int.check("n", n),
        Prompt.read(model, text, warn=not (quiet and model.has_prompts)),
    )
    min_length = sample_length.check("min_length", min_length)
    if sentences is None and not (one_sentence or model.has_prompts):
        sentences = model.usual_sentences
    if sentences is not None:
        sentences = positive_int.check("sentences", sentences)
        model.refuse_if_prompted("it writes one whole text for it, and takes no --sentences")
        if one_sentence:
            raise UserError("Give sentences or one_sentence, and not both.")
    if max_length is None:  # Every requested sentence gets the default limit.
        limit = model.default_max_length
        if sentences and model.tokenizer.documents:
            limit = MAX_CHARACTERS if model.tokenizer.is_character_level else MAX_WORDS
        max_length = min(max(min_length - 1, 0) + limit * (sentences or 1), MAX_SAMPLE_TOKENS)
    lengths = min_length, sample_length.check("max_length", max_length)
    banned = model.input_only_ids + ([] if raw else [model.vocabulary.unknown])
    constraints = DecodingConstraints(model.vocabulary.end, banned, *lengths)
    if may_go_on := sentences or (min_length and not one_sentence):
        prompt = prompt.close_if_complete(bool(sentences) and not model.tokenizer.documents)
    # A sample needs a letter, unless it is raw, its prompt has one, or it may be an answer like 42.
    needs_letter = not (
        raw or model.has_prompts or has_letter(model.tokenizer.decode(prompt.tokens))
    )
    if constraints.max_length:
        prompt = prompt.reopen_last_word()
        constraints = replace(constraints, banned_first=prompt.banned_first())
    if may_go_on:
        constraints = replace(constraints, next_sentence=prompt.next_sentence())
    if stops := stop_texts(stop):
        constraints = replace(constraints, has_stop_text=partial(prompt.reaches_stop, stops))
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
        continuations = beam_continuations(prompt, n, constraints, positive_int.check("beam", beam))
    if is_filtered:
        from rnnlab.inference.duplicates import DuplicateFilter

        duplicates = DuplicateFilter(prompt, unlike, unique, is_excerpt=bool(sentences))
        continuations = duplicates.keep_new(continuations, n, stops)
    else:
        continuations = islice(continuations, n)
    if not quiet:
        continuations = warn_of_early_ends(continuations, constraints, prompt)
    if raw:
        return map(prompt.raw_sample, continuations)
    return (prompt.text + prompt.continuation(ids, stops) for ids in continuations)


def stop_texts(stop: object) -> list[str]:
    """Check the `stop` option, and return it as a list of strings."""
    texts = [] if stop is None else [stop] if isinstance(stop, str) else stop
    if not (isinstance(texts, Sequence) and all(isinstance(each, str) and each for each in texts)):
        raise refusal("stop", "a text that is not empty, or a list of them", stop)
    return list(texts)


def with_sentence_count(
    constraints: DecodingConstraints, prompt: Prompt, sentences: int, raw: bool
) -> DecodingConstraints:
    """Return a copy of the constraints under which a sample has exactly this many sentences."""
    model, vocabulary = prompt.model, prompt.model.vocabulary
    if model.has_letter.any() and not raw:
        is_word = model.has_letter.copy()
    else:
        is_word = np.ones(len(vocabulary), bool)
    is_word[vocabulary.unknown] = True  # A prompt may consist of unknown words alone.
    is_word[[vocabulary.start, vocabulary.end]] = False
    punctuation = model.punctuation if model.tokenizer.documents else None
    ids = vocabulary.encode(prompt.tokens)
    counter = SentenceCounter(sentences, ids, is_word, vocabulary, punctuation)
    next_sentence = replace(prompt.next_sentence(), may_end=counter.has_begun)
    if not counter.by_punctuation:  # Then the end marker is sampled like any other token.
        next_sentence = replace(next_sentence, threshold=1)
    return replace(constraints, counter=counter, next_sentence=next_sentence)


def with_repetition_rules(
    constraints: DecodingConstraints, prompt: Prompt, penalty: float, ngram: int | None
) -> DecodingConstraints:
    """Return a copy of the constraints with a repetition penalty and a ban on repeated n-grams."""
    penalty = positive_float.check("repetition_penalty", penalty)
    ngram = 0 if ngram is None else non_negative_int.check("no_repeat_ngram", ngram)
    if penalty == 1 and not ngram:
        return constraints

    vocabulary = prompt.model.vocabulary
    markers = vocabulary.start, vocabulary.end
    ids = [n for n in vocabulary.encode(chain(*prompt.finished, prompt.tokens)) if n not in markers]
    return replace(constraints, repetition=RepetitionRules(penalty, ngram, ids, markers))


def random_continuations(
    prompt: Prompt,
    n: int,
    constraints: DecodingConstraints,
    sampler: Sampler,
    rng: np.random.Generator,
    endlessly: bool,
) -> Iterator[list[int]]:
    """Yield the ids of n random continuations, and with `endlessly` as many more as are read."""
    network, completions = prompt.model.network, allowed_completions(prompt, constraints)
    while True:
        yield from sample(network, prompt.ids, n, constraints, sampler, rng, completions)
        if sampler.is_greedy or not endlessly:
            return
        n = min(2 * n, MAX_REDRAWN)


def allowed_completions(prompt: Prompt, constraints: DecodingConstraints) -> list[Completion]:
    """Return the ways to finish the prompt's last word that do not repeat a banned n-gram."""
    repetition = constraints.repetition

    def is_banned(completion: Completion) -> bool:
        if not (repetition and completion.adds_text):
            return False
        *before, last = completion.ids
        return last in repetition.banned_after(repetition.text_so_far(before))

    return [*filterfalse(is_banned, prompt.completions)] or [Completion()]


def beam_continuations(
    prompt: Prompt, n: int, constraints: DecodingConstraints, beam: int
) -> list[list[int]]:
    """Return the ids of the continuations that a beam search finds, with the likeliest first."""
    require_memory(8 * beam * prompt.model.network.word_dim, "This beam", "Try a narrower one.")
    if beam < n:
        log.warning("A beam of %d finds at most that many sentences, not %d.", beam, n)
    step, prefix = NetworkStep(prompt.model.network), prompt.ids
    completions = allowed_completions(prompt, constraints)[:beam]
    tokens, states = first_inputs(step, prefix[-1], step.read(prefix[:-1]), completions)
    found = beam_search(step.logits, tokens, states, constraints, beam, completions)
    return [ids for _, ids in found]


def warn_of_early_ends(
    continuations: Iterable[list[int]], constraints: DecodingConstraints, prompt: Prompt
) -> Iterator[list[int]]:
    """Yield the continuations unchanged, and then log how many of them had to end early."""
    cut = stuck = 0
    repetition, always_banned = constraints.repetition, {constraints.end, *constraints.banned}
    for ids in continuations:
        if len(ids) >= constraints.max_length and constraints.lacks_stop_text(ids):
            cut += len(prompt.added_ids(ids)) == constraints.max_length
        if repetition:
            banned = always_banned.union(repetition.banned_after(repetition.text_so_far(ids)))
            stuck += len(banned) == len(prompt.model.vocabulary)
        yield ids
    if cut:
        log.warning(
            "%s cut at the maximum length, %s tokens.",
            samples_were(cut),
            f"{constraints.max_length:,}",
        )
    if stuck:
        log.warning("%s ended where any word would have been a repeat.", samples_were(stuck))
