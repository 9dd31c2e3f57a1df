"""What the commands share: notices on stderr, errors without tracebacks, and the device flags."""

import argparse
import io
import logging
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from rnnlab import backend
from rnnlab.device import memory_advice
from rnnlab.errors import Interrupted, UserError
from rnnlab.flags import cell_name


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today could become ambiguous when a flag is added.
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options
        )

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}\nSee {self.prog} --help.\n")


@contextmanager
def command() -> Iterator[None]:
    """Wraps a command's `main`."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a console may lack a character
    log, handler = logging.getLogger("rnnlab"), logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
        sys.stdout.flush()
    except UserError as error:
        sys.exit(f"error: {error}")
    except Interrupted as stop:
        sys.exit(stop.status)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if advice := memory_advice(error):
            sys.exit(f"error: {advice}")
        raise
    finally:
        log.removeHandler(handler)


def device(text: str) -> str:
    if not re.fullmatch(backend.DEVICES, text):
        raise argparse.ArgumentTypeError(f"{text!r} is not cpu, cuda, or cuda with a number")
    return text


def thread_count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 1024:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 1024")
    return int(text)


def add_device_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        type=device,
        metavar="cpu|cuda[N]",
        help="default: as THEANO_FLAGS says, else cpu",
    )
    parser.add_argument(
        "--threads", type=thread_count, metavar="N", help="CPU threads (default: one for each core)"
    )


def add_cell_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cell", type=cell_name, metavar="FILE.py:CLASS", help="if the model has a cell of yours"
    )


def add_vocabulary_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vocabulary", metavar="FILE", help="a word a line, for a file that holds only weights"
    )
    parser.add_argument(
        "--encoding", default="utf-8", metavar="NAME", help="of the text files (default: utf-8)"
    )
