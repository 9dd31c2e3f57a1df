"""What the commands share: notices on stderr, errors without tracebacks, and the device flags."""

import argparse
import ctypes
import io
import logging
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NoReturn

from threadpoolctl import threadpool_limits

from rnnlab import backend
from rnnlab.errors import Interrupted, UserError
from rnnlab.flags import cell_name
from rnnlab.text.workers import usable_cores

if TYPE_CHECKING:
    from rnnlab.graph.backend import Backend

MOST_THREADS = 16  # a batch has too little work in it for more
OUT_OF_MEMORY = "Out of memory. Try a smaller --batch-size, --vocabulary-size or --hidden-dim."
OUT_OF_GPU_MEMORY = (
    "Out of GPU memory. Try a smaller --batch-size: memory grows with batch size × sentence length"
    " × vocabulary size. nvidia-smi shows what else is using the card."
)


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


def memory_advice(error: BaseException) -> str | None:
    """What to say, if the error is a lack of memory. pygpu has no class of its own for that."""
    if re.search("CUDA_ERROR_OUT_OF_MEMORY|CUBLAS_STATUS_ALLOC_FAILED|cuMemAlloc", str(error)):
        return OUT_OF_GPU_MEMORY
    return OUT_OF_MEMORY if isinstance(error, MemoryError) else None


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


def start_device(
    name: str | None, threads: int | None, rank: int = 0, ranks: int = 1, *, kernels: bool = True
) -> tuple["Backend", int]:
    """Start Theano as one of `ranks` on this machine. Returns the back end and the CPU threads."""
    backend.start(name, rank=rank if ranks > 1 else None)
    from rnnlab.kernels.backends import choose_backend

    if threads is None:
        limit = os.getenv("OMP_NUM_THREADS", "")
        threads = int(limit) if limit.isdecimal() else min(MOST_THREADS, usable_cores() // ranks)
    chosen, threads = choose_backend(kernels), max(1, threads)
    use_threads(threads, blas=not chosen.has_kernels)
    return chosen, threads


def use_threads(count: int, *, blas: bool = False) -> None:
    """Give the cores to the kernels' pool or else the BLAS's: two would spin against each other."""
    with suppress(OSError):
        ctypes.CDLL("libgomp.so.1")  # its limit can be set only once it is loaded
    threadpool_limits({"openmp": count, "blas": count if blas else 1})
