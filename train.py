"""Train a word-level language model, printing a report and saving it as it goes.

train.py                          the blog's comments, in batches of 32
train.py --preset blog            the blog's experiment exactly
train.py --preset fast            the best model that a few epochs give
train.py --data mine.csv          your own text: CSV, JSON, subtitles, plain, or a folder
train.py --resume models/X.dat    go on with a run that was stopped
"""

from typing import TYPE_CHECKING

from rnnlab import cli
from rnnlab.inference.text_model import TextModel
from rnnlab.text.vocabulary import END, START
from rnnlab.training.launch import Launch
from rnnlab.training.presets import add_flags, add_variables
from rnnlab.training.reading import choose_vocabulary, read_and_tokenize
from rnnlab.training.resolving import resolve
from rnnlab.training.text_data import RunningText, SeparateSentences

if TYPE_CHECKING:
    from rnnlab.training.run import Run


def train(launch: Launch) -> TextModel:
    # These import Theano, which has had to wait for --device.
    from model_table import MODELS
    from rnnlab.training import networks
    from rnnlab.training.run import Run

    backend = launch.choose_backend(MODELS)  # kernels for the CPU or the GPU, or plain Theano
    model_class = networks.choose_class(MODELS, launch.plan)  # LSTM_Theano, or that of --cell
    plan = launch.plan_for(model_class)  # the flags, the preset, and any checkpoint to go on from

    # Read the comments, split them into sentences and those into words, and hold some out.
    text = read_and_tokenize(plan)
    settings = resolve(plan, text.size, model_class)

    # Keep the commonest words, and put each sentence's ids between the two markers.
    vocabulary = choose_vocabulary(text, settings, plan)
    sentences = text.train.encode(vocabulary, first=START, last=END)
    held_out = text.held_out.encode(vocabulary, first=START, last=END) if text.held_out else None

    # Make the model.
    if plan.checkpoint:  # that of --resume or --init-from
        network = networks.restore(MODELS, model_class, plan, vocabulary, text, backend)
    else:
        keywords, vectors = networks.fit_to_words(settings, vocabulary, sentences)  # hidden_dim=...
        network = model_class(len(vocabulary), **keywords, seed=settings.run.seed, backend=backend)
        networks.start_embedding(network, settings, vectors)  # only if a flag asks
    network.optimizer = networks.choose_optimizer(MODELS, network, settings, plan)
    model = TextModel(network, vocabulary, text.tokenizer, settings.data.stream)

    # A batch holds the words x, and as their targets y the words that come next.
    kind = RunningText if settings.data.stream else SeparateSentences
    data = kind(model, settings.data, text, sentences, held_out)
    decay = settings.optimization.decay

    # A run picks up where its checkpoint was, schedules the rate, and saves when it is stopped.
    with Run(launch, settings, data) as run:
        step = run.mpi_step or network.step
        for _ in run.epochs():
            for batch in run.batches():
                loss = step(batch, run.rate, decay, run.dropout_seed)
                run.record(loss)
                if run.report_is_due():  # as after each --print-every sentences
                    report(model, data, run)
            if run.epoch_needs_report():
                report(model, data, run)
    model.history = run.progress.history
    return model


def report(model: TextModel, data: SeparateSentences, run: "Run") -> None:
    """Print the loss, sample ten sentences and save the model, as the blog does."""
    with run.reporting() as figures:  # the time and the counts; what is added goes to the log too
        figures["loss"] = data.training_loss()  # on a fixed sample of the sentences
        run.print(f"\n{figures['time']} ({figures['sentences']})")
        run.print("-" * 50)
        run.print(f"Loss: {figures['loss']:.6f}")
        if "clipped" in figures:  # under --clip
            run.print(
                "Gradient norm: {gradient_norm:.3f}, clipped: {clipped:.0%}".format(**figures)
            )
        if data.validates:
            figures |= data.held_out_figures()
            run.print(data.held_out_line(figures))

        samples = model.generate(10, min_length=3, seed=run.sample_seed, **data.sample_options)
        run.print(f"\n{model.divider}".join(samples))

        run.save(figures["loss"], figures.get("valid_loss"))


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__)
    add_flags(parser)
    return parser


@cli.command()
def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)
    add_variables(args)  # WildML's: HIDDEN_DIM, NEPOCH and the like
    with Launch(args) as launch:  # checks the flags, locks the run's files and starts the device
        train(launch)


if __name__ == "__main__":
    main()
