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
from rnnlab.checks import NumberRange, beam_width, non_negative_float, seed_or_random
from rnnlab.cli.device import set_up_device
from rnnlab.errors import UserError
from rnnlab.system.atomic import check_outputs_are_safe
from rnnlab.text.formats.streaming import stream_lines
from rnnlab.text.music import MAX_STEPS, name_step, read_steps
from rnnlab.text.tokenizers import TOKENIZERS
from rnnlab.training import averaging, run_setup, schedule
from rnnlab.training.checkpointer import Checkpointer
from rnnlab.training.config import Config
from rnnlab.training.dataset import BatchLoader, Evaluation
from rnnlab.training.display import Display
from rnnlab.training.divergence import LossMonitor
from rnnlab.training.evaluation import evaluate
from rnnlab.training.resuming import load_state
from rnnlab.training.runtime import Runtime
from rnnlab.training.state import TrainingState
from rnntasks.recipes import RECIPES

if TYPE_CHECKING:
    from rnntasks.task_data import TaskData

log = logging.getLogger("rnnlab")

step_count = NumberRange(int, at_least=1, at_most=MAX_STEPS)


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__)
    tasks = parser.add_subparsers(dest="task", required=True)
    for name, recipe in RECIPES.items():
        about = f"{recipe.summary.capitalize()}.\nData: {recipe.data}."
        actions = tasks.add_parser(name, help=recipe.summary, description=about).add_subparsers(
            dest="action", required=True
        )
        train = actions.add_parser("train", help="train a model", description=about)
        run_setup.add_training_flags(train, recipe.defaults, recipe.presets, recipe.unused_flags)
        evaluation = actions.add_parser("eval", help="measure a model on data with known answers")
        run = actions.add_parser("run", help="use a model")
        for action in (evaluation, run):
            action.add_argument("model", help=f"a .dat file from task.py {name} train")
            action.add_argument(
                "--encoding", default="utf-8", metavar="NAME", help="the input file's encoding"
            )
            cli.add_cell_flag(action)
            if name == "translate":
                action.add_argument(
                    "--beam",
                    type=beam_width,
                    default=5,
                    metavar="N",
                    help="beam width (default: 5)",
                )
        evaluation.add_argument("file", help=recipe.data)
        evaluation.add_argument("--json", action="store_true", help="print one JSON object")
        if name == "classify":
            evaluation.add_argument("--column", metavar="NAME", help="the column with the text")
        if name == "translate":
            evaluation.add_argument("--target", metavar="FILE", help="has each line's translation")
        if name == "tag":
            add_tagging_flags(run)
        if name == "compose":
            evaluation.add_argument(
                "--split", metavar="NAME", help="the part of the file (default: test)"
            )
            add_composing_flags(run)
        else:
            run.add_argument(
                "file", nargs="?", default="-", help="one text per line (default: stdin)"
            )
        for action in (train, evaluation) if name == "compose" else (train, evaluation, run):
            cli.add_device_flags(action)
    return parser


def add_tagging_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tokenizer",
        choices=[name for name, tokenizer in TOKENIZERS.items() if tokenizer.suits_tasks],
        help="whitespace keeps your own tokens (default: the model's)",
    )
    parser.add_argument(
        "--conll", action="store_true", help="write each word and its tag on a line"
    )


def add_composing_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", help="an opening, one step per line: C4 E4 G4, or 60 64 67")
    add("--output", type=Path, metavar="FILE.mid", help="a piano roll is drawn beside it")
    add("--overwrite", action="store_true", help="replace those files if they exist")
    add("--steps", type=step_count, default=64, metavar="N", help="time steps to add (default: 64)")
    add(
        "--temperature",
        type=non_negative_float,
        default=1.0,
        metavar="X",
        help="lower is more predictable",
    )
    add("--seed", type=seed_or_random, metavar="N|random", help="(default: random)")


def prepare(config: Config, runtime: Runtime) -> tuple["TaskData", Config]:
    """Read the data and build the model. Return the dataset, which holds both, and the config."""
    runtime.start_theano()  # Theano's device must be chosen before the next three imports.
    from model_table import MODELS
    from rnnlab.training import networks
    from rnntasks.task_data import TASKS, load_task_data

    chosen_backend = runtime.choose_backend(MODELS, config)
    model_class = networks.choose_class(MODELS, config)
    data = load_task_data(TASKS[runtime.args.task], model_class, config, chosen_backend)
    data.network.optimizer = networks.choose_optimizer(MODELS, data.network, config)
    return data, run_setup.finalize_config(config, data)


def train(data: "TaskData", config: Config, runtime: Runtime) -> None:
    """Run the training loop. It has the same parts as the one in train.py, which explains them."""
    network = data.network
    state = load_state(data, config, runtime)
    step = runtime.compile_step(network)
    loader = BatchLoader(data, state, config.run.seed, runtime.world)
    monitor = LossMonitor(data, state, runtime.world)
    checkpoints = Checkpointer(data, monitor, config, runtime)
    runtime.defer_signals()

    with checkpoints, Display(data, monitor, config, runtime, checkpoints.run_name) as display:
        while True:
            if schedule.report_is_due(state, config):
                monitor.flush_and_check()
                with averaging.use_averaged_weights(network):
                    result = runtime.run_on_rank0(report, data, state, config, display)
                state.add_report(result.metrics, result.train_loss)
                schedule.react_to_validation(state, config, result.valid_error)
                checkpoints.save_report(result)
            if schedule.stop_reason(state, config):
                break

            if runtime.stop_requested(state):
                checkpoints.save_and_exit()
            if checkpoints.save_is_due():
                checkpoints.save_latest()

            with state.timer():
                batch = loader.next_batch()
                learning_rate = schedule.learning_rate_at(state, config)
                loss = step(batch.arrays, learning_rate, config.optimization.decay, batch.seed)
                state.count_step(batch.sentences, batch.tokens)
                averaging.update_average(network, state)
            monitor.record(loss, batch.tokens)
            monitor.check_periodically()
            display.show_progress(learning_rate)
        monitor.check_final_loss()


def report(data: "TaskData", state: TrainingState, config: Config, display: Display) -> Evaluation:
    """Evaluate the model, and print one line with its losses and the task's main metric."""
    result = evaluate(data, state, config)
    metrics = result.metrics
    line = f"Epoch {metrics['epoch']}: loss {metrics['loss']:.4f}"
    if data.has_validation:
        line += f", validation loss {metrics['valid_loss']:.4f}"
        if name := data.task.selection_metric:
            line += f", {name} {metrics[f'valid_{name}']:.4f}"
    display.show_report(metrics, [line])
    return result


def train_command(args: argparse.Namespace) -> None:
    """Train a model for the task that the command line names."""
    recipe = RECIPES[args.task]
    recipe.check_flags(args)
    with Runtime(args) as runtime:
        config = run_setup.load_config(runtime, args.task, recipe.presets, recipe.defaults)
        with runtime.world.rank0_first():
            data, config = prepare(config, runtime)
        train(data, config, runtime)


def load(args: argparse.Namespace) -> Any:
    """Start Theano, and return the saved tagger, classifier, translator or composer."""
    checkpoint = Checkpoint.load(args.model, args.task)
    if (args.task, args.action) == ("compose", "run"):
        backend.start("cpu", compiler=False)  # Composing runs in NumPy.
    else:
        backend.start(args.device)
        from model_table import MODELS

        set_up_device(MODELS, args.threads)
    from rnntasks.task_data import TASKS

    task: Any = TASKS[args.task].restore(checkpoint, args.model, args.cell)
    if "beam" in args:
        task.beam = args.beam
    if (args.task, args.action) == ("tag", "run"):
        task.conll = args.conll
        if args.tokenizer:
            task.use_tokenizer(args.tokenizer)
    return task


def eval_command(args: argparse.Namespace) -> None:
    """Print a saved model's metrics on a file with known answers."""
    task = load(args)
    from rnntasks.base import ReadOptions

    if getattr(args, "split", None) and task.has_splits(args.file, args.encoding) is False:
        raise UserError(f"--split has no effect: {args.file} has no named splits.")
    names = ("encoding", "column", "split", "target")
    options = {name: getattr(args, name) for name in names if getattr(args, name, None)}
    metrics = task.evaluate(task.read_nonempty(args.file, ReadOptions(task.tokenizer, **options)))
    print(
        json.dumps(metrics) if args.json else "\n".join(as_lines(task.printable_metrics(metrics)))
    )


def as_lines(metrics: dict[str, Any]) -> Iterator[str]:
    """Yield the metrics as lines of text. A nested dict becomes an indented table."""

    def show(name: str, value: object) -> str:
        return f"{name}: {value:.4f}" if isinstance(value, float) else f"{name}: {value}"

    for name, value in metrics.items():
        if isinstance(value, dict):
            yield f"{name}:"
            for kind, row in value.items():
                yield f"  {kind}\t" + "  ".join(show(*item) for item in row.items())
        else:
            yield show(name, value)


def run_command(args: argparse.Namespace) -> None:
    """Print the model's answer for each line of input. A blank line gets a blank answer."""
    task = load(args)
    for chunk in stream_lines(args.file, args.encoding):
        texts = [task.tokenizer.encode_line(line, args.file, number) for number, line in chunk]
        answers = iter(task.answer([words for words in texts if words]))
        for words in texts:
            print(next(answers) if words else "")
        sys.stdout.flush()


def compose_command(args: argparse.Namespace) -> None:
    """Sample a piece of music, save it as MIDI and as a picture, and print its notes."""
    from rnntasks.midi import write_midi, write_roll

    if not args.file and args.encoding != "utf-8":
        raise UserError("--encoding has no effect without a file that gives an opening.")
    args.seed = cli.chosen_seed(args.seed)
    midi = args.output or Path(f"{Path(args.model).stem}-{args.seed}.mid")
    if not midi.name or midi.suffix.lower() not in (".mid", ".midi"):
        raise UserError(f"--output {midi} must end in .mid.")
    roll = midi.with_suffix(".png")
    check_outputs_are_safe([midi, roll], [args.model, args.file], overwrite=args.overwrite)
    opening = read_steps(args.file, args.encoding) if args.file else []
    piece = load(args).compose(opening, args.steps, args.temperature, args.seed)
    write_midi(piece, midi)
    write_roll(piece, roll)
    log.info("Wrote %s and %s", midi, roll)
    print(*map(name_step, piece), sep="\n")


@cli.command()
def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)
    run = compose_command if args.task == "compose" else run_command
    {"train": train_command, "eval": eval_command, "run": run}[args.action](args)


if __name__ == "__main__":
    main()
