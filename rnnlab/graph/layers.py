"""Adapts any cell to a recurrent layer, by creating weights and states of the shapes it needs.

The stock LSTM needs almost none of this. It exists for cells whose output or states have other
shapes, cells with no recurrent matrix W, cells that read their raw input, and the narrower top
layer that tied weights can require.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from rnnlab.backend import T, Tensor, theano
from rnnlab.checks import positive_int
from rnnlab.errors import UserError
from rnnlab.graph.cell import Cell, Math, concatenate_gates
from rnnlab.graph.config import ModelConfig
from rnnlab.graph.dry_run import CellDryRun, blame_method
from rnnlab.graph.options import options_of, set_options
from rnnlab.graph.parameters import Parameters
from rnnlab.graph.state_layout import StateLayout


def resolve_config(model: Any, config: ModelConfig, word_dim: int = 0) -> tuple[Cell, ModelConfig]:
    """Return a new recurrent cell for the model, and `config` validated and with its defaults.

    This also sets the options in `config.cell_options` on the cell and on the model. `word_dim` is
    a language model's vocabulary size, and 0 for a network of task.py.
    """
    cell = model.cell_type()
    set_options(config.cell_options, cell, model)
    H = positive_int.check("hidden_dim", config.hidden_dim)
    layers = model.default_layers if config.layers is None else config.layers
    with blame_method(cell, "shapes"):
        output = StateLayout(cell, H).sizes[0]
    config = replace(
        config, layers=layers, cell_options=options_of(cell, model), cell_output=output
    )
    config = config.resolved(word_dim)
    config.check_fits_in_memory(getattr(cell, "gates", 1), word_dim)
    if config.weight_drop and word_dim and not uses_W(cell, H):
        raise UserError("--weight-drop has no effect on a cell that takes no W.")
    return cell, config


def uses_W(cell: Cell, H: int) -> bool:
    """Return whether the cell has a step that takes the recurrent weight matrix W."""
    return hasattr(cell, "step") and CellDryRun(cell, H).takes_W


class ScanCell:
    """Adapts a recurrent cell to Theano's loop, `scan`, which passes only positional arguments.

    `extra` holds the weights that the cell declares beside U, W and b. `widest` is the number of
    units in the stack's widest layer, to which this layer's final states are padded.
    """

    def __init__(self, dry_run: CellDryRun, extra: dict[str, Tensor], widest: int) -> None:
        self.cell, self.H, self.keep_probs = dry_run.cell, dry_run.H, dry_run.keep_probs
        self.name, self.layout = type(self.cell).__name__, dry_run.layout
        self.extra_names, self.extra_weights = list(extra), list(extra.values())
        self.weight_count, self.widest = dry_run.takes_W + len(extra), widest
        self.state_shape = self.layout.rows[-1], widest  # (state vectors, hidden units)

    def split_arguments(self, rest: Sequence[Tensor]) -> tuple[Sequence[Tensor], ...]:
        """Split the arguments of one step of Theano's loop into (random masks, states, weights)."""
        end = len(rest) - self.weight_count
        first = end - len(self.cell.states)
        return rest[:first], rest[first:end], rest[end:]

    def step(self, math: Math, Ux: Tensor, *rest: Tensor) -> list[Tensor]:
        _, states, weights = self.split_arguments(rest)
        W = weights[: len(weights) - len(self.extra_names)]
        extra = dict(zip(self.extra_names, weights[len(W) :], strict=True))
        next_states = self.cell.next_states(math, Ux, *self.layout.shaped(states), *W, **extra)
        return self.layout.flat(next_states)

    def initial_states(self, start: Tensor | None, mask: Tensor) -> list[Tensor]:
        """Return a layer's recurrent states at time 0: from `start`, or zeros if that is None."""
        if start is not None and self.widest > self.H:
            start = start[:, :, : self.H]
        zero = T.unbroadcast(T.zeros((mask.shape[1], self.H), mask.dtype), 1)
        return self.layout.unpack(start, zero)

    def final_states(self, history: Sequence[Tensor]) -> Tensor:
        """Return a layer's last states as (states, batch, units), padded to the widest layer."""
        last = self.layout.pack([values[-1] for values in history])
        if self.widest == self.H:
            return last
        padding = T.zeros((len(history), last.shape[1], self.widest - self.H), last.dtype)
        return T.concatenate([last, padding], axis=2)


class LayerGroup:
    """Creates the weights of consecutive layers that have the same number of units, H.

    One parameter U holds all these layers' input weights, and likewise W and b, as in the WildML
    code: its two GRU layers of three gates have a U of shape (6, H, H). If the first layer's input
    has another width than the other layers' inputs, their input weights go into U_upper.
    """

    def __init__(
        self, parameters: Parameters, dry_run: CellDryRun, D: int, depth: int, widest: int
    ) -> None:
        self.parameters, self.dry_run, self.widest = parameters, dry_run, widest
        self.H, self.depth, self.bounds = dry_run.H, depth, dict[str, float]()
        output = upper_input = dry_run.layout.sizes[0]
        if dry_run.cell.reads_input:
            self.projections = [self.projection(n, output if n else D) for n in range(depth)]
            D = upper_input = self.H
        layers_in_U = depth if upper_input == D else 1
        self.widths = {
            "U": [D] * layers_in_U,
            "W": [output] * depth if dry_run.takes_W else [],
            "U_upper": [upper_input] * (depth - layers_in_U),
        }
        parameters.vectors |= {parameters.prefix + name for name in dry_run.vectors()}

    def uniform(self, name: str, bound: float) -> list[Tensor]:
        """Create weights for several layers, uniform in ±bound, and return each layer's slice."""
        self.bounds[name] = bound
        shapes = [(self.dry_run.cell.gates, self.H, width) for width in self.widths[name]]
        layers = [self.parameters.rng.uniform(-bound, bound, shape) for shape in shapes]
        return self.parameters.stack(name, layers)

    def add(self, name: str, value: np.ndarray) -> list[Tensor]:
        """Create a parameter with a copy of `value` for each layer. Return each layer's part."""
        return self.parameters.stack(name, [value] * self.depth)

    def per_layer(
        self, U: list[Tensor], W: list[Tensor], b: list[Tensor]
    ) -> Iterator[tuple[ScanCell, Tensor, Tensor | None, Tensor]]:
        """Create the cell's extra weights, and yield (cell, U, W, b) for each layer."""
        cell, parameters = self.dry_run.cell, self.parameters
        U = U + self.uniform("U_upper", self.bounds["U"])
        initial = [cell.parameters(self.H, parameters.rng) for _ in range(self.depth)]
        stacked = {
            name: parameters.stack(name, [layer[name] for layer in initial]) for name in initial[0]
        }
        for n in range(self.depth):
            extra, matrix, bias = {name: parts[n] for name, parts in stacked.items()}, U[n], b[n]
            if cell.reads_input:  # this cell transforms its raw input, so it applies U and b itself
                extra |= {"U": concatenate_gates(matrix), "b": bias.flatten()}
                matrix, bias = self.projections[n]
            yield ScanCell(self.dry_run, extra, self.widest), matrix, W[n] if W else None, bias

    def projection(self, n: int, width: int) -> tuple[Tensor, Tensor]:
        """Return the matrix and bias that bring layer n's input to H units.

        A cell that reads its raw input needs this. The matrix is the identity if the input is
        already H wide, and a learned parameter otherwise.
        """
        H, dtype = self.H, self.parameters.dtype
        zeros = theano.shared(np.zeros((1, H), dtype), "zeros")
        if width == H:
            return theano.shared(np.eye(H, dtype=dtype)[None], "identity"), zeros
        return self.parameters.uniform(f"U_input{n or ''}", (1, H, width), width**-0.5), zeros


def group_layers(
    parameters: Parameters, cell: Cell, D: int, widths: Sequence[int]
) -> Iterator[LayerGroup]:
    """Yield a LayerGroup, which creates weights, for each run of layers of equal hidden size.

    There is usually one. Tied weights can add a second, for a narrower top layer, whose
    parameters' names start with "top_".
    """
    for n, (H, layers) in enumerate(groupby(widths)):
        dry_run = CellDryRun(cell, H)
        dry_run.check()
        if len(set(widths)) > 1 and not dry_run.layout.are_all_H_wide:
            raise UserError("With this cell, --tied needs the embedding as wide as the layers.")
        vars(cell)["keep_probs"] = dry_run.keep_probs  # setattr would fail on a frozen dataclass
        with parameters.prefixed("top_" * n):
            yield LayerGroup(parameters, dry_run, D, len(list(layers)), max(widths))
        D = H
