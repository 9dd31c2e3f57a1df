"""Where a run's data is. A checkpoint may be handed on, so its folders stay on this machine."""

import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rnnlab.system.folders import cached
from rnnlab.training.settings import Settings


def remember_data(settings: Settings) -> str:
    """Returns the key for the checkpoint to keep."""
    run = secrets.token_hex(8)
    with suppress(OSError):  # then a resumed run looks for the files by name
        note = cached(f"runs/{run}.json")
        note.parent.mkdir(0o700, parents=True, exist_ok=True)
        files = filter(None, [*settings.files_read, settings.model.init_from])
        note.write_text(json.dumps([str(Path(name).expanduser().absolute()) for name in files]))
    return run


def finder(run: object, checkpoint: Path) -> Callable[[str], str]:
    """From a file's name to where it was, or else to one of that name in the usual places."""
    remembered: list[Path] = []
    with suppress(OSError, ValueError):
        if str(run).isalnum():
            remembered = list(map(Path, json.loads(cached(f"runs/{run}.json").read_text())))

    def find(name: str) -> str:
        known = [path for path in remembered if path.name == name][:1]
        remembered[:] = [path for path in remembered if path not in known]  # names may repeat
        places = [*known, Path(name), Path("data", name), checkpoint.parent / name]
        return str(next((path for path in places if path.exists()), places[0]))

    return find
