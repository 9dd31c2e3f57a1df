"""Kill training at random moments, resume it each time, and compare it with a run left alone.

Each run must end with the same bits and the same reports, and with no stray file in its folder.
"""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))  # for benchmarks.common

from benchmarks.common import ROOT, print_header, print_row, read_log
from rnnlab.checkpoint.format import LANGUAGE_MODEL, Checkpoint

SIGNALS = (signal.SIGKILL, signal.SIGHUP, signal.SIGTERM)
MOMENTS = ("start-up", "training and reports", "a save")
FLAGS = "--hidden-dim 32 --vocabulary-size 300 --dropout 0.2 --batch-size 4 --print-every 500"
SAVING = ".m*.dat.*.part"


def start(folder: Path, epochs: int) -> subprocess.Popen[str]:
    """A new run, or the rest of one that has saved."""
    flags = [*FLAGS.split(), "--epochs", str(epochs), "--output", "m.dat"]
    flags += ["--data", str(ROOT / "data/sample-comments.csv")]
    if (folder / "m.dat").exists():
        flags = ["--resume", "m.dat"]
    return subprocess.Popen(
        [sys.executable, ROOT / "train.py", *flags],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # even under nohup
    )


def wait_for(moment: str, child: subprocess.Popen[str], folder: Path, rng: random.Random) -> None:
    def read_up_to(words: str) -> None:
        assert child.stderr
        any(words in line for line in child.stderr)

    def wait_until(condition: Callable[[], bool]) -> None:
        while child.poll() is None and not condition():
            time.sleep(0.0001)

    if moment == "start-up":
        time.sleep(rng.uniform(0, 3))
        return
    read_up_to("tokens/s")
    for _ in range(rng.randrange(3)):
        read_up_to("Saved")
    if moment == "a save":
        wait_until(lambda: any(folder.glob(SAVING)))
        time.sleep(rng.uniform(0, 0.003))
    else:
        time.sleep(rng.uniform(0, 0.5))


def ended(child: subprocess.Popen[str], *statuses: int) -> int:
    _, errors = child.communicate()
    if child.returncode not in statuses or "Traceback" in errors:
        sys.exit(f"train.py ended with status {child.returncode}:\n{errors}")
    return child.returncode


def result(folder: Path) -> dict[str, object]:
    found: dict[str, object] = {"files": sorted(path.name for path in folder.iterdir())}
    for name in ("m.dat", "m.last.dat"):
        arrays = Checkpoint.load(folder / name, LANGUAGE_MODEL).arrays
        found[name] = {key: array.tobytes() for key, array in arrays.items()}
    found["log"] = [(r["steps"], r["loss"], r["valid_loss"]) for r in read_log(folder / "m.dat")]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=6, help="of each run")
    args = parser.parse_args()
    rng, kills, runs, drafts = random.Random(args.seed), Counter[tuple[int, str]](), 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "left alone")).mkdir()
        ended(start(folder, args.epochs), 0)
        expected = result(folder)
        while kills.total() < args.kills:
            (folder := Path(scratch, str(runs := runs + 1))).mkdir()
            while True:
                child = start(folder, args.epochs)
                number, moment = SIGNALS[kills.total() % 3], rng.choice([*MOMENTS, *MOMENTS[1:]])
                if kills.total() < args.kills:
                    wait_for(moment, child, folder, rng)
                    child.send_signal(number)
                if ended(child, 0, -number, 128 + number) == 0:
                    break
                kills[number, moment] += 1
                drafts += any(folder.glob(".*.part"))
            if differing := [name for name, it in result(folder).items() if it != expected[name]]:
                sys.exit(f"Run {runs} differs in {differing}. It has {result(folder)['files']}.")

    print_header("signal", *MOMENTS)
    for number in SIGNALS:
        print_row(number.name, *(kills[number, moment] for moment in MOMENTS))
    print(f"{kills.total()} kills in {runs} runs, with a half-written file after {drafts} of them.")
    print("Every run ended with the same bits and reports, and with no stray file.")


if __name__ == "__main__":
    main()
