"""A language model's sentences: their batches, and the losses on them that a report gives."""

import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rnnlab.checkpoint.format import LANGUAGE_MODEL
from rnnlab.inference.curves import Record
from rnnlab.inference.scoring import running_loss
from rnnlab.inference.text_model import LONGEST_DOCUMENT, LONGEST_SENTENCE, TextModel
from rnnlab.text.batches import Batch, group_by_length, windows, with_resets
from rnnlab.text.sentences import Sentences
from rnnlab.training.dataset import Dataset
from rnnlab.training.judged import MOSTLY, Judged
from rnnlab.training.reading import Text
from rnnlab.training.settings import DataSettings

log = logging.getLogger(__name__)

FEWEST_MEASURED, MOST_MEASURED = 100, 10_000  # training sentences, for a report's loss
RESETS_PER_EPOCH = 200  # of a column's state, in running text
FEWEST_WINDOWS = 100  # in a column of running text that an objective is measured on
REPORTED_CHARACTERS = 200  # in each sample of a character model's report


class SeparateSentences(Dataset):
    """Each starts from the zero state, as in the blog."""

    kind = LANGUAGE_MODEL

    def __init__(
        self,
        model: TextModel,
        settings: DataSettings,
        text: Text,
        train: Sentences,
        valid: Sentences | None,
    ) -> None:
        from rnnlab.training.objective import own_objective  # which imports Theano

        self.model, self.network, self.tokenizer = model, model.network, model.tokenizer
        self.settings, self.train, self.valid = settings, train, valid
        self.digests, self.targets = {"training": text.train.digest}, train.lengths - 1
        model.longest = int(self.targets.max()) - 1
        model.reading = {"format": settings.format, "column": settings.column}
        self.text, vocabulary, counts = model.text_json(), model.vocabulary, text.train.counts
        self.singletons = np.zeros(0, int)
        self.judged = {  # the texts that it is measured on
            name: Judged(model, corpus)
            for name, corpus in (("valid", text.held_out), ("test", text.test))
            if corpus
        }
        if valid and (held_out := text.held_out):
            self.digests["validation"] = held_out.digest
            if self.tokenizer.spells:
                self.digests["spelt"] = self.judged["valid"].spelt
            is_new = held_out.counts.keys() - counts.keys()  # fresh text brings new words
            if is_new and not self.tokenizer.reads_bytes:
                distinct = text.train.distinct().counts
                seen_once = (word for word, count in distinct.items() if count == 1)
                self.singletons = np.array(vocabulary.encode(seen_once), int)
        self.unseen_below = min(text.unseen_below, text.train.hash_range[0])
        self.overlaps = self.find_overlaps()
        self.objective = own_objective(self.network)  # None if its cost is the cross-entropy
        self.describe()

    def find_overlaps(self) -> dict[str, str]:
        """A remark for --valid or --test, if most of it has been used before it is scored."""
        remarks = {}
        earlier = {"training": self.train}
        for part, judged in self.judged.items():
            if getattr(self.settings, part):
                for name, others in earlier.items():
                    if part not in remarks and share_among(judged.sentences, others) > MOSTLY:
                        remarks[part] = f" (but most of --{part} is in the {name} text too)"
            earlier["held-out"] = judged.sentences
        return remarks

    def describe(self) -> None:
        tokens, vocabulary = self.targets.sum(), self.model.vocabulary
        unknown = np.count_nonzero(self.train.ids == vocabulary.unknown) / tokens
        log.info(
            f"{len(self.train):,} sentences ({tokens:,} tokens) to train on, "
            f"{len(self.valid or ()):,} held out. "
            f"Vocabulary: {len(vocabulary):,} words, with {unknown:.1%} of tokens unknown."
        )
        weights = sum(map(math.prod, self.network.parameters.shapes.values()))
        log.info(f"The model has {weights:,} parameters.")
        if cutoffs := self.network.config.cutoffs:
            log.info("The adaptive softmax has --cutoffs %s.", " ".join(map(str, cutoffs)))

    def name(self, cell_and_time: str) -> str:
        config = self.network.config
        return f"{cell_and_time}-{self.network.word_dim}-{config.embedding_dim}-{config.hidden_dim}"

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

    def initial_loss(self) -> float | None:
        return self.training_loss() if self.objective else None

    def cost_if_own(self, sentences: Sentences) -> float | None:
        """The objective's cost per target, or None if that is the cross-entropy of all targets."""
        if not self.objective:
            return None
        return self.objective.cost(self.scoring_batches(sentences), self.settings.stream)

    def scoring_batches(self, sentences: Sentences) -> Iterator[Batch]:
        """Shaped as in training, since an objective may depend on a target's place in a batch."""
        for group in group_by_length(sentences.lengths - 1, self.settings.batch_size):
            chosen = [sentences[n] for n in group]
            yield self.network.batch([s[:-1] for s in chosen], [s[1:] for s in chosen])

    def loss(self, sentences: Sentences) -> float:
        cost = self.cost_if_own(sentences)
        return self.cross_entropy(sentences) if cost is None else cost

    def cross_entropy(self, sentences: Sentences) -> float:
        return self.network.calculate_loss([s[:-1] for s in sentences], [s[1:] for s in sentences])

    def held_out_loss(self, sentences: Sentences) -> float:
        """As score.py would have it."""
        return self.cross_entropy(sentences)

    def training_loss(self) -> float:
        """On the blog's first sentences, or else a twentieth of all: 2% of an epoch's cost."""
        count = len(self.train)
        if self.settings.blog_rules:
            return self.loss(self.train.select(np.arange(min(MOST_MEASURED, count))))
        wanted = min(max(FEWEST_MEASURED, count // 20), MOST_MEASURED, count)
        runs = np.array_split(np.arange(count), 10)  # unbroken, for the sake of running text
        chosen = np.concatenate([run[: math.ceil(wanted / 10)] for run in runs])
        return self.loss(self.train.select(chosen))

    def held_out_figures(self, part: str = "valid") -> Record:
        judged = self.judged[part]
        if (cost := self.cost_if_own(judged.sentences)) is not None:
            return {f"{part}_loss": cost}  # from which no perplexity follows
        figures = judged.figures(self.held_out_loss(judged.sentences))
        return {f"{part}_{name}": value for name, value in figures.items()}

    def held_out_line(self, figures: Record, part: str = "valid") -> str:
        own = {name.removeprefix(f"{part}_"): x for name, x in figures.items() if part in name}
        line = f"{'Test' if part == 'test' else 'Held-out'} {self.judged[part].line(own)}"
        return line + self.overlaps.get(part, "")

    def test(self) -> tuple[Record, str]:
        return (figures := self.held_out_figures("test")), self.held_out_line(figures, "test")

    @property
    def sample_options(self) -> dict[str, Any]:
        """A report's samples are printed as the blog's, unless that would be too hard to read."""
        tokenizer = self.tokenizer
        raw = not (tokenizer.documents or tokenizer.spells)
        longest = min(self.model.usual_max_length, LONGEST_DOCUMENT)
        if as_blog := raw and tokenizer.blog_rules:
            longest = LONGEST_SENTENCE
        if tokenizer.by_letter:
            longest = min(longest, REPORTED_CHARACTERS)
        return {"raw": raw, "max_length": longest, "one_sentence": True, "quiet": not as_blog}


class RunningText(SeparateSentences):
    """The sentences run on as one text. A group is a window, which starts where the last ended."""

    counts_tokens = True

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.ids = self.running_text(self.train)
        self.columns = min(self.settings.batch_size, len(self.ids) // 2)
        shape = self.network.zero_state(self.columns).shape
        self.carried = self.network.carried = self.network.parameters.buffer("carried", shape)

    def running_text(self, sentences: Sentences) -> np.ndarray:
        return sentences.ids[sentences.ids != self.model.vocabulary.start]

    def groups(self, rng: np.random.Generator) -> Sequence[Batch]:
        varying = rng if self.settings.vary_window else None
        groups = windows(self.ids, self.columns, self.settings.window, varying)
        self.hide_singletons(rng)
        if probability := self.reset_probability:
            end = self.model.vocabulary.end
            return [with_resets(window, end, probability, rng) for window in groups]
        return groups

    @property
    def reset_probability(self) -> float:
        """By default a small text gets resets more often, so that an epoch has enough of them."""
        if self.settings.state_reset is not None:
            return self.settings.state_reset
        count = len(self.ids) / self.settings.window
        return float(np.clip(RESETS_PER_EPOCH / count, 0.01, 0.1))

    def rate_factor(self, group: Batch) -> float:
        """Or else the mean loss would give a short window's words more weight."""
        if self.settings.vary_window and self.network.optimizer.mean_loss:
            return len(group["y"]) / self.settings.window
        return 1.0

    def size(self, group: Batch) -> tuple[int, int]:
        return int((group["y"] == self.model.vocabulary.end).sum()), int(group["mask"].sum())

    def share(self, group: Batch, part: slice) -> Batch | None:
        columns = {name: array[:, part] for name, array in group.items()}
        return columns if columns["x"].size else None

    def batch(self, group: Batch, seed: int) -> Batch:
        if "reset" in group:
            states = self.carried.get_value()  # (layers, S, B, H)
            states[:, :, group["reset"][0]] = 0
            self.carried.set_value(states)
        return {name: self.read_as[group[name]] for name in "xy"} | {"mask": group["mask"]}

    def begin_epoch(self) -> None:
        self.carried.set_value(np.zeros_like(self.carried.get_value()))

    def scoring_batches(self, sentences: Sentences) -> Iterator[Batch]:
        text = np.insert(self.running_text(sentences), 0, self.model.vocabulary.end)
        steps = self.settings.window
        columns = max(1, min(self.columns, len(text) // (FEWEST_WINDOWS * steps)))
        return iter(windows(text, columns, steps))

    def cross_entropy(self, sentences: Sentences) -> float:
        return running_loss(self.network, self.running_text(sentences))

    def held_out_loss(self, sentences: Sentences) -> float:
        text = np.insert(self.running_text(sentences), 0, self.model.vocabulary.end)
        return running_loss(self.network, text)


def share_among(sentences: Sentences, others: Sentences) -> float:
    """Of their tokens, those in sentences that are among the others."""
    new = {ids.tobytes() for ids in sentences}
    new.difference_update(ids.tobytes() for ids in others)
    return sum(len(ids) for ids in sentences if ids.tobytes() not in new) / len(sentences.ids)
