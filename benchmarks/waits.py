"""Time each command and Python call on a small and a large input, and list the longest wait first.

    python benchmarks/waits.py comments.csv [--torch-python PATH] [--only generate score]

The corpus is a CSV file with a column "body" and 1,000 rows of ten words or more. Run this twice,
since the first run fills the compile cache. cold_start.py times an empty cache. For Linux.

A command is run once, and is timed from starting Python. A Python call uses the shipped model. Its
first use, which may prepare functions, is timed apart from the uses that follow. PyTorch has the
same weights, a full softmax and the same number of tokens, and neither reads nor writes text.
"""

import argparse
import csv
import io
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from common import ROOT, print_header, print_row

SHIPPED = ROOT / "models/reddit-lstm.dat"
SAMPLE_COMMENTS = ROOT / "data/sample-comments.csv"
MANY = 1_000  # The number of lines in a large input.
REPEAT_SECONDS = 0.1  # A quick call is repeated for this long, and the median is reported.


@dataclass
class Wait:
    """One row of the table."""

    what: str
    size: str
    seconds: float
    torch_seconds: float | None = None
    megabytes: float | None = None

    def __post_init__(self) -> None:
        """Show progress, because the table can be sorted only at the end."""
        print(f"{self.seconds:7.3f} s  {self.what}: {self.size}", file=sys.stderr)


def write_inputs(lines: list[str]) -> None:
    """Write a small and a large input for each command into the current folder."""
    for size, count in ("small", 1), ("large", MANY):
        Path(f"{size}.txt").write_text("\n".join(lines[:count]) + "\n", encoding="utf-8")
    for size, count in ("small", 1), ("large", MANY // 10):  # Each candidate drops another word.
        candidates = (
            f"utterance{n}\t{-dropped}\t{' '.join(words[:dropped] + words[dropped + 1 : 20])}\n"
            for n, words in enumerate(map(str.split, lines[:count]))
            for dropped in range(10)
        )
        Path(f"{size}.nbest").write_text("".join(candidates), encoding="utf-8")
    with Path("labelled.csv").open("w", newline="", encoding="utf-8") as file:
        labelled = [("question" if "?" in line else "statement", line) for line in lines]
        csv.writer(file).writerows([("label", "text"), *labelled])
    words = [f"w{n}" + ("\n" if n % 64 == 63 else " ") for n in range(102_400)]
    Path("words.txt").write_text("".join(words), encoding="utf-8")


def commands(corpus: Path) -> Iterator[tuple[str, str, list[object], str | None]]:
    """Yield (what, the input's size, the command, the text whose appearance ends the wait)."""
    one_step = ["--max-sentences", 1, "--overwrite", "--output"]
    train, step = ["train.py", *one_step, "model.dat", "--data"], "train.py's first step"
    yield step, "the sample comments", [*train, SAMPLE_COMMENTS], "tokens/s"
    yield step, "the corpus, with tokenizing", [*train, corpus], "tokens/s"
    yield step, "the corpus, already tokenized", [*train, corpus], "tokens/s"
    wide = ["--tokenizer", "whitespace", "--held-out", 0, "--vocabulary-size", 100_000]
    wide += ["--batch-size", 64, "--max-sentences", 64]
    yield step, "100,000 words, a batch of 64", [*train, "words.txt", *wide], "tokens/s"
    yield "generate.py", "1 sample", ["generate.py", SHIPPED, "-n", 1], None
    yield "generate.py", f"{MANY:,} samples", ["generate.py", SHIPPED, "-n", MANY], None
    for size, count in ("small", "1 line"), ("large", f"{MANY:,} lines"):
        yield "score.py", count, ["score.py", SHIPPED, f"{size}.txt"], None
    yield "compare.py", "1 model", ["compare.py", SHIPPED], None
    compare = ["compare.py", SHIPPED, "--data", "large.txt"]
    yield "compare.py --data", f"1 model, {MANY:,} lines", compare, None
    for size, count in ("small", "10 candidates"), ("large", f"{MANY:,} candidates"):
        yield "rescore.py", count, ["rescore.py", SHIPPED, f"{size}.nbest"], None
    for suffix in "onnx", "vec":
        yield "export.py", f"to .{suffix}", ["export.py", SHIPPED, f"model.{suffix}"], None
    classify = ["task.py", "classify", "train", *one_step, "task.dat", "--data", "labelled.csv"]
    yield "task.py classify train, 1 step", f"{MANY:,} lines", classify, None
    for size, count in ("small", "1 line"), ("large", f"{MANY:,} lines"):
        classify = ["task.py", "classify", "run", "task.dat", f"{size}.txt"]
        yield "task.py classify run", count, classify, None


def run(command: list[object], until: str | None, cpu_time: bool) -> tuple[float, float]:
    """Run a command to its end, or until it prints this text. Return its seconds and peak MB."""
    script, *arguments = map(str, command)
    start, output = time.perf_counter(), []
    with subprocess.Popen(
        [sys.executable, str(ROOT / script), *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    ) as child:
        for line in child.stdout or ():
            output.append(line)
            if until and until in line:
                child.kill()
                break
        _, status, usage = os.wait4(child.pid, 0)
        seconds = usage.ru_utime + usage.ru_stime if cpu_time else time.perf_counter() - start
    has_failed = until not in "".join(output) if until else status != 0
    if has_failed:
        sys.exit(f"{script} failed:\n" + "".join(output[-20:]))
    return seconds, usage.ru_maxrss / 1024


def python_calls(model: Any, lines: list[str]) -> Iterator[tuple[str, str, Callable[[], Any]]]:
    """Yield (what, the input's size, a function that makes the call) for each public call."""
    import utils
    from generate import SHIPPED_MODEL_DEFAULTS

    generate = partial(model.generate, seed=0, quiet=True)
    short, long = "I think that this is right.", " ".join(" ".join(lines).split()[:500])
    texts = {"1 sentence": short, "500 words": long}
    yield "utils.load", "the shipped model", partial(utils.load, SHIPPED)
    yield "utils.save", "the shipped model", partial(utils.save, model, "saved.dat")
    for size, n in ("1 sample", 1), ("100 samples", 100), (f"{MANY:,} samples", MANY):
        yield "model.generate", size, partial(generate, n)
        yield "model.generate, top-p", size, partial(generate, n, **SHIPPED_MODEL_DEFAULTS)
    for width in 5, 100:
        yield "model.generate, beam", f"width {width}", partial(generate, 1, "I think", beam=width)
    for size, text in texts.items():
        yield "model.score", size, partial(model.score, text)
        yield "model.score, after a prompt", size, partial(model.score, short, prompt=text)
        yield "model.next_words", size, partial(model.next_words, text)
        yield "model.inside", size, partial(model.inside, text)
        yield "model.vector", size, partial(model.vector, text)
    for count in 10, MANY // 4:
        some, size = lines[:count], f"{count} lines"
        pairs = [(" ".join(words[:5]), words[5]) for words in map(str.split, some)]
        yield "model.scores", size, partial(lambda some: list(model.scores(some)), some)
        yield "model.perplexity", size, partial(model.perplexity, some)
        yield "model.accuracy", size, partial(model.accuracy, pairs)
    yield "model.perplexity, cache", "100 lines", partial(model.perplexity, lines[:100], cache=500)
    dynamic = partial(model.perplexity, lines[:10], dynamic=True)
    yield "model.perplexity, dynamic", "10 lines", dynamic
    yield "model.neighbours", "1 word", partial(model.neighbours, "Monday")
    yield "model.plot", "1 sentence", partial(model.plot, short, "gates.png")
    yield "utils.train", "100 lines, 1 epoch", partial(utils.train, lines[:100], epochs=1)


def torch_job(model: Any, what: str, call: Any, result: Any) -> tuple[int, dict[str, Any]] | None:
    """Return the number of tokens in a call and PyTorch's options, if PyTorch has the same job."""

    def encode(texts: list[str]) -> list[list[int]]:
        sentences = [sentence for text in texts for sentence in model.split(text)]
        return [[*map(int, model.prefix(words)), model.vocabulary.end] for words in sentences]

    if what in ("model.generate", "model.generate, top-p"):
        options = {name: call.keywords.get(name) for name in ("temperature", "top_p")}
        options = {name: value for name, value in options.items() if value}
        sentences, options["batch"] = encode(result), min(len(result), 100)
    elif what in ("model.score", "model.scores", "model.perplexity"):
        sentences = encode(call.args if what == "model.score" else call.args[0])
        options = {"sentences": sentences}
    else:
        return None
    return sum(len(ids) - 1 for ids in sentences), options


def time_python(lines: list[str], args: argparse.Namespace) -> tuple[list[Wait], float]:
    """Return the waits of the Python calls, and PyTorch's seconds from its start to a sentence."""
    from torch_worker import torch_weights, torch_worker

    import utils

    logging.disable(logging.WARNING)
    clock = time.process_time if args.cpu_time else time.perf_counter

    def timed(call: Callable[[], Any]) -> tuple[float, Any]:
        with redirect_stdout(io.StringIO()):
            start, result = clock(), call()
            return clock() - start, result

    weights, waits, seen = torch_weights(utils.load(SHIPPED)), [], set()
    start_torch = partial(torch_worker, weights, args.torch_python, args.threads, args.cpu_time)
    cpu_start = sum(os.times()[2:4])
    with start_torch() as torch_speed:
        start = time.perf_counter()
        torch_speed(0, batch=1)
        torch_start_up = time.perf_counter() - start
    if args.cpu_time:
        torch_start_up = sum(os.times()[2:4]) - cpu_start

    model = utils.load(SHIPPED)
    with start_torch() as torch_speed:
        torch_speed(0, sentences=[[0, 1]])
        for what, size, call in python_calls(model, lines):
            if not any(word in what for word in args.only):
                continue
            seconds, result = timed(call)
            if what not in seen:
                seen.add(what)
                first, (seconds, _) = seconds, timed(call)
                if first > seconds + REPEAT_SECONDS:
                    waits.append(Wait(what, f"{size}, first use", first))
            times = [seconds]
            while sum(times) < REPEAT_SECONDS:
                times.append(timed(call)[0])
            waits.append(Wait(what, size, median(times)))
            if job := torch_job(model, what, call, result):
                waits[-1].torch_seconds = job[0] / torch_speed(REPEAT_SECONDS, **job[1])
    return waits, torch_start_up


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--torch-python", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--only", nargs="+", default=[""], help="rows whose names have these words")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cpu-time", action="store_true", help="use CPU time, for a busy machine")
    args = parser.parse_args()
    corpus = args.corpus.resolve()
    with corpus.open(newline="", encoding="utf-8") as file:
        texts = (row["body"].split() for row in csv.DictReader(file))
        lines = [" ".join(words[:20]) for words in texts if len(words) >= 10][:MANY]
    if len(lines) < MANY:
        parser.error(f"The corpus needs {MANY:,} rows of at least ten words.")

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(LSTM_THEANO_CACHE=folder, OMP_NUM_THREADS=str(args.threads))
        write_inputs(lines)
        waits = []
        # Commands run before Theano is imported here, since their peak memory includes our own.
        for what, size, command, until in commands(corpus):
            if any(word in what for word in args.only):
                seconds, megabytes = run(command, until, args.cpu_time)
                waits.append(Wait(what, size, seconds, megabytes=megabytes))
        python_waits, torch_start_up = time_python(lines, args)

    print_header("what", "input", "seconds", "PyTorch, seconds", "peak memory, MB")
    for wait in sorted(waits + python_waits, key=lambda wait: -wait.seconds):
        if (wait.what, wait.size) == ("generate.py", "1 sample"):
            wait.torch_seconds = torch_start_up
        theirs = f"{wait.torch_seconds:.3g}" if wait.torch_seconds else ""
        memory = f"{wait.megabytes:.0f}" if wait.megabytes else ""
        print_row(wait.what, wait.size, f"{wait.seconds:.3g}", theirs, memory)


if __name__ == "__main__":
    main()
