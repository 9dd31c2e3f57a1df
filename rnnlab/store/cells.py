"""The table of cells, and a user's own cell.

A checkpoint holds only a name. Code runs from no file but one that the user gives.
"""

import runpy
import sys
import traceback
from pathlib import Path
from typing import Any, TypeAlias

from gru_theano import GRUTheano, SimpleGRUTheano
from lstm_theano import (
    LayerNormLSTMTheano,
    LSTM_Theano,
    MogrifierLSTMTheano,
    PeepholeLSTMTheano,
    RecurrentModel,
)
from rnn_theano import RNNTheano
from rnnlab.errors import UserError
from rnnlab.graph.cell import Cell
from rnnlab.graph.language_model import LanguageModel

Model: TypeAlias = type[LanguageModel]
CellChoice: TypeAlias = str | type[Cell] | Model  # a string is as in --cell

MODELS: dict[str, Model] = {
    "lstm": LSTM_Theano,
    "gru": GRUTheano,
    "rnn": RNNTheano,
    "peephole": PeepholeLSTMTheano,
    "simple-gru": SimpleGRUTheano,
    "layer-norm": LayerNormLSTMTheano,
    "mogrifier": MogrifierLSTMTheano,
}


def name_of(cell_type: type[Cell]) -> str:
    """As in --cell. A subclass is not the cell whose name it inherits."""
    listed = (name for name, model in MODELS.items() if model.cell_type is cell_type)
    return next(listed, f"{cell_type.__module__}.py:{cell_type.__name__}")


def model_class(choice: CellChoice) -> Model:
    """The language model for a cell, which is like that of the nearest cell in the table."""
    found: Any = MODELS.get(choice) or class_in_file(choice) if isinstance(choice, str) else choice
    if isinstance(found, type) and issubclass(found, LanguageModel):
        return found
    if not (isinstance(found, type) and issubclass(found, Cell)):
        raise UserError(f"{choice} is not a cell. It must be a subclass of Cell, or of a model.")
    if missing := [name for name in ("gates", "step") if not hasattr(found, name)]:
        raise UserError(f"{found.__name__} lacks {' and '.join(missing)}. See docs/cells.md.")
    like = (m for base in found.__mro__ for m in MODELS.values() if m.cell_type is base)
    model = next(like, RecurrentModel)
    if getattr(model, "cell_type", None) is found:
        return model
    return type(f"{found.__name__}Model", (model,), {"cell_type": found})


def class_in_file(choice: str) -> Any:
    name, _, title = choice.rpartition(":")
    file = Path(name).expanduser()
    if file.suffix != ".py":
        raise UserError(f"There is no cell {choice!r}. Use {', '.join(MODELS)} or FILE.py:CLASS.")
    if not file.is_file():
        raise UserError(f"--cell {choice}: there is no file {file}.")
    if (folder := str(file.resolve().parent)) not in sys.path:
        sys.path.append(folder)  # for the modules beside it
    try:
        names = runpy.run_path(str(file), run_name=file.stem)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(file)]
        raise UserError(f"{file}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
    if title not in names:
        raise UserError(f"--cell {choice}: {file} has no class {title}.")
    return names[title]
