"""The signals that ask a run to stop: Ctrl-C, `kill`, a closed terminal, a scheduler's warning."""

import signal
import threading

NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGBREAK")
STOPPING = [getattr(signal, name) for name in NAMES if hasattr(signal, name)]
BROKEN_PIPE = 13  # SIGPIPE, which Windows lacks


class StopSignals:
    """Within `with`, they end the program in good order. Once `deferred`, they are only noted,
    so that they never cut a step or a save in half."""

    def __init__(self) -> None:
        self.noted: list[int] = []
        self.deferred = False

    def __enter__(self) -> "StopSignals":
        def is_ours(number: signal.Signals) -> bool:
            under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
            return threading.current_thread() is threading.main_thread() and not under_nohup

        self.previous = {n: signal.signal(n, self.note) for n in filter(is_ours, STOPPING)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self.previous.items():
            signal.signal(number, handler or signal.SIG_DFL)  # None: a C library had set it

    def note(self, number: int, _: object) -> None:
        self.noted.append(number)
        if not self.deferred:
            raise SystemExit(128 + number)
