"""Set runs side by side: the settings that differ, their size, perplexity and speed.

compare.py a.dat b.dat                  a row for each; runs that differ only in seed share one
compare.py a.dat b.dat --data new.txt   score them all, and test each against the best
compare.py a.dat                        describe one model
"""

import argparse
import json
from pathlib import Path

import numpy as np

from rnnlab import cli
from rnnlab.checkpoint.format import Json
from rnnlab.checkpoint.outputs import Outputs
from rnnlab.cli.device import start_device
from rnnlab.comparison.bootstrap import ratio_interval
from rnnlab.comparison.runs import Run, describe, differing, grouped, mean_and_spread, rows_of
from rnnlab.errors import UserError
from rnnlab.inference import picture
from rnnlab.inference.curves import curves
from rnnlab.system.atomic import refuse_to_replace
from rnnlab.text.formats.readers import FORMATS, read_records
from rnnlab.training.settings import Settings

APART = "Its vocabulary or held-out text is its own, so compare perplexities only within it."
FOR_DATA = ("format", "column", "encoding", "cell", "device", "threads")


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", type=Path, metavar="FILE.dat")
    add("--json", action="store_true", help="print one JSON object for each row")
    add("--plot", metavar="FILE.png", help="draw their held-out losses")
    add("--overwrite", action="store_true", help="replace that picture if it exists")
    add("--data", metavar="FILE", help="a text to score, which none of them has learnt from")
    add("--format", choices=FORMATS, help="as for train.py")
    add("--column", metavar="NAME", help="as for train.py")
    add("--encoding", default="utf-8", metavar="NAME", help="as for train.py")
    add("--cell", action="append", metavar="FILE.py:CLASS", help="once for each cell of yours")
    cli.add_device_flags(parser)
    return parser


def losses_of(run: Run, args: argparse.Namespace, texts: list[str]) -> tuple[np.ndarray, ...]:
    """Each line's loss, with all unknown words as one as in training, and its tokens."""
    import utils

    named = {choice.rpartition(":")[2]: choice for choice in args.cell or ()}
    model = utils.load(run.path, cell=named.get(run.settings["cell"].rpartition(":")[2]))
    scores = [score for score in model.scores(texts, unknown_penalty=0) if score.is_counted]
    if not scores:
        raise UserError(f"{args.data} has no text to score.")
    return np.array([-s.logprob for s in scores]), np.array([s.tokens for s in scores])


def scored(rows: list[list[Run]], args: argparse.Namespace, texts: list[str]) -> list[Json]:
    results = [[losses_of(run, args, texts) for run in row] for row in rows]
    tokens = results[0][0][1]
    losses = [np.array([by_line for by_line, _ in row]) for row in results]
    best, figures = min(losses, key=np.mean), []
    for own in losses:
        interval = None if own is best else ratio_interval(own, best, tokens)
        verdict = "too few lines to tell" if interval is None else "within noise"
        verdict = "best" if own is best else "worse" if interval and interval[0] > 1 else verdict
        perplexities = np.exp(own.sum(axis=1) / tokens.sum()).tolist()
        figures.append(mean_and_spread("data_perplexity", perplexities))
        figures[-1] |= {"ratio_to_best": interval, "verdict": verdict}
    return figures


def as_cells(row: Json) -> dict[str, str]:
    def shown(name: str, form: str) -> str:
        figures = row[name], row.get(f"{name}_spread")
        return " ± ".join(format(figure, form) for figure in figures if figure is not None)

    seeds = len(row["files"])
    cells = {
        "run": row["files"][0] + f" and {seeds - 1} more" * (seeds > 1),
        "settings": " ".join(f"{name}={value}" for name, value in row["settings"].items()),
        "parameters": shown("parameters", ","),
        "held-out perplexity": shown("perplexity", ".2f"),
        "seconds": shown("seconds", ",.0f"),
        "tokens/s": shown("tokens_per_second", ",.0f"),
    }
    if "verdict" in row:
        interval = " to ".join(f"{ratio - 1:+.1%}" for ratio in row["ratio_to_best"] or ())
        cells["on --data"] = shown("data_perplexity", ".2f")
        cells["against the best"] = row["verdict"] + f" ({interval})" * bool(interval)
    return cells


def print_table(rows: list[dict[str, str]]) -> None:
    """In Markdown."""
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    cells = [[" ".join(row[name].replace("|", r"\|").split()) for name in names] for row in rows]
    widths = [max(map(len, column)) for column in zip(names, *cells, strict=True)]
    for line in (names, ["-" * width for width in widths], *cells):
        print("|", " | ".join(map(str.ljust, line, widths)), "|")


def draw(tables: list[list[Run]], path: Path) -> None:
    if len(tables) > 1:
        raise UserError("--plot needs runs with the same vocabulary and held-out text.")
    key = "valid_loss" if tables[0][0].held_out else "loss"
    lines = {str(row[0].path): [(r.history, key) for r in row] for row in rows_of(tables[0])}
    if not any(run.history for run in tables[0]):
        raise UserError("--plot needs the files that training wrote, which hold its reports.")
    picture.save(curves(lines), path)


@cli.command()
def main(argv: list[str] | None = None) -> None:
    parser = make_parser()
    args = parser.parse_intermixed_args(argv)
    parser.refuse_idle(args, [] if args.data else FOR_DATA, "without --data")
    parser.refuse_idle(args, [] if args.plot else ["overwrite"], "without --plot")
    plot = args.plot and picture.picture_file(args.plot)
    refuse_to_replace([plot] if plot else [], [*args.models, args.data], overwrite=args.overwrite)
    # As `models/*.dat` would name them, a run's two checkpoints are one run.
    paths = [
        p
        for p in dict.fromkeys(args.models)
        if Outputs.beside(p).best not in set(args.models) - {p}
    ]
    runs, texts = list(map(Run.read, paths)), []
    tables = grouped(runs, lambda run: (run.tokens, run.held_out))
    if plot:
        draw(tables, plot)
    if args.data:
        how = {name: getattr(args, name) for name in ("format", "column", "encoding")}
        texts = [record.document() for _, record in read_records([args.data], **how)]
        start_device(args.device, args.threads)
        tables = grouped(runs, lambda run: run.tokens)

    defaults = json.loads(json.dumps(Settings.of({}).choices()))
    own = [name for name, value in runs[0].settings.items() if value != defaults.get(name)]
    names = differing(runs) if len(runs) > 1 else ["cell", *(n for n in own if n != "text")]
    for number, table in enumerate(tables, 1):
        rows = [describe(row, names) | {"table": number} for row in rows_of(table)]
        if len({run.held_out for run in table}) > 1:  # on other texts, so only --data compares
            rows = [row | mean_and_spread("perplexity", []) for row in rows]
        if args.data:
            rows = list(map(dict.__or__, rows, scored(rows_of(table), args, texts)))
        if args.json:
            print(*map(json.dumps, rows), sep="\n")
        elif len(runs) == 1:
            cells = as_cells(rows[0]) | {"words": f"{runs[0].words:,}", "against the best": ""}
            print(*(f"{name}: {value}" for name, value in cells.items() if value), sep="\n")
        else:
            if len(tables) > 1:
                print(
                    "\n" * (number > 1) + f"Table {number}, of {table[0].words:,} words. {APART}\n"
                )
            print_table(list(map(as_cells, rows)))


if __name__ == "__main__":
    main()
