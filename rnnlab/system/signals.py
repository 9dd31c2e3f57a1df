"""The signals that ask a run to stop: Ctrl-C, `kill`, a closed terminal, a scheduler's warning."""

import signal

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)


class StopSignals:
    """Within `with`, they end the program in good order. Once `deferred`, they are only noted,
    so that they never cut a step or a save in half."""

    def __init__(self) -> None:
        self.noted: list[int] = []
        self.deferred = False

    def __enter__(self) -> "StopSignals":
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        self.previous = {
            number: signal.signal(number, self.note)
            for number in STOPPING
            if not (under_nohup and number == signal.SIGHUP)
        }
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self.previous.items():
            signal.signal(number, handler or signal.SIG_DFL)  # None: a C library had set it

    def note(self, number: int, _: object) -> None:
        self.noted.append(number)
        if not self.deferred:
            raise SystemExit(128 + number)
