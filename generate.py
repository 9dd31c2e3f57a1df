"""Generate sentences from a trained language model. It needs no compiler and no GPU.

generate.py                                  ten sentences from the newest model
generate.py M.dat --prompt "I think" -n 3    continue a prompt
generate.py M.dat --prompt "I love" --next 5
generate.py M.dat --sentences 5 --no-repeat-ngram 3
generate.py M.dat --unique --unlike names.txt
generate.py M.dat --interactive              continue each line that you type
"""

import argparse
import filecmp
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from rnnlab import backend, cli
from rnnlab.checks import (
    beam_width,
    non_negative_float,
    non_negative_int,
    positive_float,
    positive_int,
    seed_or_random,
)
from rnnlab.flags import flag_name
from rnnlab.inference import DIVIDER, MIN_SAMPLES_FOR_KERNELS, sample_length
from rnnlab.inference.sampler import top_p_range
from rnnlab.system.folders import shipped
from rnnlab.text.formats.files import read_lines
from rnnlab.text.tokenizers import SentenceTooLong

if TYPE_CHECKING:
    from rnnlab.inference.text_model import TextModel

log = logging.getLogger("rnnlab")

SAMPLING_OPTIONS = ("temperature", "top_k", "top_p", "seed")
REPETITION_OPTIONS = ("repetition_penalty", "no_repeat_ngram", "unlike", "unique")
LENGTH_OPTIONS = ("sentences", "min_length", "max_length", "stop")
GENERATION_OPTIONS = (*SAMPLING_OPTIONS, *REPETITION_OPTIONS, *LENGTH_OPTIONS, "n", "beam", "raw")
# Without the ban on repeated trigrams, the shipped model can get stuck writing "* * *".
SHIPPED_MODEL_DEFAULTS = {"temperature": 0.7, "top_p": 0.9, "no_repeat_ngram": 3}


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__)
    add = parser.add_argument
    add("model", nargs="?", help="default: your newest in models/, else the one shipped")
    add(
        "-n", type=non_negative_int, help="how many samples (default: 10, or 1 for each line typed)"
    )
    add(
        "--sentences", type=positive_int, metavar="N", help="the number of sentences in each sample"
    )
    add(
        "--prompt",
        default="",
        metavar="TEXT",
        help="the text to continue, or for a model of pairs a label or a question",
    )
    add("--interactive", action="store_true", help="take each line of standard input as a prompt")
    add(
        "--temperature",
        type=non_negative_float,
        metavar="X",
        help="below 1 favours likely tokens (default: 1; the shipped model prints its own)",
    )
    add("--top-k", type=positive_int, metavar="N", help="sample from the N likeliest tokens")
    add(
        "--top-p",
        type=top_p_range,
        metavar="X",
        help="sample from the likeliest tokens whose probabilities add up to X",
    )
    add(
        "--beam",
        type=beam_width,
        metavar="N",
        help="find the likeliest sentences, by a beam search of width N",
    )
    add(
        "--min-length",
        type=sample_length,
        default=1,
        metavar="N",
        help="add at least N tokens to the prompt",
    )
    add(
        "--max-length",
        type=sample_length,
        metavar="N",
        help="add at most N tokens (default: set from the training text's lengths)",
    )
    add(
        "--stop",
        action="append",
        metavar="TEXT",
        help="end a sample just before this text; may be given several times",
    )
    add(
        "--repetition-penalty",
        type=positive_float,
        default=1.0,
        metavar="X",
        help="above 1 discourages tokens that have already appeared; try 1.2",
    )
    add(
        "--no-repeat-ngram",
        type=non_negative_int,
        metavar="N",
        help="never repeat a sequence of N tokens",
    )
    add("--unique", action="store_true", help="print no sample twice")
    add(
        "--unlike",
        metavar="FILE",
        help="leave out samples that copy a line or a long passage of this file",
    )
    add("--format", metavar="NAME", help="the format of the --unlike file, as for train.py")
    add(
        "--column", metavar="NAME", help="the column of the --unlike file (default: as in training)"
    )
    add(
        "--next",
        type=positive_int,
        metavar="K",
        help="list the K likeliest next words, and no sentences",
    )
    add(
        "--seed",
        type=seed_or_random,
        metavar="N|random",
        help="the random seed (default: a new one, which is printed)",
    )
    add(
        "--raw",
        action="store_true",
        help="print tokens as the blog does, with markers and unknown words",
    )
    cli.add_cell_flag(parser)
    cli.add_vocabulary_flags(parser)
    return parser


def fill_sampling_defaults(args: argparse.Namespace) -> None:
    """Fill in the sampling options that no flag has set. The shipped model has its own defaults."""
    files = args.model, shipped("models/reddit-lstm.dat")
    is_shipped = all(map(os.path.isfile, files)) and filecmp.cmp(*files, shallow=False)
    is_chosen = (args.temperature, args.top_k, args.top_p) != (None, None, None)
    if is_shipped and not (is_chosen or args.raw or args.beam or args.next):
        unset = {k: v for k, v in SHIPPED_MODEL_DEFAULTS.items() if getattr(args, k) is None}
        vars(args).update(unset)
        log.info("Using %s", " ".join(f"{flag_name(name)} {unset[name]}" for name in unset))
    if args.temperature is None:
        args.temperature = 1.0


def answer(model: "TextModel", prompt: str, seed: int, args: argparse.Namespace) -> None:
    """Print the samples for one prompt, or with --next its likeliest next tokens."""
    if args.next:
        for word, probability in model.next_words(prompt, args.next):
            print(f"{word}\t{probability:.4f}", flush=True)
        return
    options = {name: getattr(args, name) for name in GENERATION_OPTIONS}
    options["seed"] = seed
    sentences = model.sentences(prompt=prompt, **options)
    for position, sentence in enumerate(sentences):
        divider = DIVIDER if "\n" in sentence else model.divider
        print(divider + sentence if position and not args.raw else sentence, flush=True)


def typed_lines(encoding: str) -> Iterator[str]:
    """Yield each line of standard input. At a terminal, the arrow keys edit and recall lines."""
    if not sys.stdin.isatty():
        yield from (line for _, line in read_lines("-", encoding))
        return
    with suppress(ImportError):  # Windows has no readline, and its console edits lines itself.
        import readline  # noqa: F401  Importing it is what gives `input` editing and history.
    while True:
        try:
            yield input_on_terminal("> ")
        except EOFError:
            print(file=sys.stderr)
            return


def input_on_terminal(sign: str) -> str:
    """Read a line as `input` does, but show its prompt on the terminal even if stdout is piped."""
    sys.stdout.flush()
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        return input(sign)
    finally:
        os.dup2(output, 1)
        os.close(output)


def run_interactively(model: "TextModel", args: argparse.Namespace) -> None:
    """Continue each typed line. The seed goes up by one each time, so repeats give new samples."""
    from rnnlab.text.prompts import BadPrompt

    for turn, prompt in enumerate(typed_lines(args.encoding)):
        if turn and not (args.raw or args.next):
            print(end=model.divider)
        try:
            answer(model, prompt, args.seed + turn, args)
        except (SentenceTooLong, BadPrompt) as error:
            log.warning("error: %s", error)


@cli.command()
def main(argv: list[str] | None = None) -> None:
    parser = make_parser()
    args = parser.parse_args(argv)
    if args.temperature == 1 and (args.beam or args.next):  # A temperature of 1 has no effect.
        args.temperature = None
    if args.interactive and args.prompt:
        parser.error("--interactive takes its prompts from standard input. Leave out --prompt.")
    if args.next:
        parser.refuse_unused(
            args, GENERATION_OPTIONS, "with --next, which gives the model's own probabilities"
        )
    if args.beam:
        parser.refuse_unused(args, SAMPLING_OPTIONS, "with --beam, which draws nothing at random")
    if "" in (args.stop or ()):
        parser.error("--stop needs a text that is not empty.")
    if args.unlike is None:
        parser.refuse_unused(args, ["format", "column"], "without --unlike")
    if not (args.interactive or args.vocabulary or args.unlike):
        parser.refuse_unused(args, ["encoding"], "without --interactive, --vocabulary or --unlike")
    if args.n is None:
        args.n = 1 if args.interactive else 10
    backend.start("cpu", compiler=args.n >= MIN_SAMPLES_FOR_KERNELS, warn_if_no_compiler=False)
    from model_table import MODELS
    from rnnlab.checkpoint.language_model import default_model, load

    if args.model is None:
        args.model = default_model()
        log.info("Using %s", args.model)
    model = load(MODELS, args.model, args.vocabulary, args.encoding, args.cell)
    fill_sampling_defaults(args)
    if args.unlike is not None:
        from rnnlab.inference.duplicates import ReferenceText

        args.unlike = ReferenceText(model, args.unlike, args.encoding, args.format, args.column)
    if args.unique:
        args.unique = set()  # All the prompts of --interactive share this set of samples.
    args.seed = 0 if args.next or args.beam else cli.chosen_seed(args.seed)
    if args.interactive:
        run_interactively(model, args)
    else:
        answer(model, args.prompt, args.seed, args)


if __name__ == "__main__":
    main()
