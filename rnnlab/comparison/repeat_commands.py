"""Rebuilds the commands that reproduce a run: the first, and each --resume that changed a flag."""

from itertools import pairwise
from pathlib import Path
from typing import Any

from rnnlab.checkpoint.format import Json, reporting_damage
from rnnlab.comparison.runs import SavedRun
from rnnlab.flags import as_flags
from rnnlab.system.terminal import shell_command
from rnnlab.training.data_paths import file_finder
from rnnlab.training.settings import PATH_SETTINGS

NO_LIMIT = 10**15  # a value of --max-sentences that is never reached


def repeat_commands(run: SavedRun) -> Json:
    """Return the `release` that made a run, and the shell `commands` that repeat it."""
    with reporting_damage(run.path):
        if not (stages := run.training.get("provenance", {}).get("commands")):
            return {"release": "not recorded, nor are its flags", "commands": []}
        releases = ", then ".join(dict.fromkeys(str(stage["release"]) for stage in stages))
        return {"release": f"lstm-theano {releases}", "commands": commands_of(run, stages)}


def commands_of(run: SavedRun, stages: list[Json]) -> list[str]:
    """Return a run's first command and each --resume, pausing where the original was stopped."""
    path, platform = run.path, run.training["platform"]
    end = {"cut_at": run.settings["unfinished_at_sentence"]}
    # A run with no "cut_at" record is new enough to be repeated with --pause-at.
    if end["cut_at"] is not None and "cut_at" not in stages[-1]:
        end = {"paused_at": run.training["progress"]["steps"]}
    again, lines, is_cut = f"{path.stem}-again.dat", list[str](), False
    for stage, following in pairwise([*stages, end]):
        flags = with_folders(stage["flags"], stage["run"], path)
        if lines:
            flags = {"resume": again} | ({"max_sentences": NO_LIMIT} if is_cut else {}) | flags
        else:
            flags |= {"seed": run.seed} | ({"output": again} if stages[1:] else {})
        if following.get("paused_at") is not None:
            flags["pause_at"] = following["paused_at"]
        # Checkpoints of format 4 record where a run stopped in sentences, not in steps.
        if is_cut := following.get("cut_at") is not None:
            flags["max_sentences"] = following["cut_at"]
        if (device := platform["device"].partition(",")[0]) != "cpu":
            flags["device"] = device
        elif platform["blas_threads"]:
            flags["threads"] = platform["blas_threads"]
        before = ["env", "THEANO_FLAGS=floatX=float64"] * (platform["floatX"] == "float64")
        before += ["mpiexec", "-n", str(platform["ranks"])] * (platform["ranks"] > 1)
        lines.append(shell_command([*before, "python", "train.py", *as_flags(flags)]))
    return lines


def with_folders(flags: Json, run: str, checkpoint: Path) -> Json:
    """Return the flags with each file's full path, since a checkpoint stores only their names."""
    find = file_finder(run, checkpoint)

    def found(name: Any) -> Any:
        if isinstance(name, list):
            return list(map(found, name))
        file, colon, title = name.rpartition(":") if ".py:" in name else (name, "", "")
        return find(file) + colon + title

    return {name: found(value) if name in PATH_SETTINGS else value for name, value in flags.items()}
