"""The base class of the networks for tagging, classification, translation and composing.

A task's network is a sibling of the language model: both are a `RecurrentNetwork`, with the same
training step. From the model class that --cell chooses, it takes the cell and the stack of layers.
It brings its own inputs, output layer and loss.
"""

from copy import copy
from dataclasses import replace
from inspect import getattr_static
from typing import Any, NamedTuple

from lstm_theano import LSTM_Theano, RecurrentNetwork, Softmax, Stack
from rnnlab.backend import Tensor
from rnnlab.compiler.plain_backend import Backend
from rnnlab.errors import UserError
from rnnlab.graph.config import ModelConfig
from rnnlab.graph.dropout import NO_DROPOUT, Dropout
from rnnlab.graph.layers import resolve_config
from rnnlab.graph.parameters import Parameters
from rnnlab.graph.table import has_own_stack
from rnnlab.text.batches import Batch

# A --cell class may override only these members, since task.py would ignore any others.
MAY_OVERRIDE = ("cell_type", "make_stack", "default_layers")
CHECK_VOCABULARY = 20  # the vocabulary size of the model that tests custom layers for causality


class NetworkSpec(NamedTuple):
    """The arguments that every task's network is built from."""

    model_class: type[LSTM_Theano]  # the --cell class, which supplies the recurrent layers
    config: ModelConfig
    seed: int | None
    backend: Backend


def refuse_ignored_parts(model_class: type[LSTM_Theano]) -> None:
    """Refuse a --cell class that overrides a method that task.py ignores, such as `objective`."""
    overridden = [
        name
        for name, stock in (vars(RecurrentNetwork) | vars(LSTM_Theano)).items()
        if name not in MAY_OVERRIDE
        and (name == "__init__" or not name.startswith("__"))
        and getattr_static(model_class, name) is not stock
    ]
    if overridden:
        raise UserError(
            f"task.py runs only a model's cell and stack, but {model_class.__name__} changes "
            f"{', '.join(overridden)} too. Use train.py for a custom output layer or objective, "
            "and --optimizer for a custom update rule."
        )


class TaskNetwork(RecurrentNetwork):
    """A task's network. A subclass declares its `inputs`, creates its layers and defines `cost`.

    One of the inputs must be "mask", which is 1 at each target and 0 on padding.
    """

    def __init__(self, spec: NetworkSpec) -> None:
        self.model_class = model_class = spec.model_class
        refuse_ignored_parts(model_class)
        # The model class's __init__ is skipped, since it would create a language model's weights.
        self._stack_maker = model_class.__new__(model_class)
        super().__init__(*resolve_config(self._stack_maker, spec.config), spec.seed, spec.backend)
        if has_own_stack(model_class):
            # Custom layers that see future inputs would let a decoder or a composer cheat, so a
            # small language model with the same layers takes the causality test.
            small = model_class(CHECK_VOCABULARY, **self.keywords(), seed=0, backend=Backend())
            self.functions.check = small.functions.check

    def make_stack(self, parameters: Parameters, D: int, layers: int) -> Stack:
        """Return new recurrent or custom layers, as --cell defines them, for D input features.

        Their weights are added to `parameters`.
        """
        maker, config = copy(self._stack_maker), replace(self.config, layers=layers)
        RecurrentNetwork.__init__(maker, self.cell, config, 0, self.backend)
        maker.parameters = parameters
        return maker.make_stack(D, self.hidden_dim)

    def keywords(self) -> dict[str, Any]:
        """Return the sizes and options that a checkpoint needs to build this network again."""
        return self.config.keywords()

    def cost(self, dropout: Dropout, **batch: Tensor) -> Tensor:
        """Return the loss summed over the batch's targets, in nats."""
        raise NotImplementedError

    def training_graph(self, dropout: Dropout, **batch: Tensor) -> list[Tensor]:
        """Return the loss to report and the loss to minimize, which here are the same."""
        return [self.cost(dropout, **batch)] * 2

    def loss_graph(self, **batch: Tensor) -> list[Tensor]:
        return [self.cost(NO_DROPOUT, **batch)]

    def batch_loss(self, batch: Batch) -> float:
        return float(self.functions.evaluate(self.loss_graph, batch)[0])


class Labeller(TaskNetwork):
    """A network that predicts labels: a softmax, `output`, reads the vectors from `features`."""

    output: Softmax

    def features(self, dropout: Dropout, **batch: Tensor) -> Tensor:
        raise NotImplementedError

    def cost(self, dropout: Dropout, **batch: Tensor) -> Tensor:
        return self.output.cost(self.features(dropout, **batch), batch["y"], batch["mask"])

    def logits_graph(self, **batch: Tensor) -> list[Tensor]:
        return [self.output.logits(self.features(NO_DROPOUT, **batch))]
