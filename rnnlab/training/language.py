"""Training a language model: its data, its starting weights and the blog's report."""

import logging
import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np

from lstm_theano import rmsprop
from rnnlab.checkpoint import language as files
from rnnlab.checkpoint.fingerprint import fixed_sentences
from rnnlab.checkpoint.format import LANGUAGE_MODEL
from rnnlab.checkpoint.outputs import Record
from rnnlab.compiler.backend import Backend
from rnnlab.errors import UserError
from rnnlab.flags import flag_of
from rnnlab.inference.options import unknown_penalty
from rnnlab.inference.scoring import count_words, perplexity, running_loss
from rnnlab.inference.text_model import LONGEST_DOCUMENT, LONGEST_SENTENCE, TextModel
from rnnlab.text.batches import Batch, windows
from rnnlab.text.corpus import Corpus
from rnnlab.text.sentences import Sentences
from rnnlab.text.vocabulary import UNKNOWN, Vocabulary
from rnnlab.training.fine_tuning import model_to_tune, with_new_words
from rnnlab.training.job import Job, Report
from rnnlab.training.language_data import read_data
from rnnlab.training.new_model import new_model
from rnnlab.training.pace import pace_for
from rnnlab.training.plan import Plan
from rnnlab.training.settings import DataSettings

log = logging.getLogger(__name__)

FEWEST_MEASURED, MOST_MEASURED = 100, 10_000  # training sentences, for a report's loss
MOSTLY, NEARLY_ALL = 0.5, 0.9  # shares of unknown words


class SentenceJob(Job):
    """Each sentence starts from the zero state, as in the blog."""

    kind = LANGUAGE_MODEL

    def __init__(
        self, model: TextModel, settings: DataSettings, train: Corpus, valid: Corpus | None
    ) -> None:
        self.model, self.network = model, model.network
        self.settings, self.tokenizer = settings, model.tokenizer
        self.digests = {"training": train.digest} | ({"validation": valid.digest} if valid else {})
        self.train = train.encode(model.vocabulary)
        self.valid = valid.encode(model.vocabulary) if valid else None
        self.targets = self.train.lengths - 1
        model.longest = int(self.targets.max()) - 1
        model.reading = {"format": settings.format, "column": settings.column}
        self.text = files.describe_text(model)
        self.singletons = np.zeros(0, int)
        if valid and valid.counts.keys() - train.counts.keys():  # fresh text brings new words
            seen_once = (word for word, count in train.counts.items() if count == 1)
            self.singletons = np.array(model.vocabulary.encode(seen_once), int)
        self.valid_penalty = 0.0  # per target
        if valid and self.valid and unknown_share(valid, model.vocabulary) > MOSTLY:
            penalty = unknown_penalty("auto", model.vocabulary)
            lacking = sum(valid.lacking(model.vocabulary).values())
            self.valid_penalty = penalty * lacking / float((self.valid.lengths - 1).sum())

    def fixed_batches(self) -> list[Batch]:
        return fixed_sentences(self.network)

    def name(self) -> str:
        config = self.network.config
        sizes = f"{self.network.word_dim}-{config.embedding_dim}-{config.hidden_dim}"
        return f"{self.cell_title}-{datetime.now():%Y-%m-%d-%H-%M}-{sizes}"

    def groups(self, rng: np.random.Generator) -> Sequence[Any]:
        groups = super().groups(rng)
        self.hide_singletons(rng)
        return groups

    def hide_singletons(self, rng: np.random.Generator) -> None:
        """Words seen once are about as common as those never seen will be (Good 1953). So they
        teach the unknown word's probability, even where the vocabulary holds every word."""
        hidden = rng.random(len(self.singletons)) < self.settings.singleton_dropout
        self.read_as = np.arange(self.network.word_dim, dtype=np.int32)
        self.read_as[self.singletons[hidden]] = self.model.vocabulary.unknown

    def batch(self, group: Any, seed: int) -> Batch:
        sentences = [self.read_as[self.train[n]] for n in group]
        return self.network.batch([s[:-1] for s in sentences], [s[1:] for s in sentences])

    def guessing_loss(self) -> float:
        return math.log(self.network.word_dim)

    def loss(self, sentences: Sentences) -> float:
        return self.network.calculate_loss([s[:-1] for s in sentences], [s[1:] for s in sentences])

    def held_out_loss(self, sentences: Sentences) -> float:
        """As score.py would have it."""
        return self.loss(sentences)

    def measured(self) -> np.ndarray:
        """The blog's are the first. Otherwise a twentieth of all, which costs 2% of an epoch."""
        count = len(self.train)
        if self.settings.blog_rules:
            return np.arange(min(MOST_MEASURED, count))
        wanted = min(max(FEWEST_MEASURED, count // 20), MOST_MEASURED, count)
        runs = np.array_split(np.arange(count), 10)  # unbroken, for the sake of running text
        return np.concatenate([run[: math.ceil(wanted / 10)] for run in runs])

    def report(self, record: Record, seed: int) -> Report:
        record["loss"] = self.loss(self.train.select(self.measured()))
        lines = [
            f"\n{record['time']} ({record['sentences']})",
            "-" * 50,
            f"Loss: {record['loss']:.6f}",
        ]
        if self.valid:
            loss = record["valid_loss"] = self.held_out_loss(self.valid) + self.valid_penalty
            record["valid_perplexity"] = perplexity(loss)
            lines.append(f"Held-out loss: {loss:.6f}, perplexity: {shown(perplexity(loss))}")
            if self.valid_penalty:
                lines[-1] += " (most words are unknown, and each has paid its share)"
            if self.model.tokenizer.pieces:
                by_word = perplexity(loss * self.tokens_per_word(self.valid))
                record["valid_word_perplexity"] = by_word
                lines[-1] += f", by the word: {shown(by_word)}"
        if np.isfinite(record["loss"]):
            lines.append(self.samples(seed))
        return Report(lines, record["loss"], record.get("valid_loss"))

    def tokens_per_word(self, sentences: Sentences) -> float:
        spelt = (self.model.vocabulary.decode(ids[1:-1]) for ids in sentences)
        words = sum(count_words(self.model.tokenizer.join(pieces)) for pieces in spelt)
        return float((sentences.lengths - 1).sum() / words)

    def samples(self, seed: int) -> str:
        """As the blog prints them, unless that would be too hard to read."""
        tokenizer = self.model.tokenizer
        raw = not (tokenizer.documents or tokenizer.layout or tokenizer.pieces)
        longest = min(self.model.usual_max_length, LONGEST_DOCUMENT)
        if raw and tokenizer.blog_rules:
            longest = LONGEST_SENTENCE
        texts = self.model.generate(
            10, min_length=3, max_length=longest, seed=seed, raw=raw, one_sentence=True
        )
        return f"\n{self.model.divider}".join(texts)


class StreamJob(SentenceJob):
    """The sentences run on as one text. A group is a window, which starts where the last ended."""

    def __init__(
        self, model: TextModel, settings: DataSettings, train: Corpus, valid: Corpus | None
    ) -> None:
        super().__init__(model, settings, train, valid)
        self.ids = self.running_text(self.train)
        self.columns = min(settings.batch_size, len(self.ids) // 2)
        shape = self.network.stack.state_shape(self.columns)
        self.carried = self.network.carried = self.network.parameters.cache("carried", shape)

    def running_text(self, sentences: Sentences) -> np.ndarray:
        return sentences.ids[sentences.ids != self.model.vocabulary.start]

    def groups(self, rng: np.random.Generator) -> Sequence[Batch]:
        varying = rng if self.settings.vary_window else None
        groups = windows(self.ids, self.columns, self.settings.window, varying)
        self.hide_singletons(rng)
        return groups

    def rate_factor(self, group: Batch) -> float:
        """Or else the mean loss would give a short window's words more weight."""
        if self.settings.vary_window and self.network.optimizer.mean_loss:
            return len(group["y"]) / self.settings.window
        return 1.0

    def size(self, group: Batch) -> tuple[int, int]:
        return int((group["y"] == self.model.vocabulary.end).sum()), group["y"].size

    def share(self, group: Batch, part: slice) -> Batch | None:
        columns = {name: array[:, part] for name, array in group.items()}
        return columns if columns["x"].size else None

    def batch(self, group: Batch, seed: int) -> Batch:
        return group | {name: self.read_as[group[name]] for name in "xy"}

    def begin_epoch(self) -> None:
        self.carried.set_value(np.zeros_like(self.carried.get_value()))

    def loss(self, sentences: Sentences) -> float:
        return running_loss(self.network, self.running_text(sentences))

    def held_out_loss(self, sentences: Sentences) -> float:
        text = np.insert(self.running_text(sentences), 0, self.model.vocabulary.end)
        return running_loss(self.network, text)


def unknown_share(corpus: Corpus, vocabulary: Vocabulary) -> float:
    """Among the words: punctuation is known in any language, and <unk> is meant."""
    counts = corpus.counts.items()
    words = {w: n for w, n in counts if w != UNKNOWN and any(map(str.isalnum, w))}
    return sum(n for w, n in words.items() if w not in vocabulary) / max(1, sum(words.values()))


def shown(perplexity: float) -> str:
    return f"{perplexity:.2f}" if perplexity < 1e9 else f"{perplexity:.2e}"


def language_job(plan: Plan, backend: Backend) -> SentenceJob:
    if plan.resumed:
        network = files.restore_network(plan.resumed, plan.source, plan.given_cell, backend)
        model = files.restore_text_model(plan.resumed, plan.source, network)
        train, valid = read_data(plan.settings.data, model.tokenizer)
    elif plan.settings.model.init_from:
        model, plan.settings = model_to_tune(plan, backend)
        train, valid = read_data(plan.settings.data, model.tokenizer)
        size, is_total = plan.settings.data.vocabulary_size, "vocabulary_size" in plan.given
        model = with_new_words(model, train, size, is_total)
    else:
        model, train, valid = new_model(plan, backend)
    if not plan.resumed and (share := unknown_share(train, model.vocabulary)) > NEARLY_ALL:
        raise UserError(
            f"{share:.0%} of the words are unknown, so there is little to learn. "
            "Give a larger --vocabulary-size, another --vocabulary, or another --tokenizer."
        )

    chosen, rule = {*plan.given, *plan.preset}, plan.settings.optimization.optimizer
    has_an_end = "epochs" in chosen or plan.settings.optimization.needs_validation
    if not (plan.resumed or plan.settings.model.init_from or has_an_end):
        amount = sum(train.counts.values()) + len(train), len(train)
        is_rmsprop = rule == "rmsprop" if rule else model.network.optimizer.rule is rmsprop
        pace = pace_for(*amount, plan.settings, chosen, validates=bool(valid), rmsprop=is_rmsprop)
        plan.settings = plan.settings.changed(pace)
        flags = (f"{flag_of(name)} {value}" for name, value in pace.items())
        log.info("Using %s, for this much text.", " ".join(flags))
    job = (StreamJob if model.stream else SentenceJob)(model, plan.settings.data, train, valid)
    tokens = job.targets.sum()
    unknown = np.count_nonzero(job.train.ids == model.vocabulary.unknown) / tokens
    log.info(
        f"{len(train):,} sentences ({tokens:,} tokens) to train on, {len(valid or ()):,} held out. "
        f"Vocabulary: {len(model.vocabulary):,} words, with {unknown:.1%} of tokens unknown."
    )
    weights = sum(map(math.prod, model.network.parameters.shapes.values()))
    log.info(f"The model has {weights:,} parameters.")
    if cutoffs := model.network.config.cutoffs:
        log.info("The adaptive softmax has --cutoffs %s.", " ".join(map(str, cutoffs)))
    return job
