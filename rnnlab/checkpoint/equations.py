"""Loads a checkpoint's weights, but only into a network with the equations that trained them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from rnnlab.checkpoint.fingerprint import fixed_sentences, matches
from rnnlab.checkpoint.format import LANGUAGE_MODEL, Checkpoint, reporting_damage
from rnnlab.errors import UserError
from rnnlab.graph.interfaces import Network
from rnnlab.graph.table import ModelClass, ModelTable, display_name
from rnnlab.text.batches import Batch


def check_model_class(
    models: ModelTable, checkpoint: Checkpoint, path: str | Path, model_class: ModelClass
) -> None:
    """Raise a UserError if, even before loading weights, the class is clearly not the saved one."""
    saved, cell = str(checkpoint.cell), model_class.cell_type
    name, fingerprint = models.name_of(model_class), checkpoint.fingerprint or {}
    if name in models or not fingerprint:
        spellings = name, display_name(model_class), cell.__name__, cell.name
        if saved.rpartition(":")[2] not in spellings:
            raise UserError(f"{path} has the cell {saved!r}, which --cell {name} is not.")
    elif fingerprint.get("may_be_a_subclass") and cell.name == saved:
        return
    # Checkpoint formats 1 and 2 are checked by the known losses of a small model of the same cell.
    if options := fingerprint.get("small_model"):
        try:
            small = model_class(**options, seed=0)
        except UserError as error:
            raise mismatch_error(checkpoint, path, model_class, str(error)) from None
        with reporting_damage(path):
            same = matches(small, fixed_sentences(small), fingerprint)
        if not same:
            raise mismatch_error(checkpoint, path, model_class)


def load_weights(
    checkpoint: Checkpoint,
    path: str | Path,
    network: Network,
    batches: Sequence[Batch],
    *,
    state: bool = True,
) -> None:
    """Copy a checkpoint's weights into the network, and refuse if its equations have changed.

    The equations are compared on `batches`, which must be those that the checkpoint's fingerprint
    was computed on. With `state`, the optimizer's state is loaded too.
    """
    weights, fingerprint = checkpoint.weights, checkpoint.fingerprint
    mismatch = partial(mismatch_error, checkpoint, path, network.model_class)
    if unknown := [name for name in weights if name not in network.parameters]:
        raise mismatch(f"the model has no use for its {unknown[0]}")
    try:
        network.parameters.assign(checkpoint.arrays if state else weights)
    except UserError as error:
        raise mismatch(str(error)) from None
    network.parameters.state.rule = checkpoint.rule if state else None
    with reporting_damage(path):
        needs_no_check = not fingerprint or "small_model" in fingerprint
        same = needs_no_check or matches(network, batches, fingerprint or {})
    if not same:
        raise mismatch()


def mismatch_error(
    checkpoint: Checkpoint,
    path: str | Path,
    model_class: ModelClass,
    cause: str = "the same weights and words now give different losses",
) -> UserError:
    """Return the error for a checkpoint whose model has been edited since it was saved."""
    remedy = "Undo the edit to the cell or the model file, or name the original with --cell."
    if checkpoint.kind == LANGUAGE_MODEL:
        remedy += " To train these weights under the new equations, use train.py --init-from."
    return UserError(
        f"{path} was saved under other equations than those of {display_name(model_class)} and "
        f"its model: {cause.rstrip('.')}.\n{remedy}"
    )
