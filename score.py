"""Score each line, row or paragraph of a text, read and split into sentences as in training.

It prints "logprob<TAB>text" for each, where logprob is the natural log of the text's probability,
including its end markers. Then it prints the perplexity on standard error.
"""

import argparse
import json
import logging
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from rnnlab import backend, cli
from rnnlab.cli.device import set_up_device
from rnnlab.errors import UserError
from rnnlab.flags import add_flags, given_flags
from rnnlab.inference import bits
from rnnlab.inference.options import ScoringOptions
from rnnlab.inference.picture import picture_file
from rnnlab.system.atomic import check_outputs_are_safe
from rnnlab.text.formats.readers import FORMATS, RAW, Record, format_of
from rnnlab.text.formats.streaming import stream_records
from rnnlab.text.minimal_pairs import read_minimal_pairs
from rnnlab.text.spool import text_for_tokenizer
from rnnlab.text.tokenizers import SentenceTooLong

if TYPE_CHECKING:
    from rnnlab.inference.scoring import Score, TypedWord
    from rnnlab.inference.text_model import TextModel

log = logging.getLogger("rnnlab")

# The attributes of a `Score` that are summed over all the lines.
SUMMED = ("tokens", "logprob", "unknown", "unknown_logprob", "penalty")


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__)
    add = parser.add_argument
    add("model", help="a .dat file from train.py")
    add("file", nargs="?", default="-", help="as for train.py's --data (default: standard input)")
    add("--format", choices=FORMATS, help="default: detected from the file's name or content")
    add("--column", metavar="NAME", help="the text's column (a name, or a number) or JSON key")
    add(
        "--prompt-column",
        metavar="NAME",
        help="score each text as the continuation of the prompt in this column "
        "(default: the column that the model was trained with, if any)",
    )
    add("--json", action="store_true", help="print one JSON object for each line")
    add(
        "--words",
        action="store_true",
        help="also print each word's log-probability, and mark unknown words",
    )
    add("--table", action="store_true", help="print TSV, with each word's surprisal in bits")
    add(
        "--pairs",
        metavar="FILE",
        help="print the model's accuracy on this file of minimal pairs",
    )
    add(
        "--ids",
        action="store_true",
        help="keep each text's id: a table's id column, or a line's first word",
    )
    add("--plot", metavar="FILE.png", help="plot the first line's surprisals and gates")
    add("--overwrite", action="store_true", help="replace that picture if it exists")
    add_flags(add, ScoringOptions())
    cli.add_cell_flag(parser)
    cli.add_vocabulary_flags(parser)
    cli.add_device_flags(parser)
    return parser


def format_to_read(model: "TextModel", args: argparse.Namespace) -> str | None:
    """Return the input's format, or None to detect it from the content.

    If training was told to read plain text by lines or by paragraphs, the same is done here.
    """
    if model.tokenizer.reads_bytes:
        if args.prompt_column:
            return args.format
        if args.ids or args.format or args.column or args.encoding != "utf-8":
            raise UserError(
                "Bytes are read as they are, with no --ids, --format, --column or --encoding."
            )
        return RAW
    if args.ids:  # With --ids, ignore the suffix: a .tsv may be a table or "id<TAB>text" lines.
        return args.format
    if format := format_of(args.file, args.format):
        return format
    trained = model.reading.get("format")
    is_kept = trained == "lines" or (trained == "paragraphs" and model.tokenizer.documents)
    return trained if is_kept and not args.column else None


def read_chunks(model: "TextModel", args: argparse.Namespace) -> Iterator[list[Record]]:
    """Yield the input's records in lists. A pipe's lines come as soon as its input pauses."""
    return stream_records(
        args.file,
        format=format_to_read(model, args),
        column=args.column,
        encoding=args.encoding,
        long_lines=model.tokenizer.running,
        usual_column=model.reading.get("column"),
        with_ids=args.ids,
        prompt_column=args.prompt_column,
    )


def scored_continuations(
    model: "TextModel", options: ScoringOptions, args: argparse.Namespace
) -> Iterator[tuple[str | None, "Score"]]:
    """Yield (id, score of the text given its prompt) for each row of the input table.

    If every text is a short answer, the accuracy of greedy decoding is logged at the end.
    """
    from rnnlab.inference.answers import is_short_answer
    from rnnlab.inference.continuations import greedy_matches, read_pair, score_continuations

    scorer, all_short = model.scorer(options), True
    answered: list[tuple[int, bool]] = []  # Each prompt's length, and whether the answer was right.
    for chunk in read_chunks(model, args):
        rows = [record for record in chunk if record.text.strip()]
        pairs = [read_pair(model, row, args.file) for row in rows]
        yield from zip((row.id for row in rows), score_continuations(scorer, pairs), strict=True)
        sys.stdout.flush()
        if all_short := all_short and all(is_short_answer(text) for _, text in pairs):
            matches = greedy_matches(model, pairs)
            answered += zip((prompt.length for prompt, _ in pairs), matches, strict=True)
    if all_short and answered:
        report_accuracy(answered)


def report_accuracy(answered: list[tuple[int, bool]]) -> None:
    """Log how many answers greedy decoding got exactly right, overall and by prompt length."""
    from rnnlab.inference.continuations import accuracy_by_length

    def describe(matches: list[bool]) -> str:
        return f"{sum(matches) / len(matches):.1%} ({sum(matches)} of {len(matches)})"

    log.info("Accuracy of greedy decoding: %s", describe([match for _, match in answered]))
    for lengths, matches in accuracy_by_length(answered).items():
        span = f"{lengths[0]} to {lengths[-1]}" if len(lengths) > 1 else lengths[0]
        log.info("  prompt length %s: %s", span, describe(matches))


def scored_lines(
    model: "TextModel", options: ScoringOptions, args: argparse.Namespace
) -> Iterator[tuple[str | None, "Score"]]:
    """Yield (id, score) for each line, row or paragraph of the input."""
    from rnnlab.inference.linguistics import refuse_rows_of_words

    by_word = args.table or args.words
    scorer, tokenizer = model.scorer(options, by_word=by_word), model.tokenizer
    is_unchecked = by_word and options.stream is not False
    for chunk in read_chunks(model, args):
        tokenized = []
        for record in chunk:
            text = text_for_tokenizer(tokenizer, record)
            try:
                tokenized.append((text, model.split(text)))
            except SentenceTooLong as error:
                raise UserError(f"{args.file}, line {record.line}: {error}") from None
        if is_unchecked:
            refuse_rows_of_words(model, [text for text, _ in tokenized], args.file)
            is_unchecked = False
        yield from zip((record.id for record in chunk), scorer(tokenized), strict=True)
        sys.stdout.flush()


def as_json(name: str | None, score: "Score", words: "list[TypedWord] | None") -> str:
    result: dict[str, object] = {} if name is None else {"id": name}
    result |= {
        "text": score.text,
        "tokens": score.tokens,
        "logprob": score.logprob,
        "unknown": score.unknown,
    }
    if words is not None:
        result["words"] = [word._asdict() for word in words]
    return json.dumps(result)


def as_text(name: str | None, score: "Score", words: "list[TypedWord] | None") -> str:
    text = score.text.removesuffix("\n").replace("\n", " ")
    lines = [("" if name is None else f"{name}\t") + f"{score.logprob:.4f}\t{text}"]
    for word, logprob, is_unknown in words or ():
        lines.append(f"\t{logprob:.4f}\t{word}" + "\tunknown" * is_unknown)
    return "\n".join(lines)


def report_perplexity(totals: Counter[str], is_bpe: bool) -> None:
    """Log the input's perplexity, with and without unknown words.

    Where the tokenizer allows it, also log the perplexity per word and the bits per character.
    """
    from rnnlab.inference.scoring import perplexity

    loss, tokens, known = -totals["logprob"], totals["tokens"], totals["tokens"] - totals["unknown"]
    charged = ", with a penalty for each unknown word" if totals["penalty"] else ""
    log.info(
        "Perplexity: %.3f (%d lines, %d tokens, %d unknown)%s",
        *(perplexity(loss / tokens), totals["lines"], tokens, totals["unknown"], charged),
    )
    without = perplexity((loss + totals["unknown_logprob"]) / known)
    log.info("Perplexity without unknown words: %.3f (%d tokens)", without, known)
    if totals["penalty"]:
        as_one = perplexity((loss - totals["penalty"]) / tokens)
        log.info("Perplexity with all unknown words as one, as in training: %.3f", as_one)
    if is_bpe:
        by_word = perplexity(loss / totals["words"])
        log.info("Perplexity by the word: %.3f (%d words and ends)", by_word, totals["words"])
    if totals["bytes"]:
        changed = f"; its tokenizer has changed {totals['changed']} of the lines"
        log.info(
            "Bits per character: %.4f, per byte: %.4f (%d characters, %d bytes%s)",
            *bits.bits_per_character_and_byte(loss - totals["penalty"], totals).values(),
            *(totals["characters"], totals["bytes"], changed * bool(totals["changed"])),
        )


@cli.command()
def main(argv: list[str] | None = None) -> None:
    parser = make_parser()
    args = parser.parse_intermixed_args(argv)
    options = ScoringOptions.checked(**given_flags(args, ScoringOptions))
    if args.table:
        parser.refuse_unused(args, ["json", "words"], "with --table")
    if args.pairs:
        unused = ["format", "column", "words", "table", "ids", "plot"]
        parser.refuse_unused(args, unused, "with --pairs")
        if args.file != "-" or options.stream or options.cache or options.dynamic:
            parser.error("--pairs scores each of its own sentences by itself.")
        pairs = list(read_minimal_pairs(args.pairs, args.encoding))
    if plot_path := None if args.plot is None else picture_file(args.plot):
        inputs = args.model, args.file, args.vocabulary
        check_outputs_are_safe([plot_path], inputs, overwrite=args.overwrite)
    else:
        parser.refuse_unused(args, ["overwrite"], "without --plot")
    backend.start(args.device)
    import utils
    from rnnlab.inference.linguistics import SurprisalTable, report_pair_accuracy
    from rnnlab.inference.scoring import by_typed_word

    set_up_device(utils.MODELS, args.threads)
    model = utils.load(args.model, args.vocabulary, encoding=args.encoding, cell=args.cell)
    if args.prompt_column is None:
        args.prompt_column = model.reading.get("prompt_column")
    if args.prompt_column is not None:
        cause = (
            "on a model that was trained on pairs" if model.has_prompts else "with --prompt-column"
        )
        parser.refuse_unused(args, ["words", "table", "plot", "pairs"], cause)
        if options.cache or options.dynamic:
            parser.error("--prompt-column scores each row by itself, with no --cache or --dynamic.")
    if args.pairs:
        return report_pair_accuracy(
            model, pairs, replace(options, stream=False), args.pairs, args.json
        )
    table = SurprisalTable(model, args.ids) if args.table else None
    totals: Counter[str] = Counter()
    score_input = scored_lines if args.prompt_column is None else scored_continuations
    for name, score in score_input(model, options, args):
        words = by_typed_word(score, model.tokenizer) if args.words else None
        if table:
            table.add(name, score)
        else:
            print((as_json if args.json else as_text)(name, score, words))
        if plot_path and score.tokens > 1:
            model.plot(score, plot_path)
            plot_path = None
        if score.is_counted:
            totals.update({metric: getattr(score, metric) for metric in SUMMED})
            totals.update(lines=1, words=len(score.text.split()) + len(score.sentences))
            # A byte model scores a line feed after each continuation, as its end marker.
            has_line_feed = args.prompt_column is not None and not model.tokenizer.adds_ends
            totals.update(model.text_size(score.text + "\n" * has_line_feed))
    if plot_path:
        raise UserError(f"There were no words to draw, so {plot_path} was not written.")
    if totals["tokens"]:
        report_perplexity(totals, bool(model.tokenizer.pieces))
    else:
        log.warning("There were no lines to score.")


if __name__ == "__main__":
    main()
