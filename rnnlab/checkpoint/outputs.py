"""The files that a run writes: checkpoints, a log and a loss curve."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rnnlab.errors import UserError
from rnnlab.system.atomic import temporary_for

MODELS_FOLDER = Path("models")  # where a run with no --output is saved


@dataclass(frozen=True)
class Outputs:
    """The paths of one run's files, which all follow from the path of its best model."""

    best: Path  # FILE.dat, which holds the best model so far

    @classmethod
    def beside(cls, checkpoint: Path) -> "Outputs":
        """Return the paths of the run that wrote this FILE.dat or FILE.last.dat."""
        if checkpoint.stem.endswith(".last"):
            return cls(checkpoint.with_stem(checkpoint.stem.removesuffix(".last")))
        return cls(checkpoint)

    @property
    def last(self) -> Path:
        """The path of FILE.last.dat, the checkpoint with the run's latest state."""
        return self.best.with_name(f"{self.best.stem}.last{self.best.suffix or '.dat'}")

    @property
    def name(self) -> str:
        """The run's name. Only ".dat" is removed, so that a name such as "lr0.01" stays whole."""
        return self.best.name.removesuffix(".dat")

    @property
    def log(self) -> Path:
        return self.best.with_name(f"{self.name}.log.jsonl")

    @property
    def plot(self) -> Path:
        return self.best.with_name(f"{self.name}.loss.png")

    @property
    def files(self) -> tuple[Path, ...]:
        return self.best, self.last, self.log, self.plot

    @property
    def lock(self) -> Path:
        """The path of the hidden lock file. It is the same however the run's path is written."""
        resolved = Outputs(self.best.resolve())
        return resolved.best.with_name(f".{resolved.name}.dat.lock")

    def existing(self) -> list[Path]:
        """Return those of the run's files that exist."""
        return [path for path in self.files if path.exists()]

    def has_foreign_log(self) -> bool:
        """Return whether a file has the log's name, but was not written by a training run."""
        if not self.log.is_file():
            return False
        with self.log.open("rb") as file:
            top = file.read(200)
        return bool(top) and not (top.startswith(b'{"time": ') and b'"steps": ' in top)

    def check_writable(self) -> None:
        """Raise a UserError if the run could not be saved, before any time is spent on training."""
        with writing_to(self.best):
            if self.best.is_dir():
                raise UserError(
                    f"--output {self.best} is a folder. Name a file, such as model.dat."
                )
            if self.best.stem.endswith(".last"):
                raise UserError(
                    f"{self.best}: .last is reserved for a run's latest state. Use another name."
                )
            same_name = self.best.with_name(f"{self.name}.dat")
            if same_name != self.best and same_name.exists():
                raise UserError(
                    f"{self.best} would share a log with {same_name}. Use another name."
                )
            self.best.parent.mkdir(parents=True, exist_ok=True)
            for path in self.files:
                if path.exists() and not path.is_file():
                    raise UserError(
                        f"{path} is in the way, and is not a plain file. Use another --output."
                    )
                temporary = temporary_for(path.resolve())
                try:
                    temporary.touch()
                finally:
                    temporary.unlink(missing_ok=True)


@contextmanager
def writing_to(output: Path) -> Iterator[None]:
    """Turn an OSError in the `with` block into a UserError about the --output file."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"{output} cannot be written ({error.strerror}). Give another --output."
        ) from None
