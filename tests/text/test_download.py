import hashlib
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rnnlab.text import download
from rnnlab.text.download import DownloadError, reddit_comments

CONTENT = b"body\n" + b"a made-up comment\n" * 1000


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        if self.path == "/absent":
            return self.send_error(404)
        if self.path != "/silent":
            self.send_response(200)
            self.end_headers()
        with suppress(ConnectionError):
            match self.path:
                case "/good":
                    self.wfile.write(CONTENT)
                case "/wrong":
                    self.wfile.write(CONTENT.upper())
                case "/slow":
                    for start in range(0, len(CONTENT), 1024):
                        self.wfile.write(CONTENT[start : start + 1024])
                        time.sleep(0.08)
                case "/endless":
                    while not self.server.finished.wait(0.01):
                        self.wfile.write(CONTENT)
                case "/stalled":
                    self.wfile.write(CONTENT[:5000])
                    self.server.finished.wait()
                case "/silent":
                    self.server.finished.wait()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Every test here gets a server on the loopback address in place of the real one."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.finished = 0, threading.Event()
    server.serve = lambda path, port=server.server_port: monkeypatch.setenv(
        "LSTM_THEANO_DATA_URL", f"http://127.0.0.1:{port}/{path}"
    )
    server.serve("good")
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(download, "MAX_BYTES", 10 * len(CONTENT))
    blob = b"blob %d\0" % len(CONTENT) + CONTENT
    monkeypatch.setattr(download, "GIT_BLOB_ID", hashlib.sha1(blob).hexdigest())
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.finished.set()
    server.shutdown()
    server.server_close()


def assert_refused(folder, reason):
    with pytest.raises(DownloadError, match=f"{reason}.*\nTo get them by hand, save http://127"):
        reddit_comments(folder)
    assert list(folder.iterdir()) == []


def test_it_is_known_by_its_blob_id_alone_and_downloaded_once(tmp_path, server):
    for _ in range(2):
        path = reddit_comments(tmp_path / "data")
    assert list(path.parent.iterdir()) == [tmp_path / "data" / "reddit-comments-2015-08.csv"]
    assert (path.read_bytes(), server.requests) == (CONTENT, 1)


def test_a_slow_download_goes_on(tmp_path, server, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT", 1.0)
    server.serve("slow")
    assert reddit_comments(tmp_path).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("path", "reason"), [("absent", "404"), ("wrong", "checksum"), ("endless", "too long")]
)
def test_other_content_is_refused(tmp_path, server, monkeypatch, path, reason):
    monkeypatch.setattr(download, "TIMEOUT", 1.0)
    server.serve(path)
    assert_refused(tmp_path, reason)


@pytest.mark.parametrize("path", ["silent", "stalled"])
def test_a_quiet_server_is_given_up(tmp_path, server, monkeypatch, path):
    monkeypatch.setattr(download, "TIMEOUT", 0.2)
    server.serve(path)
    assert_refused(tmp_path, "(nothing came|timed out)")


def test_a_hanging_look_up_is_given_up(tmp_path, server, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT", 0.2)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: server.finished.wait() and [])
    assert_refused(tmp_path, "nothing came")


def test_a_refused_connection(tmp_path, server):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        server.serve("good", port=not_listening.getsockname()[1])
        assert_refused(tmp_path, "Connection refused")


def test_another_file_of_that_name_is_left_alone(tmp_path, server):
    (tmp_path / download.NAME).write_text("body\nmine\n")
    with pytest.raises(DownloadError, match="not the blog's file.*--data"):
        reddit_comments(tmp_path)
    assert ((tmp_path / download.NAME).read_text(), server.requests) == ("body\nmine\n", 0)
