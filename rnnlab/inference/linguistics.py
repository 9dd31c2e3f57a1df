"""Outputs of score.py for linguists: a table of word surprisals, and minimal-pair accuracy."""

import csv
import json
import math
import sys
from collections import defaultdict
from collections.abc import Iterable

from rnnlab.errors import UserError
from rnnlab.inference.options import ScoringOptions
from rnnlab.inference.scoring import Score, by_typed_word
from rnnlab.inference.text_model import TextModel
from rnnlab.text.minimal_pairs import Pair
from rnnlab.text.scripts import is_one_word
from rnnlab.text.subwords import SPACE
from rnnlab.text.tokenizers import SentenceTooLong
from rnnlab.text.vocabulary import END

TIE = 1e-4  # Log-probabilities that are closer than this may differ only by rounding.


def escape_formula(text: str) -> str:
    """Put an apostrophe before any text that a spreadsheet would otherwise run as a formula."""
    return "'" * text.startswith(("=", "+", "-", "@")) + text


def refuse_rows_of_words(model: TextModel, texts: Iterable[str], path: str) -> None:
    """Raise UserError if most rows hold one word, as each would be scored with no context.

    A character model that has never seen a space, such as a model of names, may read such a file.
    """
    if model.tokenizer.is_character_level and SPACE not in model.vocabulary:
        return
    alone = [is_one_word(text) for text in texts if text.strip()]
    if len(alone) >= 3 and sum(alone) > 0.8 * len(alone):
        raise UserError(
            f"{path} has a word in each row, and a row is scored as a whole text. Join each item's "
            "words into one row, or to score every word with no context, give --no-stream."
        )


class SurprisalTable:
    """Prints a tab-separated table with one row for each word, and its surprisal in bits."""

    def __init__(self, model: TextModel, with_ids: bool) -> None:
        self.tokenizer, self.sentence = model.tokenizer, 1
        self.writer = csv.writer(sys.stdout, delimiter="\t", lineterminator="\n")
        self.writer.writerow(
            ["id"] * with_ids + ["sentence", "place", "word", "surprisal", "unknown"]
        )

    def add(self, name: str | None, score: Score) -> None:
        place, named = 1, [] if name is None else [escape_formula(name)]
        for word, logprob, is_unknown in by_typed_word(score, self.tokenizer) * score.is_counted:
            bits = f"{-logprob / math.log(2):.4f}"
            self.writer.writerow(
                [*named, self.sentence, place, escape_formula(word), bits, int(is_unknown)]
            )
            is_end = word == END and not is_unknown
            self.sentence, place = self.sentence + is_end, 1 if is_end else place + 1


def report_pair_accuracy(
    model: TextModel, pairs: Iterable[Pair], options: ScoringOptions, path: str, as_json: bool
) -> None:
    """Print how often the model prefers the good sentence of a pair. A tie counts as wrong."""
    scorer, margins = model.scorer(options), defaultdict(list)
    for pair in pairs:
        try:
            good, bad = scorer([model.read_line(pair.good), model.read_line(pair.bad)])
        except SentenceTooLong as error:
            raise UserError(f"{path}, line {pair.line}: {error}") from None
        for kind in {pair.kind or "all", "all"}:
            margins[kind].append((good.logprob - bad.logprob, bool(good.unknown or bad.unknown)))
    if not margins:
        raise UserError(f"{path} holds no pairs.")
    for kind in [*sorted(margins.keys() - {"all"})] * (len(margins) > 2) + ["all"]:
        found = margins[kind]
        right, ties = sum(m > TIE for m, _ in found), sum(abs(m) <= TIE for m, _ in found)
        unknown, accuracy = sum(has_unknown for _, has_unknown in found), right / len(found)
        counts = {"pairs": len(found), "right": right, "ties": ties, "with_unknown": unknown}
        line = f"{kind}: {accuracy:.1%} right ({right} of {len(found)} pairs; {ties} tied, "
        line += f"{unknown} with an unknown word)"
        print(json.dumps({"kind": kind, "accuracy": accuracy} | counts) if as_json else line)
