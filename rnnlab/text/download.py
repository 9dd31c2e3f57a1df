"""Download the 15,000 Reddit comments that the WildML blog trained on, and verify their
checksum."""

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
MAX_BYTES = 100_000_000  # A longer response is abandoned.
TIMEOUT = 4.0  # The download fails after this many seconds with no new data.


class DownloadError(UserError):
    """The default training data, the Reddit comments, could not be downloaded or verified."""


def reddit_comments(folder: Path) -> Path:
    """Return the path of the Reddit comments in `folder`, and download them if they are missing."""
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
        # Find the root cause, which `requests` wraps in several other exceptions.
        while deeper := cause.__cause__ or cause.__context__:
            cause = deeper
        raise DownloadError(
            f"Could not get the blog's Reddit comments: {cause}.\n"
            f"To get them by hand, save {url} as {target}"
        ) from None
    return target


def _is_the_original(file: BinaryIO) -> bool:
    """Return whether the file has the expected checksum. Only its git blob hash is known, which
    the download library cannot check."""
    file.seek(0)
    content = file.read(MAX_BYTES)
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest() == GIT_BLOB_ID


def _download(url: str, target: Path) -> None:
    """Download the file to `target`. The transfer runs in a thread that can be abandoned,
    because no timeout covers a DNS lookup that hangs."""
    import pooch

    target.parent.mkdir(parents=True, exist_ok=True)
    log.info("Downloading the blog's Reddit comments (about 8 MB) to %s", target)
    with atomic_write(target) as file, ThreadPool(1) as thread:
        transfer = thread.apply_async(pooch.HTTPDownloader(timeout=TIMEOUT), (url, file, None))
        while not transfer.ready() and (received := file.tell()) <= MAX_BYTES:
            transfer.wait(TIMEOUT)
            if not transfer.ready() and file.tell() == received:
                raise OSError(f"nothing came from the server for {TIMEOUT:g} seconds")
        if file.tell() > MAX_BYTES:
            raise OSError("the server sent something else (far too long)")
        transfer.get()  # This raises the transfer's exception, if there was one.
        if not _is_the_original(file):
            raise OSError("the server sent something else (the checksum differs)")
