"""The flags that stand for a cell's options are refused where the cell makes nothing of them."""

from collections.abc import Mapping

from rnnlab.compiler.trial import has_effect
from rnnlab.errors import UserError
from rnnlab.flags import flag_of
from rnnlab.graph.cell import Cell
from rnnlab.training.settings import CELL_FLAGS, ModelSettings


def refuse_idle_options(
    kind: type[Cell], given: Mapping[str, object], settings: ModelSettings
) -> None:
    if settings.relu and not hasattr(kind, "relu"):
        raise UserError(f"--relu is for --cell rnn, not {settings.cell}.")
    cell = kind()
    cell.configure(settings.config().cell_options)
    for name in CELL_FLAGS:
        if name in given and settings.cell_options.get(name, given[name]) != given[name]:
            raise UserError(f"{flag_of(name)} and --cell-options disagree. Leave one out.")
        if given.get(name) and not has_effect(cell, name, False, settings.hidden_dim):
            raise UserError(f"{flag_of(name)} has no effect on the equations of {kind.__name__}.")
