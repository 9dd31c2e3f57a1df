"""Generate sentences from a trained language model. It needs no compiler and no GPU.

generate.py                                  ten sentences from the newest model
generate.py M.dat --prompt "I think" -n 3    go on from some words
generate.py M.dat --prompt "I love" --next 5
generate.py M.dat --sentences 5 --no-repeat-ngram 3
generate.py M.dat --unique --unlike names.txt
generate.py M.dat --interactive              go on from each line that you type
"""

import argparse
import filecmp
import logging
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rnnlab import backend, cli
from rnnlab.flags import amount, beam_width, count, flag_of, number, positive, seed_or_random, whole
from rnnlab.inference import BULK, DIVIDER, LONGEST_SAMPLE
from rnnlab.system.folders import shipped
from rnnlab.text.formats.files import read_lines
from rnnlab.text.tokenizers import SentenceTooLong

if TYPE_CHECKING:
    from rnnlab.inference.text_model import TextModel

log = logging.getLogger("rnnlab")

share = number(float, lambda p: 0 < p <= 1, "a number above 0 and at most 1")
length = number(int, lambda n: 0 <= n <= LONGEST_SAMPLE, f"a whole number up to {LONGEST_SAMPLE:,}")

FOR_SAMPLING = ("temperature", "top_k", "top_p", "seed")
FOR_REPEATS = ("repetition_penalty", "no_repeat_ngram", "unlike", "unique")
FOR_LENGTH = ("sentences", "min_length", "max_length")
FOR_SENTENCES = (*FOR_SAMPLING, *FOR_REPEATS, *FOR_LENGTH, "n", "beam", "raw")
FOR_SHIPPED_MODEL = {"temperature": 0.7, "top_p": 0.9, "no_repeat_ngram": 3}  # or "* * *" may loop


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__)
    add = parser.add_argument
    add("model", nargs="?", help="default: your newest in models/, else the one shipped")
    add("-n", type=whole, help="how many samples (default: 10, or 1 for each line typed)")
    add("--sentences", type=count, metavar="N", help="how many the model writes in each sample")
    add("--prompt", default="", metavar="TEXT", help="the words to start with")
    add("--interactive", action="store_true", help="take each line of standard input as a prompt")
    add("--temperature", type=amount, metavar="X", help="below 1 is safer (default: 1, or printed)")
    add("--top-k", type=count, metavar="N", help="draw among the N likeliest words")
    add("--top-p", type=share, metavar="X", help="draw among the likeliest that together hold X")
    add("--beam", type=beam_width, metavar="N", help="search N wide for the likeliest sentences")
    add("--min-length", type=length, default=1, metavar="N", help="go on until N words are added")
    add("--max-length", type=length, metavar="N", help="the most (default: as its text was)")
    add("--repetition-penalty", type=positive, default=1.0, metavar="X", help="try 1.2")
    add("--no-repeat-ngram", type=whole, metavar="N", help="no N tokens in a row come twice")
    add("--unique", action="store_true", help="print no sample twice")
    add("--unlike", metavar="FILE", help="leave out copies of its lines, or of long runs in it")
    add("--format", metavar="NAME", help="of that file, as for train.py")
    add("--column", metavar="NAME", help="of that file (default: the one that the model learnt)")
    add("--next", type=count, metavar="K", help="list the K likeliest next words, and no sentences")
    add("--seed", type=seed_or_random, metavar="N|random", help="(default: random, and printed)")
    add("--raw", action="store_true", help="tokens as the blog prints them: markers and unknowns")
    cli.add_cell_flag(parser)
    cli.add_vocabulary_flags(parser)
    return parser


def choose_sampler(args: argparse.Namespace) -> None:
    """Where no flag has, the shipped model gets the settings at which it reads best."""
    files = args.model, shipped("models/reddit-lstm.dat")
    is_shipped = all(map(os.path.isfile, files)) and filecmp.cmp(*files, shallow=False)
    is_chosen = (args.temperature, args.top_k, args.top_p) != (None, None, None)
    if is_shipped and not (is_chosen or args.raw or args.beam or args.next):
        unset = {k: v for k, v in FOR_SHIPPED_MODEL.items() if getattr(args, k) is None}
        vars(args).update(unset)
        log.info("Using %s", " ".join(f"{flag_of(name)} {unset[name]}" for name in unset))
    if args.temperature is None:
        args.temperature = 1.0


def answer(model: "TextModel", prompt: str, seed: int, args: argparse.Namespace) -> None:
    if args.next:
        for word, probability in model.next_words(prompt, args.next):
            print(f"{word}\t{probability:.4f}", flush=True)
        return
    options = {name: getattr(args, name) for name in FOR_SENTENCES}
    options["seed"] = seed
    sentences = model.sentences(prompt=prompt, **options)
    for position, sentence in enumerate(sentences):
        divider = DIVIDER if "\n" in sentence else model.divider
        print(divider + sentence if position and not args.raw else sentence, flush=True)


def typed_lines(encoding: str) -> Iterator[str]:
    sign = "> " * sys.stdin.isatty()
    print(sign, end="", file=sys.stderr, flush=True)
    for _, line in read_lines("-", encoding):
        yield line
        print(sign, end="", file=sys.stderr, flush=True)
    print(end="\n" * bool(sign), file=sys.stderr)


def converse(model: "TextModel", args: argparse.Namespace) -> None:
    """Each line has the next seed, so that typing it again gives another answer."""
    for turn, prompt in enumerate(typed_lines(args.encoding)):
        if turn and not (args.raw or args.next):
            print(end=model.divider)
        try:
            answer(model, prompt, args.seed + turn, args)
        except SentenceTooLong as error:
            log.warning("error: %s", error)


@cli.command()
def main(argv: list[str] | None = None) -> None:
    parser = make_parser()
    args = parser.parse_args(argv)
    if args.temperature == 1 and (args.beam or args.next):  # which changes nothing
        args.temperature = None
    if args.interactive and args.prompt:
        parser.error("--interactive takes its prompts from standard input. Leave out --prompt.")
    if args.next:
        parser.refuse_unused(
            args, FOR_SENTENCES, "with --next, which gives the model's own figures"
        )
    if args.beam:
        parser.refuse_unused(args, FOR_SAMPLING, "with --beam, which draws nothing at random")
    if args.unlike is None:
        parser.refuse_unused(args, ["format", "column"], "without --unlike")
    if not (args.interactive or args.vocabulary or args.unlike):
        parser.refuse_unused(args, ["encoding"], "without --interactive, --vocabulary or --unlike")
    if args.n is None:
        args.n = 1 if args.interactive else 10
    backend.start("cpu", compiler=args.n >= BULK, missed=False)
    from model_table import MODELS
    from rnnlab.checkpoint.language_model import default_model, load

    if args.model is None:
        args.model = default_model()
        log.info("Using %s", args.model)
    model = load(MODELS, args.model, args.vocabulary, args.encoding, args.cell)
    choose_sampler(args)
    if args.unlike is not None:
        from rnnlab.inference.copies import Originals

        args.unlike = Originals(model, args.unlike, args.encoding, args.format, args.column)
    if args.unique:
        args.unique = set()  # one for all the lines that are typed
    args.seed = 0 if args.next or args.beam else cli.chosen_seed(args.seed)
    if args.interactive:
        converse(model, args)
    else:
        answer(model, args.prompt, args.seed, args)


if __name__ == "__main__":
    main()
