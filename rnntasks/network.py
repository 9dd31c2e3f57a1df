"""What the tasks' networks share: the model file's training step, on inputs of their own."""

from inspect import getattr_static
from typing import Any, NamedTuple

from lstm_theano import LSTM_Theano, Stack
from rnnlab.backend import Tensor
from rnnlab.compiler.plain_backend import Backend
from rnnlab.errors import UserError
from rnnlab.graph.cell import Cell
from rnnlab.graph.config import ModelConfig
from rnnlab.graph.dropout import NO_DROPOUT, Dropout
from rnnlab.graph.parameters import Parameters
from rnnlab.text.batches import Batch


class NetworkSpec(NamedTuple):
    cell_type: type[Cell]
    config: ModelConfig
    seed: int | None
    backend: Backend


def require_only_a_cell(model_class: type[LSTM_Theano]) -> None:
    """A task builds its own network around the cell, so any other change would be ignored."""
    changed = [
        name
        for name, stock in vars(LSTM_Theano).items()
        if name not in ("cell_type", "default_layers")  # a task has its own default for --layers
        and (callable(stock) or not name.startswith("__"))
        and getattr_static(model_class, name) is not stock
    ]
    if changed:
        raise UserError(
            f"task.py runs only a model's cell, and {model_class.__name__} changes "
            f"{', '.join(changed)} too. Give --cell a subclass of Cell, and an update rule to "
            "--optimizer. A stack, an output layer or an objective needs train.py."
        )


def may_see_all(length: int) -> None:
    """In place of a language model's causality check: a tagger, for one, reads both ways."""


class TaskNetwork(LSTM_Theano):
    """A subclass declares its `inputs`, makes its parameters and defines `cost`.

    One of the inputs is "mask", which is 1 at each target.
    """

    def __init__(self, spec: NetworkSpec) -> None:
        self.cell_type = spec.cell_type
        super().__init__(1, **spec.config.keywords(), seed=spec.seed, backend=spec.backend)
        self.functions.check = may_see_all
        if self.config.cell_output != self.hidden_dim:
            raise UserError("The tasks need a cell whose output is --hidden-dim wide.")

    def add_parameters(self, N: int, D: int, H: int) -> None:
        """Not those of a language model."""

    def keywords(self) -> dict[str, Any]:
        return self.config.keywords()

    def lone_layer(self, parameters: Parameters) -> Stack:
        """For the fingerprint."""
        return Stack(parameters, self.cell, self.hidden_dim, [self.hidden_dim])

    def cost(self, dropout: Dropout, **batch: Tensor) -> Tensor:
        """The loss summed over the batch's targets, in nats."""
        raise NotImplementedError

    def training_graph(self, dropout: Dropout, **batch: Tensor) -> list[Tensor]:
        return [self.cost(dropout, **batch)] * 2

    def loss_graph(self, start: None = None, **batch: Tensor) -> list[Tensor]:
        return [self.cost(NO_DROPOUT, **batch)]

    def batch_loss(self, batch: Batch) -> float:
        return float(self.functions.evaluate(self.loss_graph, batch)[0])


class Labeller(TaskNetwork):
    """Its `output` chooses a label from each of its `features`."""

    def features(self, dropout: Dropout, **batch: Tensor) -> Tensor:
        raise NotImplementedError

    def cost(self, dropout: Dropout, **batch: Tensor) -> Tensor:
        return self.output.cost(self.features(dropout, **batch), batch["y"], batch["mask"])

    def logits_graph(self, **batch: Tensor) -> list[Tensor]:
        return [self.output.logits(self.features(NO_DROPOUT, **batch))]
