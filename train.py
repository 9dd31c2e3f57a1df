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
    runtime.start_theano()  # on --device, which must be set before the next two imports
    from model_table import MODELS
    from rnnlab.training import networks

    backend = runtime.choose_backend(MODELS, config)  # CPU or GPU kernels, or plain Theano
    model_class = networks.choose_class(MODELS, config)  # LSTM_Theano, or the class of --cell
    config = networks.adapt_preset(config, model_class)

    # Tokenize the text. Its size sets the default epochs, batch size and (for RMSprop) rate.
    text = reading.read_and_tokenize(config)
    config = fit_defaults(config, text.size, model_class, runtime.has_cpu_kernels)

    # Keep the most common words, and put each sentence's ids between the start and end tokens.
    vocabulary = reading.choose_vocabulary(text, config)
    train_set = text.train.encode(vocabulary, first=START, last=END)

    if config.checkpoint:  # from --resume or --init-from
        network = networks.restore(MODELS, model_class, config, vocabulary, text, backend)
    else:
        keywords, vectors = networks.model_keywords(config, vocabulary, train_set)  # hidden_dim=...
        network = model_class(len(vocabulary), **keywords, seed=config.run.seed, backend=backend)
        networks.initialize_embedding(network, config, vectors)  # only if a flag asks for it
    network.optimizer = networks.choose_optimizer(MODELS, network, config)
    model = TextModel(network, vocabulary, text.tokenizer, config.data.stream)

    data = make_dataset(model, config.data, text, train_set)  # sentences, a stream, or pairs
    return data, run_setup.finalize_config(config, data)


def train(data: TextDataset, config: Config, runtime: Runtime) -> Checkpointer:
    """Run the training loop. Return the checkpointer, which can restore the best weights."""
    network = data.network
    state = load_state(data, config, runtime)  # the epoch, step and history, from any --resume
    data.model.history = state.history
    step = runtime.compile_step(network)  # network.step, or its MPI version
    loader = BatchLoader(data, state, config.run.seed, runtime.world)
    monitor = LossMonitor(data, state, runtime.world)  # Its checks raise if training diverges.
    checkpoints = Checkpointer(data, monitor, config, runtime, code=[prepare, train])
    runtime.defer_signals()  # From here on, Ctrl-C never interrupts a step or a save.

    with checkpoints, Display(data, monitor, config, runtime, checkpoints.run_name) as display:
        while True:
            # Evaluate and save each epoch or 100,000 sentences (see --print-every), and at the end.
            if schedule.report_is_due(state, config):
                monitor.flush_and_check()
                with averaging.use_averaged_weights(network):  # only under --average
                    result = runtime.run_on_rank0(report, data, state, config, display)
                state.add_report(result.metrics, result.train_loss)
                # An epoch with no improvement may cut the learning rate, or count against patience.
                schedule.react_to_validation(state, config, result.valid_error)
                checkpoints.save_report(result)  # the best model so far, and the latest
                if runtime.call_on_report(state, config):  # true if utils.train's callback stops
                    break
            if schedule.stop_reason(state, config):  # --epochs, --patience or --max-sentences
                break

            # Ctrl-C, SIGTERM or --pause-at saves the run and exits. --resume continues it exactly.
            if runtime.stop_requested(state):
                checkpoints.save_and_exit()
            if checkpoints.save_is_due():  # once a minute, in case the process is killed
                checkpoints.save_latest()

            # Take one step, at --learning-rate scaled by any warmup, cosine decay and rate cuts.
            with state.timer():
                batch = loader.next_batch()  # the words x, and as targets y the words that follow
                learning_rate = schedule.learning_rate_at(state, config) * batch.learning_rate_scale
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
    """Evaluate the model, and print its losses and some sampled sentences, as the blog does."""
    result = evaluate(data, state, config)
    metrics = result.metrics  # A number that you add here also goes to the log and TensorBoard.
    lines = [f"\n{metrics['time']} ({state.sentences})", "-" * 50, f"Loss: {metrics['loss']:.6f}"]
    if "clipped" in metrics:
        lines += ["Gradient norm: {gradient_norm:.3f}, clipped: {clipped:.0%}".format(**metrics)]
    if data.has_validation:
        lines += [data.format_held_out(metrics)]
    if count := config.run.samples:
        samples = data.sample(count, seed=config.run.seed + state.steps)  # by model.generate
        lines += [f"\n{data.model.divider}".join(samples)]
    display.show_report(metrics, lines)
    return result


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__)
    run_setup.add_language_model_flags(parser)
    return parser


@cli.command()
def main(argv: list[str] | None = None) -> None:
    with Runtime(make_parser().parse_args(argv)) as runtime:  # MPI, signals and the file lock
        config = run_setup.load_config(runtime)  # the defaults, any preset, and the flags
        with runtime.world.rank0_first():
            data, config = prepare(config, runtime)
        train(data, config, runtime)


if __name__ == "__main__":
    main()
