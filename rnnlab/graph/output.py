"""What an output layer is: from the top states (T, B, H) to the next word."""

from typing import Protocol

from rnnlab.backend import Tensor


class OutputLayer(Protocol):
    def logits(self, s: Tensor) -> Tensor:
        """(T, B, N), which sampling draws from."""

    def losses(self, s: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        """Each target's cross-entropy (T, B), which is 0 where the mask is."""

    def cost(self, s: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        """Their sum."""
