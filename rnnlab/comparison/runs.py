"""What a run's files say of it, and which runs belong in one row and in one table."""

import json
import logging
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rnnlab.checkpoint.agreement import same_equations
from rnnlab.checkpoint.format import LANGUAGE_MODEL, Checkpoint, Json, kind_of, unpacking
from rnnlab.checkpoint.outputs import Outputs
from rnnlab.errors import UserError
from rnnlab.inference.curves import Record
from rnnlab.training.schedule import is_complete
from rnnlab.training.settings import CELL_FLAGS, Settings
from rnnlab.training.state import TrainingState

log = logging.getLogger(__name__)

NO_DIFFERENCE = {"seed", "save_every", "word_dim", "cell_output", "cell_options", "blog_rules"}
NO_DIFFERENCE |= {"test", "samples"}
NOT_OF_THE_TOKENS = {
    "spacing",
    "library",
    "trailing_spaces",
    "rules",
    "boundaries",
    "single_dotted_i",
}
BITS = ("bits_per_character", "bits_per_byte")
DIGESTS = {"text": "training", "valid_text": "validation"}
NAMED_BY = {"text": ["data"], "valid_text": ["text", "valid", "held_out"],
            "start": ["init_from", "embeddings"]}  # fmt: skip
OF_THE_UPDATES = ("cell", "optimizer", "clip", "mean_loss", "weight_decay", "decay_biases")


@dataclass(eq=False)
class Run:
    path: Path
    settings: Json  # only those that its file holds, and what else tells it from another run
    seed: int | None  # None in a file with no record of training
    parameters: int
    model: Json
    history: list[Record]
    loss: float | None  # on the held-out text, of this file's weights
    perplexity: float | None  # None if that loss is not the cross-entropy
    fingerprint: Json | None
    code: str | None  # a digest of the objective, the update rule and the initial weights
    tokens: str  # these two are equal where perplexities compare
    held_out: str | None
    bits: Json  # per character and per byte, on the held-out text
    spelt: str | None  # equal where those compare
    spells: bool
    training: Json

    @classmethod
    def read(cls, path: Path) -> "Run":
        checkpoint, outputs = Checkpoint.load(path, LANGUAGE_MODEL), Outputs.beside(path)
        training, text = checkpoint.training or {}, checkpoint.text or {}
        if not text:
            raise UserError(f"{path} holds weights but no words, so it has no perplexity.")
        with unpacking(path):
            own = training.get("progress", {})
            reports = [r for r in own.get("history", []) if r["steps"] == own["steps"]]
            with suppress(UserError):  # the best model's own record ends where it was saved
                last = Checkpoint.load(outputs.last, LANGUAGE_MODEL).training or {}
                training = last if training and goes_on_from(training, last) else training
            settings: Json = checkpoint.model | {"cell": checkpoint.cell}
            settings = settings_of(training) if training else settings
            settings |= {name: settings[name] or None for name in CELL_FLAGS if name in settings}
            fields = text["tokenizer"] | text["tokenizer"].get("rules", {})
            rules = {k: v for k, v in fields.items() if k not in NOT_OF_THE_TOKENS}
            return cls(
                path,
                {k: v for k, v in settings.items() if k not in NO_DIFFERENCE},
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
                checkpoint.tokenizer(path).spells,
                training,
            )

    @property
    def words(self) -> int:
        return self.model["word_dim"]

    def has_code_of(self, other: "Run") -> bool:
        """Where a file has no fingerprint, nothing says so."""
        if not (self.fingerprint and other.fingerprint):
            return self is other
        return self.code == other.code and same_equations(self.fingerprint, other.fingerprint)


def runs_in(paths: list[Path]) -> list[Run]:
    """As `models/*.dat` names them: a run's two checkpoints are one run, and a task's is none."""
    paths = [p for p in dict.fromkeys(paths) if Outputs.beside(p).best not in set(paths) - {p}]
    ours = [path for path in paths if kind_of(path) == LANGUAGE_MODEL] or paths
    for path in paths:
        if path not in ours:
            log.warning("%s is left out, as it is no language model.", path)
    runs = list(map(Run.read, ours))
    number_the_code(runs)
    return runs


def goes_on_from(training: Json, later: Json) -> bool:
    """Each report holds its time, so no other run has the same."""
    history = training["progress"]["history"]
    return bool(history) and later.get("progress", {}).get("history", [])[: len(history)] == history


def settings_of(training: Json) -> Json:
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


def number_the_code(runs: Sequence[Run]) -> None:
    """Runs with the same model and update rule by name, but not by their code, get code=1, 2 …"""

    def names(run: Run) -> str:
        return json.dumps([run.model, *map(run.settings.get, OF_THE_UPDATES)], sort_keys=True)

    for alike in grouped((run for run in runs if run.seed is not None), names):
        first_like = {run: next(filter(run.has_code_of, alike)) for run in alike}
        versions = grouped(alike, first_like.get)
        for number, version in enumerate(versions if len(versions) > 1 else [], 1):
            for run in version:
                run.settings["code"] = number


def grouped(runs: Iterable[Run], key: Callable[[Run], object]) -> list[list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return list(groups.values())


def rows_of(runs: Sequence[Run]) -> list[list[Run]]:
    """Two with the same settings and seed are one run twice, and so no second sample."""
    repeats = {
        run: sum((r.settings, r.seed) == (run.settings, run.seed) for r in runs[:n])
        for n, run in enumerate(runs)
    }
    return grouped(runs, lambda r: (json.dumps(r.settings, sort_keys=True), repeats[r]))


def differing(runs: Sequence[Run]) -> list[str]:
    """A digest is left out where the names of the files already tell."""

    def count(name: str, *others: str) -> int:
        known = (run for run in runs if run.seed is not None or name in run.settings)
        return len({repr([run.settings.get(n) for n in (name, *others)]) for run in known})

    def tells(name: str) -> bool:
        files = NAMED_BY.get(name)
        return count(name, *files) > count(*files) if files else count(name) > 1

    names = dict.fromkeys(name for run in runs for name in run.settings)
    return [name for name in names if tells(name) or name == "unfinished_at_sentence"]


def mean_and_spread(name: str, values: Sequence[float | None]) -> Json:
    """The spread is the standard deviation over the seeds."""
    known = [value for value in values if value is not None]
    spread = statistics.stdev(known) if len(known) > 1 else None
    return {name: statistics.mean(known) if known else None, f"{name}_spread": spread}


def describe(row: Sequence[Run], names: Sequence[str]) -> Json:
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
