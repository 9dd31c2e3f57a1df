"""Reading runs from their checkpoints, and grouping them into the rows of a comparison."""

import json
import logging
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rnnlab.checkpoint.agreement import same_equations
from rnnlab.checkpoint.format import LANGUAGE_MODEL, Checkpoint, Json, kind_of, reporting_damage
from rnnlab.checkpoint.outputs import Outputs
from rnnlab.errors import UserError
from rnnlab.inference.curves import Metrics
from rnnlab.training.schedule import is_complete
from rnnlab.training.settings import CELL_FLAGS, Settings
from rnnlab.training.state import TrainingState

log = logging.getLogger(__name__)

# Runs that differ only in these settings share a row of the table.
IGNORED_SETTINGS = {
    "seed", "save_every", "samples", "test",
    "word_dim", "cell_output", "cell_options", "blog_rules",
}  # fmt: skip
# Perplexities can be compared even if the tokenizers differ in these fields.
IGNORED_TOKENIZER_FIELDS = {
    "spacing",
    "library",
    "trailing_spaces",
    "rules",
    "boundaries",
    "single_dotted_i",
}
BITS = ("bits_per_character", "bits_per_byte")
# each data hash, by its name in the table
DIGESTS = {"text": "training", "valid_text": "validation"}
# The table shows each of these hashes only if it tells apart runs that the listed settings do not.
EXPLAINED_BY = {
    "text": ["data"],
    "valid_text": ["text", "valid", "held_out"],
    "start": ["init_from", "embeddings"],
}
UPDATE_SETTINGS = ("cell", "optimizer", "clip", "mean_loss", "weight_decay", "decay_biases")


@dataclass(eq=False)
class SavedRun:
    """What a checkpoint says about the run that made it."""

    path: Path
    settings: Json  # the saved settings, plus hashes and other facts that tell runs apart
    seed: int | None  # the random seed, or None if the file has no record of training
    parameters: int
    model: Json  # the keyword arguments of the model's class
    history: list[Metrics]
    loss: float | None  # the held-out loss of the weights in this file
    perplexity: float | None  # on the held-out text; None if absent, or with a custom loss
    fingerprint: Json | None
    code: str | None  # a hash of the objective, the update rule and the initial weights
    tokens: str  # the vocabulary and tokenizer, which must be equal for perplexities to compare
    held_out: str | None  # a hash of the held-out tokens; perplexities compare only if it is equal
    bits: Json  # the bits per character and per byte on the held-out text
    # A hash of the held-out text's characters. Bits per byte can be compared only if it is equal.
    held_out_text: str | None
    has_subwords: bool  # whether the model's tokens are characters, bytes or subwords
    has_prompts: bool  # whether the model was trained on pairs, and so scores p(text | prompt)
    training: Json  # the checkpoint's whole `training` entry

    @classmethod
    def read(cls, path: Path) -> "SavedRun":
        checkpoint, outputs = Checkpoint.load(path, LANGUAGE_MODEL), Outputs.beside(path)
        training, text = checkpoint.training or {}, checkpoint.text or {}
        if not text:
            raise UserError(f"{path} holds weights but no words, so it has no perplexity.")
        with reporting_damage(path):
            own = training.get("progress", {})
            reports = [r for r in own.get("history", []) if r["steps"] == own["steps"]]
            # FILE.last.dat also has the training history after the best model was saved.
            with suppress(UserError):
                last = Checkpoint.load(outputs.last, LANGUAGE_MODEL).training or {}
                training = last if training and is_continued_by(training, last) else training
            settings: Json = checkpoint.model | {"cell": checkpoint.cell}
            settings = settings_of(training) if training else settings
            settings |= {name: settings[name] or None for name in CELL_FLAGS if name in settings}
            fields = text["tokenizer"] | text["tokenizer"].get("rules", {})
            rules = {k: v for k, v in fields.items() if k not in IGNORED_TOKENIZER_FIELDS}
            return cls(
                path,
                {k: v for k, v in settings.items() if k not in IGNORED_SETTINGS},
                settings.get("seed"),
                sum(array.size for array in checkpoint.weights.values()),
                checkpoint.model,
                training.get("progress", {}).get("history", []),
                reports[0].get("valid_loss") if reports else None,
                reports[0].get("valid_perplexity") if reports else None,
                checkpoint.fingerprint,
                training.get("provenance", {}).get("code"),
                json.dumps([sorted(text["vocabulary"]["words"]), rules], sort_keys=True),
                training.get("digests", {}).get("validation"),
                {name: reports[0].get(f"valid_{name}") if reports else None for name in BITS},
                training.get("digests", {}).get("spelt"),
                checkpoint.tokenizer(path).splits_words,
                bool(text.get("has_prompts")),
                training,
            )

    @property
    def words(self) -> int:
        return self.model["word_dim"]

    def has_same_code(self, other: "SavedRun") -> bool:
        """Return whether both runs' checkpoints show the same equations. If unknown, assume not."""
        if not (self.fingerprint and other.fingerprint):
            return self is other
        return self.code == other.code and same_equations(self.fingerprint, other.fingerprint)


def read_runs(paths: list[Path]) -> list[SavedRun]:
    """Read the language-model runs in these files. FILE.dat and FILE.last.dat are one run."""
    paths = [p for p in dict.fromkeys(paths) if Outputs.beside(p).best not in set(paths) - {p}]
    ours = [path for path in paths if kind_of(path) == LANGUAGE_MODEL] or paths
    for path in paths:
        if path not in ours:
            log.warning("%s is left out, as it is no language model.", path)
    runs = list(map(SavedRun.read, ours))
    number_code_versions(runs)
    return runs


def is_continued_by(training: Json, later: Json) -> bool:
    """Return whether `later` is the same run further on: its history starts with this one's."""
    history = training["progress"]["history"]
    return bool(history) and later.get("progress", {}).get("history", [])[: len(history)] == history


def settings_of(training: Json) -> Json:
    """Return a run's settings, with its data's hashes and whether it was changed or cut short."""
    saved, progress = (
        Settings.from_dict(training["settings"]),
        TrainingState(**training["progress"]),
    )
    settings = json.loads(json.dumps(saved.to_dict() | saved.model.cell_options))
    settings |= {name: training["digests"].get(part, "")[:8] for name, part in DIGESTS.items()}
    settings |= {"start": training.get("provenance", {}).get("start") or None}
    settings |= {"earlier": training.get("provenance", {}).get("earlier") or None}
    is_finished = is_complete(progress, saved)
    return settings | {"unfinished_at_sentence": None if is_finished else progress.sentences}


def number_code_versions(runs: Sequence[SavedRun]) -> None:
    """Label runs code=1, code=2, ... if their models have the same name but different equations."""

    def names(run: SavedRun) -> str:
        return json.dumps([run.model, *map(run.settings.get, UPDATE_SETTINGS)], sort_keys=True)

    for alike in grouped((run for run in runs if run.seed is not None), names):
        first_like = {run: next(filter(run.has_same_code, alike)) for run in alike}
        versions = grouped(alike, first_like.get)
        for number, version in enumerate(versions if len(versions) > 1 else [], 1):
            for run in version:
                run.settings["code"] = number


def grouped(runs: Iterable[SavedRun], key: Callable[[SavedRun], object]) -> list[list[SavedRun]]:
    """Return the runs in lists that share the same key, in order of first appearance."""
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return list(groups.values())


def rows_of(runs: Sequence[SavedRun]) -> list[list[SavedRun]]:
    """Group runs that differ only in their seed. A repeat of the same seed gets its own row."""
    repeats = {
        run: sum((r.settings, r.seed) == (run.settings, run.seed) for r in runs[:n])
        for n, run in enumerate(runs)
    }
    return grouped(runs, lambda r: (json.dumps(r.settings, sort_keys=True), repeats[r]))


def differing_settings(runs: Sequence[SavedRun]) -> list[str]:
    """Return the names of the settings that differ between the runs.

    A hash of the data is left out if the names of the files already show the difference.
    """

    def count(name: str, *others: str) -> int:
        known = (run for run in runs if run.seed is not None or name in run.settings)
        return len({repr([run.settings.get(n) for n in (name, *others)]) for run in known})

    def distinguishes(name: str) -> bool:
        files = EXPLAINED_BY.get(name)
        return count(name, *files) > count(*files) if files else count(name) > 1

    names = dict.fromkeys(name for run in runs for name in run.settings)
    return [name for name in names if distinguishes(name) or name == "unfinished_at_sentence"]


def mean_and_spread(name: str, values: Sequence[float | None]) -> Json:
    """Return the values' mean under `name`, and their standard deviation under `name_spread`."""
    known = [value for value in values if value is not None]
    spread = statistics.stdev(known) if len(known) > 1 else None
    return {name: statistics.mean(known) if known else None, f"{name}_spread": spread}


def describe(row: Sequence[SavedRun], names: Sequence[str]) -> Json:
    """Return one row of the comparison as JSON, with the settings in `names`."""
    ends = [run.history[-1] for run in row if run.history]
    seconds = sum(end["seconds"] for end in ends)
    settings = {name: row[0].settings.get(name) for name in names}
    return {
        "files": [str(run.path) for run in row],
        "seeds": [run.seed for run in row],
        "settings": {
            name: value for name, value in settings.items() if value not in (None, [], "")
        },
        "words": row[0].words,
        "parameters": row[0].parameters,
        **mean_and_spread("cost", [run.loss for run in row if run.perplexity is None]),
        **mean_and_spread("perplexity", [run.perplexity for run in row]),
        **mean_and_spread(BITS[0], [run.bits[BITS[0]] for run in row]),
        **mean_and_spread(BITS[1], [run.bits[BITS[1]] for run in row]),
        "seconds": seconds / len(ends) if ends else None,
        "tokens_per_second": sum(end["tokens"] for end in ends) / seconds if seconds else None,
    }
