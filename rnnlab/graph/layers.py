"""What any cell needs to run in a layer: its checks, and weights and states that fit it.

The stock LSTM needs next to none of this. It is for outputs of other widths, states of other
shapes, a step with no W or one that reads its input, and the narrow top layer of tied weights.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from rnnlab.backend import T, Tensor, theano
from rnnlab.checks import whole_number
from rnnlab.errors import UserError
from rnnlab.graph.cell import Cell, Math, side_by_side
from rnnlab.graph.config import ModelConfig
from rnnlab.graph.options import options_of, set_options
from rnnlab.graph.parameters import Parameters
from rnnlab.graph.states import States
from rnnlab.graph.trial import Trial


def configured(model: Any, config: ModelConfig, words: int) -> tuple[Cell, ModelConfig]:
    """The model's cell, and `config` with its defaults filled in. Both get their options."""
    cell, words = model.cell_type(), whole_number("word_dim", words, 1)
    set_options(config.cell_options, cell, model)
    H = whole_number("hidden_dim", config.hidden_dim, 1)
    layers = model.default_layers if config.layers is None else config.layers
    output = States(cell, H).sizes[0]
    config = replace(
        config, layers=layers, cell_options=options_of(cell, model), cell_output=output
    )
    config = config.settled(words)
    config.require_room(cell.gates, words)
    is_language_model = words > 1
    if config.weight_drop and is_language_model and not Trial(cell, H).takes_W:
        raise UserError("--weight-drop has no effect on a cell that takes no W.")
    return cell, config


class CheckedCell:
    """One layer's cell, as `scan` needs it: with flat states, and its own weights in a list."""

    def __init__(self, trial: Trial, own: dict[str, Tensor], widest: int) -> None:
        self.cell, self.H, self.chances = trial.cell, trial.H, trial.chances
        self.name, self.layout = type(self.cell).__name__, trial.layout
        self.own_names, self.own_weights = list(own), list(own.values())
        self.weight_count, self.widest = trial.takes_W + len(own), widest
        self.state_shape = self.layout.rows[-1], widest  # (S, H)

    def arguments(self, rest: Sequence[Tensor]) -> tuple[Sequence[Tensor], ...]:
        """What `scan` passes in one row, as the random masks, the states and the weights."""
        end = len(rest) - self.weight_count
        first = end - len(self.cell.states)
        return rest[:first], rest[first:end], rest[end:]

    def step(self, math: Math, Ux: Tensor, *rest: Tensor) -> list[Tensor]:
        _, states, weights = self.arguments(rest)
        W = weights[: len(weights) - len(self.own_names)]
        own = dict(zip(self.own_names, weights[len(W) :], strict=True))
        following = self.cell.next_states(math, Ux, *self.layout.shaped(states), *W, **own)
        return self.layout.flat(following)

    def first_states(self, start: Tensor | None, mask: Tensor) -> list[Tensor]:
        """From (S, B, H), or else zeros for each sentence of the mask (T, B)."""
        if start is not None and self.widest > self.H:
            start = start[:, :, : self.H]
        zero = T.unbroadcast(T.zeros((mask.shape[1], self.H), mask.dtype), 1)
        return self.layout.unpack(start, zero)

    def last_states(self, traces: Sequence[Tensor]) -> Tensor:
        """(S, B, H), where a narrow layer's are padded with zeros."""
        last = self.layout.pack([trace[-1] for trace in traces])
        if self.widest == self.H:
            return last
        padding = T.zeros((len(traces), last.shape[1], self.widest - self.H), last.dtype)
        return T.concatenate([last, padding], axis=2)


class LayersAlike:
    """Layers of H units. One parameter holds the U of them all, one their W, and so on.

    So WildML's two GRU layers have U (6, H, H). If the first layer's input is narrower or wider
    than the others', theirs are in U_upper.
    """

    def __init__(
        self, parameters: Parameters, trial: Trial, D: int, depth: int, prefix: str, widest: int
    ) -> None:
        self.parameters, self.trial, self.prefix, self.widest = parameters, trial, prefix, widest
        self.H, self.depth, self.bounds = trial.H, depth, dict[str, float]()
        output = below = trial.layout.sizes[0]
        if trial.cell.reads_input:
            self.projections = [self.projection(n, output if n else D) for n in range(depth)]
            D = below = self.H
        first = depth if below == D else 1
        self.widths = {
            "U": [D] * first,
            "W": [output] * depth if trial.takes_W else [],
            "U_upper": [below] * (depth - first),
        }
        parameters.vectors |= {prefix + name for name in trial.vectors()}

    def uniform(self, name: str, bound: float) -> list[Tensor]:
        """Each layer's matrices (G, H, ·), drawn from ±bound."""
        self.bounds[name] = bound
        shapes = [(self.trial.cell.gates, self.H, width) for width in self.widths[name]]
        layers = [self.parameters.rng.uniform(-bound, bound, shape) for shape in shapes]
        return self.parameters.stack(self.prefix + name, layers)

    def add(self, name: str, value: np.ndarray) -> list[Tensor]:
        """One for each layer, all of which start as this."""
        return self.parameters.stack(self.prefix + name, [value] * self.depth)

    def by_layer(
        self, U: list[Tensor], W: list[Tensor], b: list[Tensor]
    ) -> Iterator[tuple[CheckedCell, Tensor, Tensor | None, Tensor]]:
        cell, parameters = self.trial.cell, self.parameters
        U = U + self.uniform("U_upper", self.bounds["U"])
        drawn = [cell.parameters(self.H, parameters.rng) for _ in range(self.depth)]
        stacked = {
            name: parameters.stack(self.prefix + name, [layer[name] for layer in drawn])
            for name in drawn[0]
        }
        for n in range(self.depth):
            own, matrix, bias = {name: each[n] for name, each in stacked.items()}, U[n], b[n]
            if cell.reads_input:  # then U and b wait until the step has changed x
                own |= {"U": side_by_side(matrix), "b": bias.flatten()}
                matrix, bias = self.projections[n]
            yield CheckedCell(self.trial, own, self.widest), matrix, W[n] if W else None, bias

    def projection(self, n: int, width: int) -> tuple[Tensor, Tensor]:
        """In place of U and b: what makes an input H wide. It is learnt if the input is not."""
        H, dtype = self.H, self.parameters.dtype
        zeros = theano.shared(np.zeros((1, H), dtype), "zeros")
        if width == H:
            return theano.shared(np.eye(H, dtype=dtype)[None], "identity"), zeros
        name = f"{self.prefix}U_input{n or ''}"
        return self.parameters.uniform(name, (1, H, width), width**-0.5), zeros


def layers_by_width(
    parameters: Parameters, cell: Cell, D: int, widths: Sequence[int], prefix: str
) -> Iterator[LayersAlike]:
    """All the layers together, or under tied weights all but a narrow top one, and then that."""
    for H, layers in groupby(widths):
        trial = Trial(cell, H)
        trial.check()
        if len(set(widths)) > 1 and not trial.layout.are_usual:
            raise UserError(
                "With this cell, tied weights need the embedding as wide as the layers."
            )
        vars(cell)["chances"] = trial.chances  # even if it is a frozen dataclass
        yield LayersAlike(parameters, trial, D, len(list(layers)), prefix, max(widths))
        D, prefix = H, prefix + "top_"
