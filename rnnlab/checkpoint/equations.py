"""A checkpoint's weights go only into a network that has the equations they were trained under."""

from collections.abc import Sequence
from pathlib import Path

from rnnlab.checkpoint.fingerprint import fixed_sentences, matches
from rnnlab.checkpoint.format import LANGUAGE_MODEL, Checkpoint, unpacking
from rnnlab.errors import UserError
from rnnlab.graph.interfaces import Network
from rnnlab.graph.table import ModelClass, ModelTable
from rnnlab.text.batches import Batch


def check_cell(
    models: ModelTable, checkpoint: Checkpoint, path: str | Path, kind: ModelClass
) -> None:
    """What can be known before the network is made."""
    saved, cell = str(checkpoint.cell), kind.cell_type
    name, fingerprint = models.name_of(cell), checkpoint.fingerprint or {}
    if name in models or not fingerprint:
        if saved.rpartition(":")[2] not in (cell.__name__, name, cell.name):
            raise UserError(f"{path} has the cell {saved!r}, which --cell {name} is not.")
    elif fingerprint.get("may_be_a_subclass") and cell.name == saved:
        return
    if options := fingerprint.get("small_model"):
        try:
            small = kind(**options, seed=0)
        except UserError as error:
            raise other_equations(checkpoint, path, kind.cell_type, str(error)) from None
        with unpacking(path):
            same = matches(small, fixed_sentences(small), fingerprint)
        if not same:
            raise other_equations(checkpoint, path, cell)


def load_weights(
    checkpoint: Checkpoint,
    path: str | Path,
    network: Network,
    batches: Sequence[Batch],
    *,
    state: bool = True,
) -> None:
    """`batches` are those of the fingerprint. With `state`, the optimizer's state comes too."""
    cell, weights, fingerprint = type(network.cell), checkpoint.weights, checkpoint.fingerprint
    if unknown := [name for name in weights if name not in network.parameters]:
        raise other_equations(checkpoint, path, cell, f"the model has no use for its {unknown[0]}")
    try:
        network.parameters.assign(checkpoint.arrays if state else weights)
    except UserError as error:
        raise other_equations(checkpoint, path, cell, str(error)) from None
    network.parameters.state.rule = checkpoint.rule if state else None
    with unpacking(path):
        is_checked = not fingerprint or "small_model" in fingerprint
        same = is_checked or matches(network, batches, fingerprint or {})
    if not same:
        raise other_equations(checkpoint, path, cell)


def other_equations(
    checkpoint: Checkpoint,
    path: str | Path,
    cell: type,
    cause: str = "the same weights and words now give other losses",
) -> UserError:
    remedy = "Undo the edit to the cell or the model file, or name the original with --cell."
    if checkpoint.kind == LANGUAGE_MODEL:
        remedy += " To train these weights under the new equations, use train.py --init-from."
    return UserError(
        f"{path} was saved under other equations than those of {cell.__name__} and its model: "
        f"{cause.rstrip('.')}.\n{remedy}"
    )
