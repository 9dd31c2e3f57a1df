"""What all commands share: the argument parser, logging to stderr, and short error messages."""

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
from rnnlab.checks import NumberRange
from rnnlab.cli.sizes import memory_advice
from rnnlab.errors import Interrupted, UserError
from rnnlab.flags import flag_name
from rnnlab.system.terminal import (
    EscapingFormatter,
    EscapingStream,
    escape_controls,
    is_broken_pipe,
    prepare_streams,
)

log = logging.getLogger("rnnlab")


class Parser(argparse.ArgumentParser):
    """An argument parser with --version, short error messages and no abbreviated flags."""

    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today could become ambiguous when a flag is added.
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options
        )
        self.add_argument("--version", action="version", version=f"lstm-theano {__version__}")

    def print_help(self, file: Any = None) -> None:
        """Print the help. Unlike argparse's own method, this raises if the write fails."""
        print(self.format_help(), end="", file=file, flush=True)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {escape_controls(message)}\nSee {self.prog} --help.\n")

    def refuse_unused(self, args: argparse.Namespace, names: Iterable[str], cause: str) -> None:
        """Exit with an error if any of these flags was given. `cause` says why it has no effect."""
        for name in names:
            if (value := getattr(args, name)) not in (None, self.get_default(name)):
                flag = flag_name(f"no_{name}" if value is False else name)
                self.error(f"{flag} has no effect {cause}.")


@contextmanager
def command() -> Iterator[None]:
    """Decorate a command's `main`, to turn expected errors into a message and an exit status."""
    try:
        with console():
            yield
    except Interrupted as stop:
        if stop.status:
            sys.exit(stop.status)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        if is_broken_pipe(error):  # The reader, such as `head`, wants no more output.
            return
        if message := explanation(error):
            sys.exit(f"error: {escape_controls(message)}")
        raise
    finally:
        drop_unwritable_output()


@contextmanager
def console() -> Iterator[None]:
    """Within the `with` block, send log messages to stderr and escape control characters."""
    prepare_streams()
    handler = logging.StreamHandler()
    handler.setFormatter(EscapingFormatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        if sys.stdout is None:
            raise UserError(f"Standard output is closed. To discard it, send it to {os.devnull}.")
        with redirect_stdout(EscapingStream(sys.stdout)):
            yield
        sys.stdout.flush()
    finally:
        log.removeHandler(handler)


def explanation(error: BaseException) -> str | None:
    """Return the message for an expected error, or None for a bug, which needs a traceback."""
    if isinstance(error, UserError):
        return str(error)
    for reason in map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)):
        if reason in str(error):  # The C compiler reports a full disk only as text, with no errno.
            place = getattr(error, "filename", None) or "the output, a temporary file or a cache"
            return f"{reason}, in writing {place}. Make room, and run it again."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return memory_advice(error)


def drop_unwritable_output() -> None:
    """Discard buffered output that cannot be written.

    Otherwise Python would try again as it exits, print a warning, and exit with status 120.
    """
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def chosen_seed(given: int | None) -> int:
    """Return the given seed, or else draw a random one and log it so the run can be repeated."""
    if given is None:
        log.info("Using --seed %d", given := secrets.randbelow(2**31))
    return given


def device_name(text: str) -> str:
    """Check the text of a --device flag, and return it."""
    if not re.fullmatch(backend.DEVICES, text):
        raise argparse.ArgumentTypeError(f"{text!r} is not cpu, cuda, or cuda with a number")
    return text


thread_count = NumberRange(int, at_least=1, at_most=1024)


def add_device_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        type=device_name,
        metavar="cpu|cuda[N]",
        help="default: as THEANO_FLAGS says, else cpu",
    )
    parser.add_argument(
        "--threads",
        type=thread_count,
        metavar="N",
        help="CPU threads (default: one per core, up to 16)",
    )


def add_cell_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cell", metavar="FILE.py:CLASS", help="needed if the model has a custom cell"
    )


def add_vocabulary_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vocabulary",
        metavar="FILE",
        help="one word per line, for a model file that holds only weights",
    )
    parser.add_argument(
        "--encoding",
        default="utf-8",
        metavar="NAME",
        help="the text files' encoding (default: utf-8)",
    )
