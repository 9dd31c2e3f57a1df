"""Train a word-level language model, printing a report and saving it as it goes.

train.py                          the blog's comments, in batches of 32
train.py --preset blog            the blog's experiment exactly
train.py --preset fast            the best model that a few epochs give
train.py --data mine.csv          your own text: CSV, JSON, subtitles, plain, or a folder
train.py --resume models/X.dat    continue a run that was stopped
"""

from rnnlab import cli
from rnnlab.inference.text_model import TextModel
from rnnlab.text.vocabulary import END, START
from rnnlab.training import averaging, reading, run_setup, schedule
from rnnlab.training.checkpointer import Checkpointer
from rnnlab.training.config import Config
from rnnlab.training.dataset import BatchLoader, Evaluation
from rnnlab.training.display import Display
from rnnlab.training.divergence import LossMonitor
from rnnlab.training.evaluation import evaluate, report_test_metrics
from rnnlab.training.fitted_defaults import fit_defaults
from rnnlab.training.pair_data import make_dataset
from rnnlab.training.resuming import load_state
from rnnlab.training.runtime import Runtime
from rnnlab.training.state import TrainingState
from rnnlab.training.text_data import TextDataset


def prepare(config: Config, runtime: Runtime) -> tuple[TextDataset, Config]:
    """Read the text and build the model. Return the dataset, which holds both, and the config."""
    runtime.start_theano()  # This sets Theano's device, so it must precede the next imports.
    from model_table import MODELS
    from rnnlab.training import networks

    backend = runtime.choose_backend(MODELS, config)  # CPU or GPU kernels, or plain Theano
    model_class = networks.choose_class(MODELS, config)  # LSTM_Theano, or the class of --cell
    config = networks.adapt_preset(config, model_class)

    # The text's size sets the default epochs, batch size and (for RMSprop only) learning rate.
    text = reading.read_and_tokenize(config)
    config = fit_defaults(config, text.size, model_class, runtime.has_cpu_kernels)

    vocabulary = reading.choose_vocabulary(text, config)  # by default, the most common words
    train_set = text.train.encode(vocabulary, first=START, last=END)  # each sentence as word ids

    if config.checkpoint:  # from --resume or --init-from
        network = networks.restore(MODELS, model_class, config, vocabulary, text, backend)
    else:
        keywords, vectors = networks.model_keywords(config, vocabulary, train_set)  # sizes, options
        network = model_class(len(vocabulary), **keywords, seed=config.run.seed, backend=backend)
        networks.initialize_embedding(network, config, vectors)  # if a flag or preset asks for it
    network.optimizer = networks.choose_optimizer(MODELS, network, config)
    model = TextModel(network, vocabulary, text.tokenizer, config.data.stream)

    data = make_dataset(model, config.data, text, train_set)  # sentences, a stream, or pairs
    return data, run_setup.finalize_config(config, data)


def train(data: TextDataset, config: Config, runtime: Runtime) -> Checkpointer:
    """Run the training loop. Return the checkpointer, which can restore the best weights."""
    network = data.network
    state = load_state(data, config, runtime)  # the epoch, step and history; new unless --resume
    data.model.history = state.history
    step = runtime.compile_step(network)  # does the forward pass, backward pass and update
    loader = BatchLoader(data, state, config.run.seed, runtime.world)
    monitor = LossMonitor(data, state, runtime.world)  # Its checks raise if training diverges.
    # Checkpoints store a hash of the functions in `code`, so that compare.py notices edits to them.
    checkpoints = Checkpointer(data, monitor, config, runtime, code=[prepare, train])
    runtime.defer_signals()  # From here on, Ctrl-C never interrupts a step or a save.

    with checkpoints, Display(data, monitor, config, runtime, checkpoints.run_name) as display:
        while True:
            # Evaluate and save each epoch or 100,000 sentences (see --print-every), and at the end.
            if schedule.report_is_due(state, config):
                monitor.flush_and_check()
                with averaging.use_averaged_weights(network):  # a no-op without --average
                    result = runtime.run_on_rank0(report, data, state, config, display)
                state.add_report(result.metrics, result.train_loss)
                # An epoch with no improvement may cut the learning rate, or count against patience.
                schedule.react_to_validation(state, config, result.valid_error)
                checkpoints.save_report(result)  # Save the latest model, and any new best one.
                if runtime.call_on_report(state, config):  # true if utils.train's callback stops
                    break
            if schedule.stop_reason(state, config):  # --epochs, --patience or --max-sentences
                break

            if runtime.stop_requested(state):  # true after Ctrl-C or SIGTERM, or at --pause-at
                checkpoints.save_and_exit()  # --resume continues the run exactly from here.
            if checkpoints.save_is_due():  # by default once a minute, in case of a crash
                checkpoints.save_latest()

            with state.timer():  # Take one training step, and time it for the reported speed.
                batch = loader.next_batch()  # the words x, and as targets y the words that follow
                # The batch's scale is 1, or its relative length under --vary-window --mean-loss.
                learning_rate = schedule.learning_rate_at(state, config) * batch.learning_rate_scale
                # `decay` is RMSprop's, for its mean squared gradient. `seed` draws dropout masks.
                loss = step(batch.arrays, learning_rate, config.optimization.decay, batch.seed)
                state.count_step(batch.sentences, batch.tokens)
                averaging.update_average(network, state)
            monitor.record(loss, batch.tokens)
            monitor.check_periodically()
            display.show_progress(learning_rate)
        monitor.check_final_loss()

    if config.data.test:
        report_test_metrics(data, checkpoints, runtime)
    return checkpoints


def report(data: TextDataset, state: TrainingState, config: Config, display: Display) -> Evaluation:
    """Evaluate the model, print its losses and some sampled sentences, and return the metrics."""
    result = evaluate(data, state, config)
    metrics = result.metrics  # A number added to this dict goes to the log and TensorBoard.
    lines = [f"\n{metrics['time']} ({state.sentences})", "-" * 50, f"Loss: {metrics['loss']:.6f}"]
    if "clipped" in metrics:
        lines += ["Gradient norm: {gradient_norm:.3f}, clipped: {clipped:.0%}".format(**metrics)]
    if data.has_validation:
        lines += [data.format_held_out(metrics)]
    if count := config.run.samples:
        samples = data.sample(count, seed=config.run.seed + state.steps)  # generated sentences
        lines += [f"\n{data.model.divider}".join(samples)]
    display.show_report(metrics, lines)
    return result


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__)
    run_setup.add_language_model_flags(parser)
    return parser


@cli.command()
def main(argv: list[str] | None = None) -> None:
    with Runtime(make_parser().parse_args(argv)) as runtime:  # sets up MPI, signals, file locks
        config = run_setup.load_config(runtime)  # merges the defaults, any preset and the flags
        with runtime.world.rank0_first():  # Under MPI, one process fills the caches first.
            data, config = prepare(config, runtime)
        train(data, config, runtime)


if __name__ == "__main__":
    main()
