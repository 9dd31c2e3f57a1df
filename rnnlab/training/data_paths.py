"""Where a run's data is. A checkpoint may be handed on, so its folders stay on this machine."""

import json
import secrets
from contextlib import suppress
from pathlib import Path

from rnnlab.system.folders import cached
from rnnlab.training.settings import DataSettings


def remember_data(settings: DataSettings) -> str:
    """Returns the key for the checkpoint to keep."""
    run = secrets.token_hex(8)
    with suppress(OSError):  # then a resumed run looks for the files by name
        note = cached(f"runs/{run}.json")
        note.parent.mkdir(0o700, parents=True, exist_ok=True)
        note.write_text(json.dumps(settings.paths))
    return run


def find_data(saved: DataSettings, run: object, checkpoint: Path) -> DataSettings:
    """Where the files were, or else by name in the usual places. A digest confirms them."""
    remembered: list[Path] = []
    with suppress(OSError, ValueError):
        if str(run).isalnum():
            remembered = list(map(Path, json.loads(cached(f"runs/{run}.json").read_text())))

    def find(name: str) -> str:
        known = [path for path in remembered if path.name == name][:1]
        remembered[:] = [path for path in remembered if path not in known]  # names may repeat
        places = [*known, Path(name), Path("data", name), checkpoint.parent / name]
        return str(next((path for path in places if path.exists()), places[0]))

    return saved.with_paths(find)
