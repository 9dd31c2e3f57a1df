"""Train, evaluate and run a tagger, a classifier, a translator or a composer.

task.py tag train --data train.conll --valid valid.conll --output names.dat
task.py tag eval names.dat test.conll
echo "I met Ada in Paris." | task.py tag run names.dat
"""

import argparse
import json
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rnnlab import backend, cli
from rnnlab.checkpoint.format import Checkpoint
from rnnlab.cli.device import ready_device
from rnnlab.errors import UserError
from rnnlab.flags import amount, beam_width, number, seed_or_random
from rnnlab.system.atomic import refuse_to_replace
from rnnlab.text.formats.streaming import lines_as_they_come
from rnnlab.text.music import MAX_STEPS, name_step, read_steps
from rnnlab.text.tokenizers import TOKENIZERS
from rnnlab.training.launch import Launch
from rnnlab.training.planning import add_training_flags
from rnnlab.training.resolving import resolve
from rnntasks.recipes import RECIPES

if TYPE_CHECKING:
    from rnnlab.training.run import Run
    from rnntasks.task_data import TaskData

log = logging.getLogger("rnnlab")

step_count = number(int, lambda n: 0 < n <= MAX_STEPS, f"a whole number from 1 to {MAX_STEPS}")


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__)
    tasks = parser.add_subparsers(dest="task", required=True)
    for name, recipe in RECIPES.items():
        about = f"{recipe.summary.capitalize()}.\nData: {recipe.data}."
        actions = tasks.add_parser(name, help=recipe.summary, description=about).add_subparsers(
            dest="action", required=True
        )
        train = actions.add_parser("train", help="train a model", description=about)
        add_training_flags(train, recipe.default_settings(), recipe.presets, recipe.unused_flags)
        evaluate = actions.add_parser("eval", help="measure a model on data with known answers")
        run = actions.add_parser("run", help="use a model")
        for action in (evaluate, run):
            action.add_argument("model", help=f"a .dat file from task.py {name} train")
            action.add_argument("--encoding", default="utf-8", metavar="NAME", help="of the file")
            cli.add_cell_flag(action)
            if name == "translate":
                action.add_argument(
                    "--beam", type=beam_width, default=5, metavar="N", help="(default: 5)"
                )
        evaluate.add_argument("file", help=recipe.data)
        evaluate.add_argument("--json", action="store_true", help="print one JSON object")
        if name == "classify":
            evaluate.add_argument("--column", metavar="NAME", help="the one that holds the text")
        if name == "translate":
            evaluate.add_argument("--target", metavar="FILE", help="answers the file's lines")
        if name == "tag":
            add_tagging_flags(run)
        if name == "compose":
            evaluate.add_argument("--split", metavar="NAME", help="(default: test)")
            add_composing_flags(run)
        else:
            run.add_argument("file", nargs="?", default="-", help="a text a line (default: stdin)")
        for action in (train, evaluate) if name == "compose" else (train, evaluate, run):
            cli.add_device_flags(action)
    return parser


def add_tagging_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tokenizer",
        choices=[name for name, tokenizer in TOKENIZERS.items() if tokenizer.suits_tasks],
        help="whitespace keeps your own tokens (default: the model's)",
    )
    parser.add_argument("--conll", action="store_true", help="write a word and its tag a line")


def add_composing_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", help="an opening, a step a line: C4 E4 G4, or 60 64 67")
    add("--output", type=Path, metavar="FILE.mid", help="the roll's picture goes beside it")
    add("--overwrite", action="store_true", help="replace those files if they exist")
    add("--steps", type=step_count, default=64, metavar="N", help="how many to add (default: 64)")
    add("--temperature", type=amount, default=1.0, metavar="X", help="below 1 is safer")
    add("--seed", type=seed_or_random, metavar="N|random", help="(default: random)")


def train(args: argparse.Namespace) -> None:
    """As train.py does."""
    with Launch(args, args.task, RECIPES[args.task].plan) as launch:
        from model_table import MODELS
        from rnnlab.training import networks
        from rnnlab.training.run import Run
        from rnntasks.network import require_only_a_cell
        from rnntasks.task_data import TASKS, task_data

        plan, chosen = launch.plan, launch.choose_backend(MODELS)
        settings, model_class = resolve(plan), networks.choose_class(MODELS, plan)
        require_only_a_cell(model_class)
        data = task_data(TASKS[args.task], model_class, plan, settings, chosen)
        data.network.optimizer = networks.choose_optimizer(MODELS, data.network, settings, plan)
        with Run(launch, settings, data) as run:
            step = run.mpi_step or data.network.step
            for _ in run.epochs():
                for batch in run.batches():
                    run.record(step(batch, run.rate, settings.optimization.decay, run.dropout_seed))
                    if run.report_is_due():
                        report(data, run)
                if run.epoch_needs_report():
                    report(data, run)


def report(data: "TaskData", run: "Run") -> None:
    with run.reporting() as figures:
        line, error = f"Epoch {figures['epoch']}: loss {figures['loss']:.4f}", None
        if data.validates:
            figures |= data.held_out_figures()
            error = figures["valid_loss"]
            line += f", validation loss {error:.4f}"
            if name := data.task.stops_on:
                line += f", {name} {figures[f'valid_{name}']:.4f}"
                error = (
                    1e-6 * error - figures[f"valid_{name}"]
                )  # the loss breaks ties, as at F1 = 0
        run.print(line)
        # The loss above is a mean over past steps, which may since have been ruined or mended.
        run.save(data.training_loss(), error)


def load(args: argparse.Namespace) -> Any:
    checkpoint = Checkpoint.load(args.model, args.task)
    if (args.task, args.action) == ("compose", "run"):
        backend.start("cpu", compiler=False)  # it runs in NumPy
    else:
        backend.start(args.device)
        from model_table import MODELS

        ready_device(MODELS, args.threads)
    from rnntasks.task_data import TASKS

    task: Any = TASKS[args.task].restore(checkpoint, args.model, args.cell)
    if "beam" in args:
        task.beam = args.beam
    if (args.task, args.action) == ("tag", "run"):
        task.conll = args.conll
        if args.tokenizer:
            task.use_tokenizer(args.tokenizer)
    return task


def evaluate(args: argparse.Namespace) -> None:
    task = load(args)
    from rnntasks.base import Reading

    if getattr(args, "split", None) and task.has_splits(args.file, args.encoding) is False:
        raise UserError(f"--split has no effect: {args.file} has no named splits.")
    names = ("encoding", "column", "split", "target")
    options = {name: getattr(args, name) for name in names if getattr(args, name, None)}
    figures = task.evaluate(task.read_some(args.file, Reading(task.tokenizer, **options)))
    print(json.dumps(figures) if args.json else "\n".join(as_lines(task.worth_reading(figures))))


def as_lines(figures: dict[str, Any]) -> Iterator[str]:
    def show(name: str, value: object) -> str:
        return f"{name}: {value:.4f}" if isinstance(value, float) else f"{name}: {value}"

    for name, value in figures.items():
        if isinstance(value, dict):
            yield f"{name}:"
            for kind, row in value.items():
                yield f"  {kind}\t" + "  ".join(show(*item) for item in row.items())
        else:
            yield show(name, value)


def answer(args: argparse.Namespace) -> None:
    """A line out for each line in, and a blank one for a blank one."""
    task = load(args)
    for chunk in lines_as_they_come(args.file, args.encoding):
        texts = [task.tokenizer.encode_line(line, args.file, number) for number, line in chunk]
        answers = iter(task.answer([words for words in texts if words]))
        for words in texts:
            print(next(answers) if words else "")
        sys.stdout.flush()


def compose(args: argparse.Namespace) -> None:
    from rnntasks.midi import write_midi, write_roll

    if not args.file and args.encoding != "utf-8":
        raise UserError("--encoding has no effect without a file that gives an opening.")
    args.seed = cli.chosen_seed(args.seed)
    midi = args.output or Path(f"{Path(args.model).stem}-{args.seed}.mid")
    if not midi.name or midi.suffix.lower() not in (".mid", ".midi"):
        raise UserError(f"--output {midi} must end in .mid.")
    roll = midi.with_suffix(".png")
    refuse_to_replace([midi, roll], [args.model, args.file], overwrite=args.overwrite)
    opening = read_steps(args.file, args.encoding) if args.file else []
    piece = load(args).compose(opening, args.steps, args.temperature, args.seed)
    write_midi(piece, midi)
    write_roll(piece, roll)
    log.info("Wrote %s and %s", midi, roll)
    print(*map(name_step, piece), sep="\n")


@cli.command()
def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)
    run = compose if args.task == "compose" else answer
    {"train": train, "eval": evaluate, "run": run}[args.action](args)


if __name__ == "__main__":
    main()
