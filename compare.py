"""Compare runs: the settings that differ, and each one's size, perplexity and speed.

compare.py a.dat b.dat                  a row for each; runs that differ only in seed share one
compare.py a.dat b.dat --data new.txt   score them all, and test each against the best
compare.py a.dat                        describe one model, with the command that repeats its run
"""

import argparse
import json
import logging
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rnnlab import backend, cli
from rnnlab.checkpoint.format import Json
from rnnlab.cli.device import set_up_device
from rnnlab.comparison.markdown import print_table
from rnnlab.comparison.ranking import LineScores, rank_rows
from rnnlab.comparison.repeat_commands import repeat_commands
from rnnlab.comparison.runs import (
    BITS,
    DIGESTS,
    SavedRun,
    describe,
    differing_settings,
    grouped,
    mean_and_spread,
    read_runs,
    rows_of,
)
from rnnlab.errors import UserError
from rnnlab.inference import picture
from rnnlab.inference.curves import plot_panels
from rnnlab.inference.options import ScoringOptions
from rnnlab.system.atomic import check_outputs_are_safe
from rnnlab.text.formats.readers import FORMATS, Record, read_records
from rnnlab.text.formats.streaming import stream_records
from rnnlab.text.spool import text_for_tokenizer
from rnnlab.training.settings import Settings
from score import format_to_read

if TYPE_CHECKING:
    from rnnlab.inference.text_model import TextModel

log = logging.getLogger("rnnlab")

SEPARATE_TABLE_NOTE = (
    "Its vocabulary or held-out text is its own, so compare perplexities only within it."
)
PAIRS_TABLE_NOTE = "Its models score each text given its prompt, so compare only within it."
UNKNOWN_WORDS_NOTE = (
    "On --data, all unknown words count as one, as in training. "
    "score.py's first figure has the unknown-word penalty, unless given --unknown-penalty 0."
)
DATA_FLAGS = ("format", "column", "encoding", "cell", "device", "threads")


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", type=Path, metavar="FILE.dat")
    add("--json", action="store_true", help="print one JSON object for each row")
    add("--plot", metavar="FILE.png", help="draw their held-out losses")
    add("--overwrite", action="store_true", help="replace that picture if it exists")
    add("--data", metavar="FILE", help="a text to score, which none of them was trained on")
    add("--format", choices=FORMATS, help="as for train.py")
    add("--column", metavar="NAME", help="as for train.py")
    add("--encoding", default="utf-8", metavar="NAME", help="as for train.py")
    add("--cell", action="append", metavar="FILE.py:CLASS", help="once for each custom cell")
    cli.add_device_flags(parser)
    return parser


def load_model(run: SavedRun, choices: list[str]) -> "TextModel":
    """Return a run's model, loaded with whichever of the --cell `choices` fits its checkpoint.

    The class's name is not enough, since two files may define classes with the same name.
    """
    import utils

    def similarity(choice: str | None) -> tuple[bool, bool, bool]:
        saved, given = (Path(name or "").name for name in (run.settings["cell"], choice))
        return saved == given, saved.split(":")[-1] == given.split(":")[-1], choice is None

    cells = {choice: utils.MODELS.choose(choice) for choice in choices} | {None: None}
    nearest, errors = sorted(cells, key=similarity, reverse=True), []
    if choices and not run.fingerprint and similarity(nearest[0]) == similarity(nearest[1]):
        raise UserError(
            f"{run.path} has no fingerprint to tell {nearest[0]} from {nearest[1]}. Save it again "
            "from Python, with utils.save(utils.load(FILE, cell=...), FILE)."
        )
    for choice in nearest:
        try:
            return utils.load(run.path, cell=cells[choice])
        except UserError as error:
            errors.append(error)
    raise errors[0]


@cache  # --data may be a pipe, which can be read only once.
def read_data_records(path: str, usual_column: str | None, **how: Any) -> list[Record]:
    """Return all records of --data. `usual_column` is the column that the model was trained on."""
    if Path(path).is_dir():
        return [record for _, record in read_records([path], **how)]
    return list(chain.from_iterable(stream_records(path, usual_column=usual_column, **how)))


def records_for(model: "TextModel", args: argparse.Namespace) -> list[Record]:
    """Return the records of --data, read in the way that score.py would for this model."""
    prompts = model.reading.get("prompt_column")
    score_args = argparse.Namespace(**vars(args), file=args.data, ids=False, prompt_column=prompts)
    return read_data_records(
        args.data,
        model.reading.get("column"),
        format=format_to_read(model, score_args),
        column=args.column,
        encoding=args.encoding,
        long_lines=model.tokenizer.running,
        prompt_column=prompts,
    )


def score_run(run: SavedRun, args: argparse.Namespace) -> LineScores:
    """Return one model's loss on each line of --data."""
    from rnnlab.inference.continuations import read_pair, score_continuations

    model = load_model(run, args.cell or [])
    scorer, records = model.scorer(ScoringOptions(unknown_penalty=0)), records_for(model, args)
    if model.has_prompts:
        pairs = [read_pair(model, record, args.data) for record in records if record.text.strip()]
        scores = score_continuations(scorer, pairs)
    else:
        texts = [text_for_tokenizer(model.tokenizer, record) for record in records]
        scores = [s for s in scorer([(text, model.split(text)) for text in texts]) if s.is_counted]
    if not scores:
        raise UserError(f"{args.data} has no text to score.")
    losses, tokens = np.array([(-s.logprob, s.tokens) for s in scores]).T
    return LineScores(losses, tokens, [model.text_size(s.text) for s in scores])


def score_rows(rows: list[list[SavedRun]], args: argparse.Namespace) -> list[Json]:
    """Score all runs on --data. Return each table row's metrics and how it compares to the best."""
    results = [[score_run(run, args) for run in row] for row in rows]
    return rank_rows(results, args.data, by_byte=len({row[0].tokens for row in rows}) > 1)


def as_cells(row: Json) -> dict[str, str]:
    """Return one row of the comparison table as {column heading: formatted value}."""

    def shown(name: str, form: str) -> str:
        numbers = row[name], row.get(f"{name}_spread")
        return " ± ".join(format(figure, form) for figure in numbers if figure is not None)

    seeds = len(row["files"])
    cells = {
        "run": row["files"][0] + f" and {seeds - 1} more" * (seeds > 1),
        "settings": " ".join(f"{name}={value}" for name, value in row["settings"].items()),
        "parameters": shown("parameters", ","),
        "held-out perplexity": shown("perplexity", ".2f"),
        "held-out cost of its objective": shown("cost", ".4f"),
        "bits per character": shown("bits_per_character", ".4f"),
        "bits per byte": shown("bits_per_byte", ".4f"),
        "seconds": shown("seconds", ",.0f"),
        "tokens/s": shown("tokens_per_second", ",.0f"),
    }
    if "verdict" in row:
        interval = " to ".join(f"{ratio - 1:+.1%}" for ratio in row["ratio_to_best"] or ())
        cells["on --data, unknown words as one"] = shown("data_perplexity", ".2f")
        if "data_lines_changed" in row:
            cells["on --data, bits per character"] = shown("data_bits_per_character", ".4f")
            cells["on --data, bits per byte"] = shown("data_bits_per_byte", ".4f")
            cells["lines that its tokenizer changes"] = str(row["data_lines_changed"] or "")
        cells["against the best"] = (row["verdict"] or "") + f" ({interval})" * bool(interval)
    return cells


def draw(tables: list[list[SavedRun]], path: Path) -> None:
    """Save a picture of the loss curves, with one panel for each group of comparable runs."""
    panels = []
    for table in tables:
        key = "valid_loss" if table[0].held_out else "loss"
        rows = rows_of([run for run in table if run.history])
        panels += [{str(row[0].path): [(r.history, key) for r in row] for row in rows}] * bool(rows)
    for run in (run for table in tables for run in table if not run.history):
        log.warning("%s holds no reports of training, so it has no curve.", run.path)
    if panels:
        picture.save(plot_panels(*panels), path)
    else:
        log.warning("%s was not written. Train a model first.", path)


@cli.command()
def main(argv: list[str] | None = None) -> None:
    parser = make_parser()
    args = parser.parse_intermixed_args(argv)
    parser.refuse_unused(args, [] if args.data else DATA_FLAGS, "without --data")
    parser.refuse_unused(args, [] if args.plot else ["overwrite"], "without --plot")
    plot = args.plot and picture.picture_file(args.plot)
    check_outputs_are_safe(
        [plot] if plot else [], [*args.models, args.data], overwrite=args.overwrite
    )
    runs = read_runs(args.models)
    if plot:
        draw(grouped(runs, lambda run: (run.tokens, run.held_out)), plot)
    # A model of pairs has seen the prompt, so its loss cannot be compared with a plain model's.
    tables = grouped(
        runs, lambda run: (run.has_prompts, run.held_out_text or (run.tokens, run.held_out))
    )
    if args.data:
        read_data_records.cache_clear()
        backend.start(args.device)
        from model_table import MODELS

        set_up_device(MODELS, args.threads)
        tables = grouped(runs, lambda run: (run.has_prompts, run.has_subwords or run.tokens))

    defaults = json.loads(json.dumps(Settings.from_dict({}).to_dict()))
    own = [name for name, value in runs[0].settings.items() if value != defaults.get(name)]
    names = (
        differing_settings(runs)
        if len(runs) > 1
        else ["cell", *(n for n in own if n not in DIGESTS)]
    )
    for number, table in enumerate(tables, 1):
        rows = [describe(row, names) | {"table": number} for row in rows_of(table)]
        # Hide perplexities, which cannot be compared across vocabularies or held-out texts.
        if len({(run.tokens, run.held_out) for run in table}) > 1:
            rows = [row | mean_and_spread("perplexity", []) for row in rows]
        if len({run.held_out_text for run in table}) > 1:
            rows = [
                row | mean_and_spread(BITS[0], []) | mean_and_spread(BITS[1], []) for row in rows
            ]
        if len(runs) == 1:
            rows[0] |= (again := repeat_commands(runs[0]))
        if args.data:
            rows = list(map(dict.__or__, rows, score_rows(rows_of(table), args)))
        if args.json:
            print(*map(json.dumps, rows), sep="\n")
        elif len(runs) == 1:
            cells = as_cells(rows[0]) | {"words": f"{runs[0].words:,}"}
            cells |= {"release": again["release"], "command": " && ".join(again["commands"])}
            print(*(f"{name}: {value}" for name, value in cells.items() if value), sep="\n")
        else:
            if len(tables) > 1:
                note = PAIRS_TABLE_NOTE if table[0].has_prompts else SEPARATE_TABLE_NOTE
                heading = f"Table {number}, of {table[0].words:,} words. {note}\n"
                print("\n" * (number > 1) + heading)
            print_table(list(map(as_cells, rows)))
    if args.data:
        log.info(UNKNOWN_WORDS_NOTE)


if __name__ == "__main__":
    main()
