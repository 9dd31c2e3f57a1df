"""A flag is obeyed or refused: these are the ones whose effect depends on another."""

from collections.abc import Mapping
from types import SimpleNamespace

from rnnlab.errors import UserError
from rnnlab.flags import flag_of
from rnnlab.graph.config import PLACED_DROPOUTS
from rnnlab.training.settings import Settings, as_given

NOT_FOR_BYTES = {"format", "column", "encoding", "vocabulary", "vocabulary_size"}
KEPT_BY_BYTES = {"clean": False, "keep_case": True, "keep_links": True, "documents": False}


def refuse_unused_flags(
    given: Mapping[str, object], settings: Settings, *, validates: bool | None = None
) -> None:
    """`validates` is whether there is a validation set, once the data has been read."""
    s = SimpleNamespace(**settings.choices())
    if validates is None:
        validates = bool(s.valid or s.held_out)
    places = [name for name in PLACED_DROPOUTS if name != "layer_dropout" or s.layers != 1]
    rates = [s.dropout if getattr(s, name) is None else getattr(s, name) for name in places]
    unvalidated = not validates, "with no validation set: give --valid, or more data to hold out"
    unused = {
        "decay_biases": (not s.weight_decay, "without --weight-decay"),
        "stall": (not s.average, "without --average"),
        "average": unvalidated,
        "rate_cut": (s.rate_cut > 1 and not validates, unvalidated[1]),
        "patience": unvalidated,
        "keep_best": unvalidated,
        "held_out": (s.valid, "with --valid")
        if s.valid
        else (not validates, "on so few documents"),
        "valid_target": (not s.valid, "without --valid"),
        "window": (not s.stream, "without --stream"),
        "state_reset": (not s.stream, "without --stream"),
        "vary_window": (not s.stream, "without --stream"),
        "bptt_truncate": (s.stream, "with --stream, where the window truncates the gradient"),
        "layer_dropout": (s.layers == 1, "with one layer"),
        "locked_dropout": (not any(rates), "without --dropout"),
        "dropout": (
            all(getattr(s, name) is not None for name in places),
            "where each place has a rate of its own",
        ),
        "vocabulary_size": (s.vocabulary, "with --vocabulary"),
        "vocabulary": (
            s.init_from or s.tokenizer == "bpe",
            f"with {'--init-from' if s.init_from else '--tokenizer bpe'}, which brings its own",
        ),
        "embeddings": (s.init_from, "with --init-from, which brings its own embedding"),
        "embedding_range": (s.init_from, "with --init-from, which brings its own embedding"),
    }
    if s.tokenizer == "byte":
        for name, value in given.items():
            if name in NOT_FOR_BYTES or value != KEPT_BY_BYTES.get(name, value):
                flag = as_given(name, value) if isinstance(value, bool) else flag_of(name)
                raise UserError(f"--tokenizer byte takes a file as it is. Leave out {flag}.")
    for name, (is_unused, cause) in unused.items():
        if is_unused and given.get(name):
            raise UserError(f"{flag_of(name)} has no effect {cause}.")
