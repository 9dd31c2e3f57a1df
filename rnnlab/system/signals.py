"""Handles the signals that stop a run: Ctrl-C, `kill`, a closed terminal or a job scheduler's."""

import signal
import threading

NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGBREAK")
STOP_SIGNALS = [getattr(signal, name) for name in NAMES if hasattr(signal, name)]
BROKEN_PIPE = 13  # the number of SIGPIPE, which Windows does not define


class StopSignals:
    """A context manager that turns stop signals into a clean SystemExit.

    Once `deferred` is True, signals are only recorded in `received`. The caller can then stop
    at a safe point, and not in the middle of a training step or a save.
    """

    def __init__(self) -> None:
        self.received: list[int] = []
        self.deferred = False

    def __enter__(self) -> "StopSignals":
        def can_handle(number: signal.Signals) -> bool:
            under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
            return threading.current_thread() is threading.main_thread() and not under_nohup

        self.previous = {n: signal.signal(n, self.note) for n in filter(can_handle, STOP_SIGNALS)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self.previous.items():
            # The previous signal handler is None if a C library had installed it.
            signal.signal(number, handler or signal.SIG_DFL)

    def note(self, number: int, _: object) -> None:
        self.received.append(number)
        if not self.deferred:
            raise SystemExit(128 + number)
