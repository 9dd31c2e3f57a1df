"""Finding a run's input files again when it is resumed.

A checkpoint may be shared, so it stores only the files' names. Their full paths are kept in this
machine's cache, under a random id that the checkpoint also stores.
"""

import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rnnlab.system.folders import cached
from rnnlab.training.settings import Settings


def remember_paths(settings: Settings) -> str:
    """Write the full paths of the run's input files to the cache, and return their id there."""
    run_id = secrets.token_hex(8)
    with suppress(OSError):  # If the paths are not saved, --resume finds the files by name.
        note = cached(f"runs/{run_id}.json")
        note.parent.mkdir(0o700, parents=True, exist_ok=True)
        files = filter(None, [*settings.input_files, settings.model.init_from])
        note.write_text(json.dumps([str(Path(name).expanduser().absolute()) for name in files]))
    return run_id


def file_finder(run_id: object, checkpoint: Path) -> Callable[[str], str]:
    """Return a function that finds a resumed run's input file by its name, and returns its path.

    It tries the remembered path, the working folder, data/ and the checkpoint's folder, in order.
    """
    remembered: list[Path] = []
    with suppress(OSError, ValueError):
        if str(run_id).isalnum():
            remembered = list(map(Path, json.loads(cached(f"runs/{run_id}.json").read_text())))

    def find(name: str) -> str:
        # Two files may have the same name, so each remembered path is used only once.
        known = [path for path in remembered if path.name == name][:1]
        remembered[:] = [path for path in remembered if path not in known]
        places = [*known, Path(name), Path("data", name), checkpoint.parent / name]
        return str(next((path for path in places if path.exists()), places[0]))

    return find
