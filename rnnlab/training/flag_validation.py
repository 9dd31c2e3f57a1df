"""Every flag is either obeyed or refused. These checks refuse flags that could not take effect."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace

from rnnlab.errors import UserError
from rnnlab.flags import as_flags, flag_name
from rnnlab.graph.config import DROPOUT_OVERRIDES
from rnnlab.training.settings import Settings, SettingValues

READING_FLAGS = {"format", "column", "encoding"}
UNUSED_BY_BYTE_TOKENIZER = {*READING_FLAGS, "vocabulary", "vocabulary_size"}
BYTE_TOKENIZER_SETTINGS = {
    "clean": False,
    "keep_case": True,
    "keep_links": True,
    "documents": False,
}
FLAG_PATTERN = re.compile(r"(?<!\S)--([a-z]+(?:-[a-z]+)*)")


def refuse_unused_flags(
    explicit: SettingValues, settings: Settings, *, has_validation: bool | None = None
) -> None:
    """Raise a UserError if another setting leaves one of the `explicit` ones without any effect.

    Until the data has been read, leave out `has_validation`, and it is inferred from the settings.
    """
    s = SimpleNamespace(**settings.to_dict())
    if has_validation is None:
        has_validation = bool(s.valid or s.held_out)
    dropouts = [name for name in DROPOUT_OVERRIDES if name != "layer_dropout" or s.layers != 1]
    rates = [s.dropout if getattr(s, name) is None else getattr(s, name) for name in dropouts]
    no_validation = (
        not has_validation,
        "with no validation set: give --valid, or more data to hold out",
    )
    # For each flag: whether it would have no effect, and the end of the message that says so.
    unused = {
        "decay_biases": (not s.weight_decay, "without --weight-decay"),
        "stall": (not s.average, "without --average"),
        "average": no_validation,
        "rate_cut": (s.rate_cut > 1 and not has_validation, no_validation[1]),
        "patience": no_validation,
        "keep_best": no_validation,
        "held_out": (s.valid, "with --valid")
        if s.valid
        else (not has_validation, "on so few documents"),
        "valid_target": (not s.valid, "without --valid"),
        "window": (not s.stream, "without --stream"),
        "state_reset": (not s.stream, "without --stream"),
        "vary_window": (not s.stream, "without --stream"),
        "bptt_truncate": (s.stream, "with --stream, where the window truncates the gradient"),
        "layer_dropout": (s.layers == 1, "with one layer"),
        "locked_dropout": (not any(rates), "without --dropout"),
        "dropout": (
            all(getattr(s, name) is not None for name in dropouts),
            "when the input, layer and output dropouts are all set",
        ),
        "vocabulary_size": (s.vocabulary, "with --vocabulary"),
        "vocabulary": (
            s.init_from or s.tokenizer == "bpe",
            f"with {'--init-from' if s.init_from else '--tokenizer bpe'}, which has a vocabulary",
        ),
        "embeddings": (s.init_from, "with --init-from, which brings its own embedding"),
        "embedding_range": (s.init_from, "with --init-from, which brings its own embedding"),
    }
    if s.prompt_column is not None:
        refuse_flags_against_pairs(explicit, settings)
        # Pairs are read from a table, even for the byte tokenizer.
        explicit = {name: value for name, value in explicit.items() if name not in READING_FLAGS}
    if s.tokenizer == "byte":
        for name, value in explicit.items():
            if name in UNUSED_BY_BYTE_TOKENIZER or value != BYTE_TOKENIZER_SETTINGS.get(
                name, value
            ):
                flag = as_flag(name, value) if isinstance(value, bool) else flag_name(name)
                raise UserError(f"--tokenizer byte takes a file as it is. Leave out {flag}.")
    for name, (is_unused, cause) in unused.items():
        if is_unused and explicit.get(name):
            raise UserError(f"{flag_name(name)} has no effect {cause}.")


def refuse_flags_against_pairs(explicit: SettingValues, settings: Settings) -> None:
    """Raise a UserError for a setting that contradicts --prompt-column."""
    if settings.data.stream:
        raise UserError(
            "--prompt-column trains on separate pairs, so it cannot be combined with --stream, "
            "or with a model that was trained on continuous text."
        )
    for name in ("documents", "keep_links"):
        if explicit.get(name) is False:
            raise UserError(
                f"--prompt-column keeps every pair whole. Leave out {as_flag(name, False)}."
            )


def refuse_changes(saved: SettingValues, explicit: SettingValues, action: str) -> None:
    """Raise a UserError if a flag or cell option differs from the value that a checkpoint saved.

    `action` is the verb for the message: "resume" or "fine-tune".
    """
    saved = {**saved, **saved.get("cell_options", {})}
    requests = [
        (name, value, as_flag(name, value))
        for name, value in explicit.items()
        if name in saved and name != "cell_options"
    ]
    requests += [
        (name, value, as_flag("cell_options", {name: value}))
        for name, value in explicit.get("cell_options", {}).items()
        if "cell_options" in saved
    ]
    for name, value, typed in requests:
        if value != saved.get(name) and not (value is False and saved.get(name) is None):
            actual = f"no {name}" if saved.get(name) is None else saved[name]
            raise UserError(
                f"Cannot {action} with {typed}: the checkpoint has {actual}. "
                "Leave the flag out, or start a new run."
            )


@contextmanager
def explaining_sources(explanations: Mapping[str, str]) -> Iterator[None]:
    """Extend an error that names a flag which the user did not type, to say what did set it.

    `explanations` maps a setting's name to a sentence such as "--preset ptb sets --stream."
    """
    try:
        yield
    except UserError as error:
        names = dict.fromkeys(flag.replace("-", "_") for flag in FLAG_PATTERN.findall(str(error)))
        sentences = [explanations[name] for name in names if name in explanations]
        error.args = (" ".join([str(error), *sentences]),)
        raise


def as_flag(name: str, value: object) -> str:
    """Return a setting as it is typed on the command line, such as "--batch-size 32"."""
    return " ".join(as_flags({name: value}))
