"""A language model's data: its training batches, and the losses that a report shows."""

import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rnnlab.checkpoint.format import LANGUAGE_MODEL
from rnnlab.inference.base import LONGEST_DOCUMENT, LONGEST_SENTENCE
from rnnlab.inference.curves import Metrics
from rnnlab.inference.scoring import stream_loss
from rnnlab.inference.text_model import TextModel
from rnnlab.text.batches import Batch, group_by_length, windows, with_resets
from rnnlab.text.sentences import Sentences
from rnnlab.training.dataset import Dataset, Evaluation
from rnnlab.training.eval_set import MAJORITY, EvalSet
from rnnlab.training.reading import Text
from rnnlab.training.settings import DataSettings

log = logging.getLogger(__name__)

# The bounds on the size of the sample of sentences on which the training loss is measured.
MIN_MEASURED, MAX_MEASURED = 100, 10_000
RESETS_PER_EPOCH = 200  # the default number of hidden-state resets in an epoch of --stream
# Under --stream, a custom objective is evaluated on sequences at least this many batches long, if
# the text allows.
MIN_WINDOWS = 100
MAX_SAMPLE_CHARACTERS = 200  # the maximum length of a sample in a character model's report


class TextDataset(Dataset):
    """A language model's sentences. Each one starts from the zero hidden state, as in the blog."""

    kind = LANGUAGE_MODEL
    unit = "sentences"  # what the log calls the examples

    def __init__(
        self, model: TextModel, settings: DataSettings, text: Text, train: Sentences
    ) -> None:
        from rnnlab.training.objective import own_objective  # This import needs Theano.

        self.model, self.network, self.tokenizer = model, model.network, model.tokenizer
        self.settings, self.train = settings, train
        self.target_counts = text.train.target_counts(train)
        model.longest = int(self.target_counts.max()) - 1
        model.reading = {"format": settings.format, "column": settings.column}
        if settings.prompt_column:
            model.reading["prompt_column"] = settings.prompt_column
        self.text, self.digests = model.text_json(), {"training": text.train.digest}
        self.eval_sets = {
            name: EvalSet(model, corpus)
            for name, corpus in (("valid", text.held_out), ("test", text.test))
            if corpus
        }
        self.singletons = np.zeros(0, int)  # ids of words seen once, sometimes read as unknown
        if text.held_out:
            self.digests["validation"] = text.held_out.digest
            if self.tokenizer.splits_words:
                self.digests["spelt"] = self.eval_sets["valid"].text_digest
            has_new_words = text.held_out.counts.keys() - text.train.counts.keys()
            if has_new_words and not self.tokenizer.reads_bytes:
                counts = text.train.distinct().counts
                seen_once = (word for word, count in counts.items() if count == 1)
                seen_once = (word for word in seen_once if word not in text.train.reserved_tokens)
                self.singletons = np.array(model.vocabulary.encode(seen_once), int)
        self.unseen_below = min(text.unseen_below, text.train.hash_range[0])
        self.overlap_warnings = self.find_overlaps()
        self.objective = own_objective(self.network)  # None if the cost is the usual cross-entropy
        self.describe()

    def find_overlaps(self) -> dict[str, str]:
        """Return warnings if most of --valid or --test is in the training text, or most of --test
        is in the validation text."""
        warnings = {}
        earlier = {"training": self.train}
        for part, eval_set in self.eval_sets.items():
            if getattr(self.settings, part):
                for name, others in earlier.items():
                    if part not in warnings and overlap(eval_set.sentences, others) > MAJORITY:
                        warnings[part] = f" (but most of --{part} is in the {name} text too)"
            earlier["held-out"] = eval_set.sentences
        return warnings

    def describe(self) -> None:
        """Log the sizes of the data, the vocabulary and the model."""
        tokens, vocabulary = self.target_counts.sum(), self.model.vocabulary
        unknown = self.train.count(vocabulary.unknown) / (len(self.train.ids) - len(self.train))
        held_out = self.eval_sets["valid"].sentences if self.has_validation else ()
        log.info(
            f"{len(self.train):,} {self.unit} ({tokens:,} tokens) to train on, "
            f"{len(held_out):,} held out. "
            f"Vocabulary: {len(vocabulary):,} words, with {unknown:.1%} of tokens unknown."
        )
        weights = sum(map(math.prod, self.network.parameters.shapes.values()))
        log.info(f"The model has {weights:,} parameters.")
        if cutoffs := self.network.config.cutoffs:
            log.info("The adaptive softmax has --cutoffs %s.", " ".join(map(str, cutoffs)))

    def default_name(self, cell_and_time: str) -> str:
        config = self.network.config
        return f"{cell_and_time}-{self.network.word_dim}-{config.embedding_dim}-{config.hidden_dim}"

    def prepare_epoch(self, rng: np.random.Generator) -> Sequence[Any]:
        groups = group_by_length(self.train.lengths - 1, self.settings.batch_size, rng)
        self.hide_singletons(rng)
        return groups

    def hide_singletons(self, rng: np.random.Generator) -> None:
        """Choose which of the words that occur only once are read as unknown in this epoch.

        Such words are about as common as unseen words will be in new text (Good 1953). They teach
        the model the unknown token's probability, even if the vocabulary has every training word.
        """
        hidden = rng.random(len(self.singletons)) < self.settings.singleton_dropout
        self.id_map = np.arange(self.network.word_dim, dtype=np.int32)
        self.id_map[self.singletons[hidden]] = self.model.vocabulary.unknown

    def prepare_batch(self, group: Any, seed: int) -> Batch:
        return self.make_batch([self.id_map[self.train[n]] for n in group])

    def make_batch(self, sentences: Sequence[np.ndarray]) -> Batch:
        """Return the arrays for these sentences, in which each token's target is the next one."""
        return self.network.batch([s[:-1] for s in sentences], [s[1:] for s in sentences])

    def uniform_loss(self) -> float:
        return math.log(self.network.word_dim)

    def initial_loss(self) -> float | None:
        return self.training_loss() if self.objective else None

    def custom_cost(self, sentences: Sentences) -> float | None:
        """Return a custom objective's cost per target, or None if it is the usual cross-entropy."""
        if not self.objective:
            return None
        return self.objective.cost(self.eval_batches(sentences), self.settings.stream)

    def eval_batches(self, sentences: Sentences) -> Iterator[Batch]:
        """Yield batches shaped as in training, since a custom objective may depend on the shape."""
        for group in group_by_length(sentences.lengths - 1, self.settings.batch_size):
            yield self.make_batch([sentences[n] for n in group])

    def loss(self, sentences: Sentences) -> float:
        """Return the cost per target: that of a custom objective, or else the cross-entropy."""
        cost = self.custom_cost(sentences)
        return self.cross_entropy(sentences) if cost is None else cost

    def cross_entropy(self, sentences: Sentences) -> float:
        """Return the mean cross-entropy per target, in nats."""
        return self.network.calculate_loss([s[:-1] for s in sentences], [s[1:] for s in sentences])

    def held_out_loss(self, sentences: Sentences) -> float:
        """Return the cross-entropy per target, computed in the same way as by score.py."""
        return self.cross_entropy(sentences)

    def training_loss(self) -> float:
        """Return the loss on a fixed twentieth of the training text, within 100 to 10,000
        sentences.

        Under --preset blog it is measured on the first 10,000 sentences, as in the blog.
        """
        count = len(self.train)
        if self.settings.blog_rules:
            return self.loss(self.train.select(np.arange(min(MAX_MEASURED, count))))
        wanted = min(max(MIN_MEASURED, count // 20), MAX_MEASURED, count)
        # Take ten runs of consecutive lines, since under --stream each depends on the one before.
        runs = np.array_split(np.arange(count), 10)
        chosen = np.concatenate([run[: math.ceil(wanted / 10)] for run in runs])
        return self.loss(self.train.select(chosen))

    def held_out_metrics(self, part: str = "valid") -> Metrics:
        """Return the metrics on the "valid" or "test" text, under names such as "valid_loss"."""
        eval_set = self.eval_sets[part]
        if (cost := self.custom_cost(eval_set.sentences)) is not None:
            return {f"{part}_loss": cost}  # A custom cost has no perplexity.
        metrics = eval_set.metrics(self.held_out_loss(eval_set.sentences))
        return {f"{part}_{name}": value for name, value in metrics.items()}

    def format_held_out(self, metrics: Metrics, part: str = "valid") -> str:
        """Return the line of a report that shows the "valid" or "test" metrics."""
        own = {name.removeprefix(f"{part}_"): x for name, x in metrics.items() if part in name}
        line = f"{'Test' if part == 'test' else 'Held-out'} {self.eval_sets[part].format(own)}"
        return line + self.overlap_warnings.get(part, "")

    def evaluate(self) -> Evaluation:
        metrics = {"loss": self.training_loss()}
        metrics |= self.held_out_metrics() if self.has_validation else {}
        return Evaluation(metrics, metrics["loss"], metrics.get("valid_loss"))

    def sample(self, count: int, seed: int) -> list[str]:
        """Return the sampled sentences that a report prints."""
        return self.model.generate(count, min_length=3, seed=seed, **self.sample_options)

    @property
    def sample_options(self) -> dict[str, Any]:
        """The options for generating a report's samples.

        They are printed as raw tokens, as in the blog, unless that would be hard to read.
        """
        tokenizer = self.tokenizer
        raw = not (tokenizer.documents or tokenizer.splits_words)
        longest = min(self.model.default_max_length, LONGEST_DOCUMENT)
        if as_blog := raw and tokenizer.blog_rules:
            longest = LONGEST_SENTENCE
        if tokenizer.is_character_level:
            longest = min(longest, MAX_SAMPLE_CHARACTERS)
        return {"raw": raw, "max_length": longest, "one_sentence": True, "quiet": not as_blog}


class StreamDataset(TextDataset):
    """The sentences joined into one long text, for --stream.

    The text is cut into one column for each sequence of a batch. A group is a window of time steps,
    and starts from the hidden state at which the previous window ended.
    """

    counts_tokens = True

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.ids = self.as_stream(self.train)
        self.columns = min(self.settings.batch_size, len(self.ids) // 2)
        shape = self.network.zero_state(self.columns).shape
        self.hidden_state = self.network.parameters.buffer("carried", shape)
        self.network.hidden_state = self.hidden_state

    def as_stream(self, sentences: Sentences) -> np.ndarray:
        """Return the sentences' ids as one array, without their start tokens."""
        return sentences.ids_without(self.model.vocabulary.start)

    def prepare_epoch(self, rng: np.random.Generator) -> Sequence[Batch]:
        varying = rng if self.settings.vary_window else None
        groups = windows(self.ids, self.columns, self.settings.window, varying)
        self.hide_singletons(rng)
        if probability := self.reset_probability:
            end = self.model.vocabulary.end
            return [with_resets(window, end, probability, rng) for window in groups]
        return groups

    @property
    def reset_probability(self) -> float:
        """The probability that a sequence of a --stream batch restarts from the zero hidden state.

        By default it is higher for a small text, so that each epoch has enough resets.
        """
        if self.settings.state_reset is not None:
            return self.settings.state_reset
        count = len(self.ids) / self.settings.window
        return float(np.clip(RESETS_PER_EPOCH / count, 0.01, 0.1))

    def learning_rate_scale(self, group: Batch) -> float:
        """Return the learning rate's factor: under --vary-window with --mean-loss, the batch's
        length relative to --window, so that all words weigh the same. Otherwise it is 1."""
        if self.settings.vary_window and self.network.optimizer.mean_loss:
            return len(group["y"]) / self.settings.window
        return 1.0

    def count(self, group: Batch) -> tuple[int, int]:
        return int((group["y"] == self.model.vocabulary.end).sum()), int(group["mask"].sum())

    def shard(self, group: Batch, part: slice) -> Batch | None:
        columns = {name: array[:, part] for name, array in group.items()}
        return columns if columns["x"].size else None

    def prepare_batch(self, group: Batch, seed: int) -> Batch:
        """Return a batch's arrays, after zeroing the hidden state of the sequences that restart."""
        if "reset" in group:
            states = self.hidden_state.get_value()  # (layers, states per cell, batch, hidden)
            states[:, :, group["reset"][0]] = 0
            self.hidden_state.set_value(states)
        return {name: self.id_map[group[name]] for name in "xy"} | {"mask": group["mask"]}

    def reset_hidden_state(self) -> None:
        self.hidden_state.set_value(np.zeros_like(self.hidden_state.get_value()))

    def eval_batches(self, sentences: Sentences) -> Iterator[Batch]:
        text = np.insert(self.as_stream(sentences), 0, self.model.vocabulary.end)
        steps = self.settings.window
        columns = max(1, min(self.columns, len(text) // (MIN_WINDOWS * steps)))
        return iter(windows(text, columns, steps))

    def cross_entropy(self, sentences: Sentences) -> float:
        return stream_loss(self.network, self.as_stream(sentences))

    def held_out_loss(self, sentences: Sentences) -> float:
        text = np.insert(self.as_stream(sentences), 0, self.model.vocabulary.end)
        return stream_loss(self.network, text)


def overlap(sentences: Sentences, others: Sentences) -> float:
    """Return the fraction of the tokens in `sentences` whose sentence is also in `others`."""
    new = {ids.tobytes() for ids in sentences}
    new.difference_update(ids.tobytes() for ids in others)
    return sum(len(ids) for ids in sentences if ids.tobytes() not in new) / len(sentences.ids)
