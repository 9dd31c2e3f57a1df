"""Time the first training step of each kind of model, starting from an empty compile cache.

cold_start.py                                   the default, --preset fast, the translator and Hawk
cold_start.py hawk --checkout ../old-release    the same run with another checkout's code
cold_start.py --cell examples/deltanet.py:DeltaNet    any other cell or stack, with 4 layers of 256

Each figure is the time from starting Python until the first step returns. CPU seconds include the
compiler's, except on Windows.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import ROOT, print_header, print_row

COMMENTS = ROOT / "data/sample-comments.csv"
LARGE = ["--layers", "4", "--hidden-dim", "256"]
TRAIN = ["train.py", "--data", str(COMMENTS)]
RUNS = {
    "default": TRAIN,
    "fast": [*TRAIN, "--preset", "fast"],
    "translator": ["task.py", "translate", "train", "--data", "pairs.tsv"],
    "hawk": [*TRAIN, *LARGE, "--cell", "{checkout}/examples/hawk.py:Hawk"],
    "hawk-fast": [*TRAIN, "--preset", "fast", "--cell", "{checkout}/examples/hawk.py:Hawk"],
}

# This runs a command, and exits after the first call of a function that updates the parameters.
UNTIL_FIRST_STEP = """
import json, os, runpy, sys
from rnnlab import backend

compiler_calls = []
sys.addaudithook(
    lambda event, args: event == "subprocess.Popen" and "-shared" in str(args[1])
    and compiler_calls.append(args[1])
)

def import_and_watch(flags, import_with=backend.import_with):
    theano = import_with(flags)
    call = theano.compile.Function.__call__

    def call_and_exit(function, *args, **options):
        result = call(function, *args, **options)
        if sum(given.update is not None for given in function.maker.inputs) > 5:
            print(json.dumps([sum(os.times()[:4]), len(compiler_calls)]), flush=True)
            os._exit(0)
        return result

    theano.compile.Function.__call__ = call_and_exit
    return theano

backend.import_with = import_and_watch
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def first_step(checkout: Path, command: list[str]) -> tuple[float, float, int]:
    """Return the seconds, the CPU seconds and the number of compiler calls up to the first step."""
    script, *flags = (word.replace("{checkout}", str(checkout)) for word in command)
    with tempfile.TemporaryDirectory() as folder:
        pairs = (f"le nombre {n} est ici\tthe number {n} is here\n" for n in range(500))
        Path(folder, "pairs.tsv").write_text("".join(pairs), encoding="utf-8")
        environment = os.environ | {
            "PYTHONPATH": str(checkout),
            "LSTM_THEANO_CACHE": folder,
            "THEANO_FLAGS": f"base_compiledir={Path(folder).as_posix()}",
        }
        line = [sys.executable, "-c", UNTIL_FIRST_STEP, str(checkout / script), *flags]
        began = time.perf_counter()
        child = subprocess.run(
            [*line, "--output", "model.dat"],
            cwd=folder,
            env=environment,
            capture_output=True,
            text=True,
        )
        seconds = time.perf_counter() - began
    if child.returncode:
        sys.exit(child.stdout + child.stderr)
    cpu_seconds, compiler_calls = json.loads(child.stdout.splitlines()[-1])
    return seconds, cpu_seconds, compiler_calls


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runs", nargs="*", help=f"any of {', '.join(RUNS)}")
    parser.add_argument("--cell", action="append", default=[], help="a name, or FILE.py:CLASS")
    parser.add_argument("--checkout", type=Path, default=ROOT, help="the code to measure")
    args = parser.parse_args()
    if unknown := set(args.runs) - set(RUNS):
        parser.error(f"There is no run called {unknown.pop()}.")

    commands = {name: RUNS[name] for name in args.runs}
    for cell in args.cell:
        commands[cell] = [*TRAIN, *LARGE, "--cell", str(Path.cwd() / cell) if ":" in cell else cell]
    print_header("run", "seconds", "CPU seconds", "compiler calls")
    for name, command in (commands or RUNS).items():
        seconds, cpu_seconds, compiler_calls = first_step(args.checkout.resolve(), command)
        print_row(name, f"{seconds:.1f}", f"{cpu_seconds:.1f}", compiler_calls)


if __name__ == "__main__":
    main()
