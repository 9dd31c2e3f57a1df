"""Type protocols for the model's classes, so that rnnlab need not import lstm_theano.py."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, SupportsFloat

import numpy as np

from rnnlab.backend import Function, Tensor
from rnnlab.text.batches import Batch, Ids

if TYPE_CHECKING:
    from rnnlab.compiler.functions import Functions
    from rnnlab.compiler.plain_backend import Backend
    from rnnlab.graph.cell import Cell
    from rnnlab.graph.config import ModelConfig
    from rnnlab.graph.numpy_function import NumPyFunction
    from rnnlab.graph.optimizers import Optimizer
    from rnnlab.graph.parameters import Parameters


class OutputLayer(Protocol):
    """Predicts the next word from the top recurrent layer's outputs s (T, B, H)."""

    def logits(self, s: Tensor) -> Tensor:
        """Return the logits (T, B, N) over the vocabulary, which sampling draws from."""

    def losses(self, s: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        """Return the cross-entropy (T, B) of each target in y. It is 0 wherever the mask is 0."""

    def cost(self, s: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        """Return the cross-entropy summed over all the targets in y."""


class Network(Protocol):
    """The interface of `LSTM_Theano` and its subclasses. lstm_theano.py documents the members."""

    word_dim: int
    hidden_dim: int
    dtype: str
    cell: "Cell"
    config: "ModelConfig"
    parameters: "Parameters"
    output: OutputLayer
    optimizer: "Optimizer"
    backend: "Backend"
    functions: "Functions"
    E: Tensor
    hidden_state: Tensor | None

    @property
    def model_class(self) -> Any: ...
    def keywords(self) -> dict[str, Any]: ...
    def forward(self, x: Tensor, mask: Tensor, start: Tensor) -> tuple[Tensor, Tensor]: ...
    @property
    def training_graph(self) -> Callable[..., list[Tensor]]: ...
    def loss_graph(self, **batch: Tensor) -> list[Tensor]: ...
    def word_graph(self, words: Tensor, start: Tensor) -> list[Tensor]: ...
    def differentiate(self, dropout: Any, **batch: Tensor) -> tuple[Tensor, Any, Any]: ...
    def objective(self, states: Tensor, y: Tensor, mask: Tensor, dropout: Any) -> Any: ...
    def compile_update(
        self, inputs: list[Tensor], outputs: Any, gradients: list[Tensor], count: Tensor, *more: Any
    ) -> Function: ...
    def compile_step(self) -> Function: ...
    def step(
        self, batch: Batch, learning_rate: float, decay: float, seed: int = 0
    ) -> SupportsFloat: ...
    def batch(self, X: Sequence[Ids], Y: Sequence[Ids]) -> Batch: ...
    def zero_state(self, batch_size: int) -> np.ndarray: ...
    def in_numpy(self) -> "NumPyFunction": ...
    def losses(self, batch: Batch, start: np.ndarray | None = None) -> list[np.ndarray]: ...
    def sentence_losses(self, batch: Batch) -> np.ndarray: ...
    def calculate_loss(self, X: Sequence[Ids], Y: Sequence[Ids]) -> float: ...
    def bptt(self, x: Ids, y: Ids) -> list[np.ndarray]: ...


def clone_model(network: Network, **changes: object) -> Network:
    """Return a model of the same class and config, except for `changes`, with fresh weights."""
    model_class: Any = type(network)
    return model_class(**network.keywords() | {"seed": 0, "backend": network.backend} | changes)
