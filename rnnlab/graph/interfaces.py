"""What the package asks of the model file's classes, which it does not import."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, SupportsFloat

import numpy as np

from rnnlab.backend import Function, Tensor
from rnnlab.text.batches import Batch, Ids

if TYPE_CHECKING:
    from rnnlab.compiler.functions import Functions
    from rnnlab.compiler.plain_backend import Backend
    from rnnlab.graph.cell import Cell
    from rnnlab.graph.config import ModelConfig
    from rnnlab.graph.numeric import NumPyFunction
    from rnnlab.graph.optimizers import Optimizer
    from rnnlab.graph.parameters import Parameters


class OutputLayer(Protocol):
    """From the top layer's outputs s (T, B, H) to the next word."""

    def logits(self, s: Tensor) -> Tensor:
        """(T, B, N), which sampling draws from."""

    def losses(self, s: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        """Each target's cross-entropy (T, B), which is 0 where the mask is."""

    def cost(self, s: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        """Their sum."""


class Network(Protocol):
    """`LSTM_Theano` or a subclass. lstm_theano.py says what each of these is."""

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
    carried: Tensor | None

    @property
    def model_class(self) -> Any: ...
    def keywords(self) -> dict[str, Any]: ...
    def forward(self, x: Tensor, mask: Tensor, start: Tensor) -> tuple[Tensor, Tensor]: ...
    def training_graph(self, dropout: Any, **batch: Tensor) -> list[Tensor]: ...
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
    def calculate_loss(self, X: Sequence[Ids], Y: Sequence[Ids]) -> float: ...
    def ce_error(self, x: Ids, y: Ids) -> float: ...
    def bptt(self, x: Ids, y: Ids) -> list[np.ndarray]: ...


def another(network: Network, **changes: object) -> Network:
    """A network like this one but for these keywords, with fresh weights."""
    kind: Any = type(network)
    return kind(**network.keywords() | {"seed": 0, "backend": network.backend} | changes)
