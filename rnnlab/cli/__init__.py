"""What the commands share: flags, presets, notices on stderr, and errors without tracebacks."""

import argparse
import errno
import logging
import os
import re
import secrets
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, NoReturn

from rnnlab import __version__, backend
from rnnlab.cli.sizes import memory_advice
from rnnlab.errors import Interrupted, UserError
from rnnlab.flags import flag_of, number
from rnnlab.system.terminal import (
    VisibleFormatter,
    VisibleStream,
    is_broken_pipe,
    prepare_streams,
    visible,
)

log = logging.getLogger("rnnlab")


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today could become ambiguous when a flag is added.
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options
        )
        self.add_argument("--version", action="version", version=f"lstm-theano {__version__}")

    def print_help(self, file: Any = None) -> None:
        print(self.format_help(), end="", file=file, flush=True)  # argparse's hides a failure

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {visible(message)}\nSee {self.prog} --help.\n")

    def refuse_unused(self, args: argparse.Namespace, names: Iterable[str], cause: str) -> None:
        """These flags would have no effect, so none may be given."""
        for name in names:
            if (value := getattr(args, name)) not in (None, self.get_default(name)):
                flag = flag_of(f"no_{name}" if value is False else name)
                self.error(f"{flag} has no effect {cause}.")


@contextmanager
def command() -> Iterator[None]:
    """Wraps a command's `main`."""
    try:
        with console():
            yield
    except Interrupted as stop:
        sys.exit(stop.status)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        if is_broken_pipe(error):  # the reader, such as `head`, has all that it wants
            return
        if message := explanation(error):
            sys.exit(f"error: {visible(message)}")
        raise
    finally:
        drop_unwritable_output()


@contextmanager
def console() -> Iterator[None]:
    prepare_streams()
    handler = logging.StreamHandler()
    handler.setFormatter(VisibleFormatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        if sys.stdout is None:
            raise UserError(f"Standard output is closed. To discard it, send it to {os.devnull}.")
        with redirect_stdout(VisibleStream(sys.stdout)):
            yield
        sys.stdout.flush()
    finally:
        log.removeHandler(handler)


def explanation(error: BaseException) -> str | None:
    """What to tell the user, unless the error is a fault of the program's own."""
    if isinstance(error, UserError):
        return str(error)
    for reason in map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)):
        if reason in str(error):  # the compiler's failures come only as text
            place = getattr(error, "filename", None) or "the output, a temporary file or a cache"
            return f"{reason}, in writing {place}. Make room, and run it again."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return memory_advice(error)


def drop_unwritable_output() -> None:
    """Or Python would try it again as it exits, complain, and change the status to 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def chosen_seed(given: int | None) -> int:
    if given is None:
        log.info("Using --seed %d", given := secrets.randbelow(2**31))
    return given


def device_name(text: str) -> str:
    if not re.fullmatch(backend.DEVICES, text):
        raise argparse.ArgumentTypeError(f"{text!r} is not cpu, cuda, or cuda with a number")
    return text


thread_count = number(int, lambda n: 1 <= n <= 1024, "a whole number from 1 to 1024")


def add_device_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        type=device_name,
        metavar="cpu|cuda[N]",
        help="default: as THEANO_FLAGS says, else cpu",
    )
    parser.add_argument(
        "--threads", type=thread_count, metavar="N", help="CPU threads (default: one a core, to 16)"
    )


def add_cell_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cell", metavar="FILE.py:CLASS", help="if the model has a cell of yours")


def add_vocabulary_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vocabulary", metavar="FILE", help="a word a line, for a file that holds only weights"
    )
    parser.add_argument(
        "--encoding", default="utf-8", metavar="NAME", help="of the text files (default: utf-8)"
    )
