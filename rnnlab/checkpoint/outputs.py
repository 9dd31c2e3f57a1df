"""The files that a run writes: checkpoints, a log and a loss curve."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rnnlab.errors import UserError
from rnnlab.system.atomic import temporary_for


@dataclass(frozen=True)
class Outputs:
    best: Path  # the model to use

    @classmethod
    def beside(cls, checkpoint: Path) -> "Outputs":
        """The files of the run that wrote FILE.dat or FILE.last.dat."""
        if checkpoint.stem.endswith(".last"):
            return cls(checkpoint.with_stem(checkpoint.stem.removesuffix(".last")))
        return cls(checkpoint)

    @property
    def last(self) -> Path:
        return self.best.with_name(f"{self.best.stem}.last{self.best.suffix or '.dat'}")

    @property
    def name(self) -> str:
        """The run's own: in lr0.01, the end is no suffix."""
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
        """The same for every way to spell the name."""
        whole = Outputs(self.best.resolve())
        return whole.best.with_name(f".{whole.name}.dat.lock")

    def taken(self) -> list[Path]:
        return [path for path in self.files if path.exists()]

    def has_foreign_log(self) -> bool:
        if not self.log.is_file():
            return False
        with self.log.open("rb") as file:
            top = file.read(200)
        return bool(top) and not (top.startswith(b'{"time": ') and b'"steps": ' in top)

    def check(self) -> None:
        """Find out now, and not after hours of training, whether the run can be saved."""
        with writing_to(self.best):
            if self.best.is_dir():
                raise UserError(
                    f"--output {self.best} is a folder. Name a file, such as model.dat."
                )
            if self.best.stem.endswith(".last"):
                raise UserError(
                    f"{self.best}: .last is kept for a run's latest state. Use another name."
                )
            twin = self.best.with_name(f"{self.name}.dat")
            if twin != self.best and twin.exists():
                raise UserError(f"{self.best} would share a log with {twin}. Use another name.")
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
    try:
        yield
    except OSError as error:
        raise UserError(
            f"{output} cannot be written ({error.strerror}). Give another --output."
        ) from None
