"""The table of cells, and a user's own cell."""

from typing import TypeAlias

from gru_theano import GRUTheano, SimpleGRUTheano
from lstm_theano import (
    LayerNormLSTMTheano,
    LSTM_Theano,
    MogrifierLSTMTheano,
    PeepholeLSTMTheano,
)
from rnn_theano import RNNTheano
from rnnlab.errors import UserError
from rnnlab.graph.cell import Cell
from rnnlab.system.user_code import named_in_file

Model: TypeAlias = type[LSTM_Theano]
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
    found: object = choice
    if isinstance(choice, str):
        if choice not in MODELS and ".py:" not in choice:
            raise UserError(
                f"There is no cell {choice!r}. Use {', '.join(MODELS)} or FILE.py:CLASS."
            )
        found = MODELS.get(choice) or named_in_file(choice, "--cell")
    if isinstance(found, type) and issubclass(found, LSTM_Theano):
        return found
    if not (isinstance(found, type) and issubclass(found, Cell)):
        raise UserError(f"{choice} is not a cell. It must be a subclass of Cell, or of a model.")
    if missing := [name for name in ("gates", "step") if not hasattr(found, name)]:
        raise UserError(f"{found.__name__} lacks {' and '.join(missing)}. See docs/cells.md.")
    like = (m for base in found.__mro__ for m in MODELS.values() if m.cell_type is base)
    model = next(like, LSTM_Theano)
    if model.cell_type is found:
        return model
    return type(f"{found.__name__}Model", (model,), {"cell_type": found})
