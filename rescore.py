"""Rescore a speech recogniser's HTK or Kaldi lattices, or n-best lists, with a language model.

Prints "id words" for each utterance. The best path has the highest
    acoustic + LM_SCALE * language - WORD_PENALTY * words
"""

import argparse
import json
import logging
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from rnnlab import backend, cli
from rnnlab.checks import NumberRange
from rnnlab.errors import UserError
from rnnlab.flags import add_flags, flag_name, given_flags
from rnnlab.inference.options import penalty_flag
from rnnlab.speech.error_rate import Errors, count_errors, read_references, sum_errors
from rnnlab.speech.input_files import MAX_PATHS, WHY_UNUSED, Inputs, UtteranceResult
from rnnlab.speech.kaldi import read_symbols
from rnnlab.speech.lattice import Source
from rnnlab.speech.ngram import NGram
from rnnlab.speech.readers import FORMATS
from rnnlab.speech.rescorer import Rescorer
from rnnlab.speech.search import Hypothesis
from rnnlab.speech.settings import NO_PRUNING, Pruning, Weights
from rnnlab.system.memory import rare_garbage_collection
from rnnlab.system.threads import use_threads
from rnnlab.system.workers import usable_cores
from rnnlab.text.formats.files import check_encoding, files_in

log = logging.getLogger("rnnlab")

CONFLICTS = {
    "scores": ["json"],
    "no_pruning": ["beam", "recombine", "max_tokens"],
    "tune": ["n_best", "scores", "json"],
}


def word_list(text: str) -> frozenset[str]:
    if not (words := text.lower().replace(",", " ").split()):
        raise argparse.ArgumentTypeError("it names no word. To keep sil and sp, give --keep-noise")
    return frozenset(words)


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__)
    add = parser.add_argument
    add("model", help="a .dat file from train.py")
    add("inputs", nargs="+", metavar="input", help="files or folders; - is standard input")
    add("--threads", type=cli.thread_count, metavar="N", help="default: one for each core")
    cli.add_cell_flag(parser)
    cli.add_vocabulary_flags(parser)

    add = parser.add_argument_group("input").add_argument
    add("--format", choices=FORMATS, help="default: detected for each file")
    add("--symbols", metavar="FILE", help="Kaldi's words.txt")
    add(
        "--ranks",
        action=argparse.BooleanOptionalAction,
        help="whether utt-1 and utt-2 are hypotheses of utt (default: detected for each file)",
    )
    add(
        "--silences",
        type=word_list,
        default=frozenset(),
        metavar="WORD,...",
        help="more words to ignore, besides markers such as !NULL and noises such as [laughter]",
    )
    add("--keep-noise", action="store_true", help="treat [laughter], ++UM++, sil and sp as words")

    add = parser.add_argument_group("score weights").add_argument
    add("--arpa", metavar="FILE", help="an n-gram model to interpolate; for Kaldi, the decoder's")
    add_flags(add, Weights())
    add(
        "--unknown-penalty",
        type=penalty_flag,
        default="auto",
        metavar="X|auto",
        help="subtracted from the log-probability of each unknown word; auto, the default, is the "
        "log of the number of words that the unknown token stands for",
    )

    add = parser.add_argument_group("the search").add_argument
    add_flags(add, Pruning())
    add("--no-pruning", action="store_true", help=f"try every path, if at most {MAX_PATHS:,}")

    add = parser.add_argument_group("output").add_argument
    add(
        "--n-best",
        type=NumberRange(int, at_least=1, at_most=10_000),
        metavar="K",
        help="print the K best hypotheses",
    )
    add("--scores", action="store_true", help="print id, acoustic, language and words, with tabs")
    add("--json", action="store_true", help="print one JSON object for each hypothesis")
    add("--references", metavar="FILE", help='lines of "id words"; report the word error rate')
    add(
        "--tune",
        action="store_true",
        help="print the weights with the lowest word error rate; given weights stay fixed",
    )
    return parser


def given(args: argparse.Namespace, names: Iterable[str]) -> dict[str, object]:
    """Return the values of those of the named options that the user set."""
    values = {name: getattr(args, name, None) for name in names}
    return {name: v for name, v in values.items() if v is not None and v is not False}


def check_flags(parser: cli.Parser, args: argparse.Namespace) -> None:
    for name in given(args, CONFLICTS):
        for other in given(args, CONFLICTS[name]):
            parser.error(
                f"{flag_name(other)} would do nothing with {flag_name(name)}. Give only one."
            )
    for name, value in given(args, ["symbols", "references", "arpa"]).items():
        if not value:
            parser.error(f"{flag_name(name)} needs the name of a file")
    if args.tune and not args.references:
        parser.error("--tune needs --references")
    if args.tune and len(given_flags(args, Weights)) == 3:
        parser.error("--tune keeps the weights that are given. Leave out one or more of the three.")


def find_inputs(args: argparse.Namespace, source: Source, weights: Weights) -> Inputs:
    symbols = read_symbols(args.symbols, args.encoding) if args.symbols else None
    others = [args.model, args.symbols, args.references, args.arpa, args.vocabulary]
    # An input folder may also hold the model, references and so on, which are not lattices.
    not_lattices = {Path(path).resolve() for path in others if path}
    paths = [
        path
        for path in files_in(args.inputs)
        if path in args.inputs or Path(path).resolve() not in not_lattices
    ]
    flags = WHY_UNUSED.keys() & map(flag_name, given(args, vars(args)))
    if args.arpa or weights.lstm_weight == 1:
        flags.discard("--lstm-weight")
    return Inputs(paths, replace(source, symbols=symbols), args.format, args.no_pruning, flags)


def formatted(id: str, answer: Hypothesis, args: argparse.Namespace) -> str:
    if args.json:
        scores = {name: getattr(answer, name) for name in ("total", "acoustic", "language")}
        return json.dumps({"id": id, "text": answer.text, **scores})
    if args.scores:
        return f"{id}\t{answer.acoustic:.4f}\t{answer.language:.4f}\t{answer.text}"
    return " ".join([id, *answer.words])


def print_answers(
    answered: Iterable[UtteranceResult], args: argparse.Namespace
) -> list[tuple[str, Hypothesis]]:
    """Print every utterance's hypotheses, and return each utterance's id with its best one."""
    best = []
    for id, _, answers, _ in answered:
        print(*(formatted(id, answer, args) for answer in answers), sep="\n", flush=True)
        best.append((id, answers[0]))
    return best


def check_ids(ids: list[str], references: dict[str, str], path: str) -> None:
    """Warn about utterances with no hypothesis or no reference, which the word error rate skips.

    Raises a UserError if no utterance has both.
    """
    unreferenced = [id for id in ids if id not in references]
    if len(unreferenced) == len(ids):
        such_as = f", such as {ids[0]}" if ids else ""
        raise UserError(f'{path} has no line "id words" for any utterance{such_as}.')
    if unreferenced:
        log.warning(
            "Not counted, with no reference: %d, such as %s.", len(unreferenced), unreferenced[0]
        )
    if unanswered := sorted(references.keys() - ids):
        log.warning("Not counted, with no answer: %d, such as %s.", len(unanswered), unanswered[0])


def load_rescorer(args: argparse.Namespace, cores: int) -> Rescorer:
    ngram = NGram(args.arpa) if args.arpa else None
    if ngram and "recombine" in args and args.recombine < ngram.order - 1:
        raise UserError(f"--recombine must be at least the context of --arpa, {ngram.order - 1}.")
    backend.start("cpu", compiler=False)
    import utils

    if args.threads:
        use_threads(cores, blas=True)
    model = utils.load(args.model, args.vocabulary, encoding=args.encoding, cell=args.cell)
    pruning = NO_PRUNING if args.no_pruning else Pruning(**given_flags(args, Pruning))
    return Rescorer(model, ngram, pruning, args.unknown_penalty)


@cli.command()
@rare_garbage_collection(1_000_000)  # Lattices have many small objects and no reference cycles.
def main(argv: list[str] | None = None) -> None:
    parser = make_parser()
    args = parser.parse_intermixed_args(argv)
    check_flags(parser, args)
    check_encoding(args.encoding)
    source = Source("", args.encoding, args.silences, keep_noise=args.keep_noise, ranks=args.ranks)
    references = read_references(replace(source, path=args.references)) if args.references else {}
    weights = Weights(**given_flags(args, Weights))
    inputs = find_inputs(args, replace(source, known_ids=references), weights)
    cores = args.threads or usable_cores()
    rescorer = load_rescorer(args, cores)

    errors: Errors | None = None
    if args.tune:
        from rnnlab.speech.tuning import as_flags, tune

        if not (lattices := inputs.lattices()):
            sys.exit(1)
        check_ids([lattice.id for lattice in lattices], references, args.references)
        lattices = [lattice for lattice in lattices if lattice.id in references]
        weights, errors = tune(rescorer, lattices, references, weights)
        print(as_flags(weights))
    elif best := print_answers(inputs.answers(rescorer, weights, args.n_best or 1, cores), args):
        rescorer.check_words((answer for _, answer in best), weights)
        if args.references:
            check_ids([id for id, _ in best], references, args.references)
            errors = sum_errors(
                [count_errors(references[id], a.text) for id, a in best if id in references]
            )
    if errors:
        log.info("Word error rate: %s", errors)
    if inputs.refused:
        sys.exit(1)


if __name__ == "__main__":
    main()
