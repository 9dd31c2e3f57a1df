"""What a run's files say of it, and which runs belong in one row and in one table."""

import json
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rnnlab.checkpoint.format import LANGUAGE_MODEL, Checkpoint, Json, unpacking
from rnnlab.checkpoint.outputs import Outputs, Record
from rnnlab.errors import UserError
from rnnlab.training.settings import CELL_FLAGS, Settings

NO_DIFFERENCE = {"seed", "print_every", "save_every", "cell_output", "cell_options", "blog_rules"}
NOT_OF_THE_TOKENS = {"spacing", "library"}


@dataclass(eq=False)
class Run:
    path: Path
    cell: str
    settings: Json
    seed: int | None
    parameters: int
    words: int
    history: list[Record]
    tokens: str  # these two are equal where perplexities compare
    held_out: str | None

    @classmethod
    def read(cls, path: Path) -> "Run":
        checkpoint = Checkpoint.load(path, LANGUAGE_MODEL)
        training, text = checkpoint.training or {}, checkpoint.text or {}
        if not text:
            raise UserError(f"{path} holds weights but no words, so it has no perplexity.")
        with suppress(UserError):  # the best model's own record ends where it was saved
            last = Checkpoint.load(Outputs.beside(path).last, LANGUAGE_MODEL).training or {}
            is_later = "digests" in training and all(
                last.get(key) == training[key] for key in ("digests", "settings")
            )
            training = last if is_later else training
        with unpacking(path):
            saved = training.get("settings") or checkpoint.model | {"cell": checkpoint.cell}
            settings = Settings.of({}).choices() | saved | saved.get("cell_options", {})
            settings |= {name: settings[name] or None for name in CELL_FLAGS}
            settings |= {"text": training.get("digests", {}).get("training", "")[:8]}
            rules = {k: v for k, v in text["tokenizer"].items() if k not in NOT_OF_THE_TOKENS}
            return cls(
                path,
                checkpoint.cell,
                {
                    k: v
                    for k, v in json.loads(json.dumps(settings)).items()
                    if k not in NO_DIFFERENCE
                },
                saved.get("seed"),
                sum(array.size for array in checkpoint.weights.values()),
                checkpoint.model["word_dim"],
                training.get("progress", {}).get("history", []),
                json.dumps([sorted(text["vocabulary"]["words"]), rules], sort_keys=True),
                training.get("digests", {}).get("validation"),
            )

    @property
    def perplexity(self) -> float | None:
        return min(filter(None, (r.get("valid_perplexity") for r in self.history)), default=None)


def grouped(runs: Iterable[Run], key: Callable[[Run], object]) -> list[list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return list(groups.values())


def rows_of(runs: Sequence[Run]) -> list[list[Run]]:
    """Two with the same settings and seed are one run twice, or differ in their code."""
    repeats = {
        run: sum((r.settings, r.seed) == (run.settings, run.seed) for r in runs[:n])
        for n, run in enumerate(runs)
    }
    return grouped(runs, lambda r: (json.dumps(r.settings, sort_keys=True), repeats[r]))


def differing(runs: Sequence[Run]) -> list[str]:
    names = list(dict.fromkeys(name for run in runs for name in run.settings))
    found = [n for n in names if any(r.settings.get(n) != runs[0].settings.get(n) for r in runs)]
    return [name for name in found if name != "text" or "data" not in found]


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
        **mean_and_spread("perplexity", [run.perplexity for run in row]),
        "seconds": seconds / len(ends) if ends else None,
        "tokens_per_second": sum(end["tokens"] for end in ends) / seconds if seconds else None,
    }
