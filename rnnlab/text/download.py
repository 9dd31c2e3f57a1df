"""The blog's 15,000 Reddit comments, downloaded once and checked."""

import hashlib
import logging
import os
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import BinaryIO

from rnnlab.errors import UserError
from rnnlab.system.atomic import atomic_write

log = logging.getLogger(__name__)

NAME = "reddit-comments-2015-08.csv"
URL = (
    "https://raw.githubusercontent.com/dennybritz/rnn-tutorial-gru-lstm/"
    f"8572f70710babcf11394dd2a8c323a9475b62f49/data/{NAME}"
)
GIT_BLOB_ID = "5c116635bce430ed464bcfadc8cc202c26f0b8a5"
MOST_BYTES = 100_000_000  # to end an answer that has no end
PATIENCE = 4.0  # seconds without a new kilobyte


class DownloadError(UserError):
    """The blog's comments could not be had."""


def reddit_comments(folder: Path) -> Path:
    """The path of the blog's file in `folder`, which is downloaded unless it is there."""
    target = folder / NAME
    url = os.environ.get("LSTM_THEANO_DATA_URL") or URL
    try:
        if not target.exists():
            _download(url, target)
        with target.open("rb") as file:
            if not _is_the_original(file):
                raise DownloadError(
                    f"{target} is not the blog's file: its checksum differs. "
                    "Move it away to download that, or train on it as it is with --data."
                )
    except (OSError, ValueError) as error:
        cause: BaseException = error
        while deeper := cause.__cause__ or cause.__context__:  # under requests' many wrappers
            cause = deeper
        raise DownloadError(
            f"Could not get the blog's Reddit comments: {cause}.\n"
            f"To get them by hand, save {url} as {target}"
        ) from None
    return target


def _is_the_original(file: BinaryIO) -> bool:
    """`pooch.retrieve` would check a plain hash, and only git's is known."""
    file.seek(0)
    content = file.read(MOST_BYTES)
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest() == GIT_BLOB_ID


def _download(url: str, target: Path) -> None:
    """In a thread that can be left behind, since no timeout covers a hanging DNS look-up."""
    import pooch

    target.parent.mkdir(parents=True, exist_ok=True)
    log.info("Downloading the blog's Reddit comments (about 8 MB) to %s", target)
    with atomic_write(target) as file, ThreadPool(1) as thread:
        transfer = thread.apply_async(pooch.HTTPDownloader(timeout=PATIENCE), (url, file, None))
        while not transfer.ready() and (received := file.tell()) <= MOST_BYTES:
            transfer.wait(PATIENCE)
            if not transfer.ready() and file.tell() == received:
                raise OSError(f"nothing came from the server for {PATIENCE:g} seconds")
        if file.tell() > MOST_BYTES:
            raise OSError("the server sent something else (far too long)")
        transfer.get()  # for its error
        if not _is_the_original(file):
            raise OSError("the server sent something else (the checksum differs)")
