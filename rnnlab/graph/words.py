"""From word ids to vectors, and from states to a distribution over words."""

from dataclasses import dataclass

from rnnlab import kernels
from rnnlab.backend import T, Tensor


def embed(E: Tensor, ids: Tensor) -> Tensor:
    """x = E[:, word] for ids (T, B), as (T, B, D)."""
    if kernels.enabled():
        return kernels.Embed()(E, ids)
    return E.T[ids.flatten()].reshape((ids.shape[0], ids.shape[1], E.shape[0]))


def transpose(E: Tensor) -> Tensor:
    return kernels.Transpose()(E) if kernels.enabled() else E.T


@dataclass
class Softmax:
    """softmax(V·s + c) at every position. Targets y and their weights are (T, B)."""

    states: Tensor  # (T, B, H)
    V: Tensor  # (N, H)
    c: Tensor  # (N)

    def logits(self) -> Tensor:
        """(T, B, N)"""
        steps, batch, _ = self.states.shape
        return (self._products() + self.c).reshape((steps, batch, self.c.shape[0]))

    def losses(self, y: Tensor, weights: Tensor) -> Tensor:
        """The weighted cross-entropy at each position, in nats. Differentiate `cost`, not this."""
        if kernels.enabled():
            return kernels.SoftmaxLosses()(self.states, self.V, self.c, y, weights)
        return self._plain_losses(y, weights).reshape(y.shape)

    def cost(self, y: Tensor, weights: Tensor) -> Tensor:
        if kernels.enabled():
            return kernels.SoftmaxCost()(self.states, self.V, self.c, y, weights)
        return self._plain_losses(y, weights).sum()

    def _products(self) -> Tensor:
        return T.dot(self.states.reshape((-1, self.states.shape[2])), self.V.T)  # (T·B, N)

    def _plain_losses(self, y: Tensor, weights: Tensor) -> Tensor:
        # One op on 2-D logits: it stays on a GPU, and its gradient is stable.
        losses, _ = T.nnet.crossentropy_softmax_1hot_with_bias(
            self._products(), self.c, y.flatten()
        )
        return losses * weights.flatten()
