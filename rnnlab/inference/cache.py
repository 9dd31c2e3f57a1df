"""A continuous cache, which favours tokens that recently followed a similar hidden state."""

import numpy as np

INVERSE_TEMPERATURES = (7.0, 14.0, 28.0)
# Initial pseudo-counts for the mixture weights: the model's, then each cache temperature's.
INITIAL_COUNTS = (90.0, 4.0, 4.0, 2.0)


class ContinuousCache:
    """Mixes a model's predictions with a cache of its last `size` outputs hᵢ and targets yᵢ.

    This follows Grave, Joulin and Usunier (2016). With h the current output:

        pₖ(y) ∝ Σᵢ [yᵢ = y]·exp(θₖ·cos(h, hᵢ))      for each inverse temperature θₖ
        p(y)  = λ₀·p_model(y) + Σₖ λₖ·pₖ(y)

    The paper tunes one θ and one λ for each model and corpus. Here each λ is the fraction of the
    tokens so far that its component has explained, as in online EM, so nothing needs tuning.
    """

    def __init__(self, size: int) -> None:
        self.size, self.counts = size, np.array(INITIAL_COUNTS)
        self.keys: np.ndarray = np.zeros(0, np.float32)
        self.targets: np.ndarray = np.zeros(0, np.int32)

    def mix(
        self,
        logprobs: np.ndarray,
        outputs: np.ndarray,
        targets: np.ndarray,
        token_set: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the log-probabilities of T targets with the cache mixed in, and then cache them.

        `logprobs` are the model's own, and `outputs` (T, H) are its top layer's. If `token_set`,
        a mask over the vocabulary, is given, then `logprobs` and the result have a second row. It
        holds the log-probability that the next token is in that set.
        """
        keys = unit_rows(outputs)
        # Shape: (cached tokens, hidden size).
        self.keys = np.concatenate([self.keys.reshape(-1, keys.shape[1]), keys])
        self.targets = np.concatenate([self.targets, targets])
        positions = np.arange(len(self.targets))
        age = positions[-len(targets) :, None] - positions  # (new tokens, cached tokens)
        is_cached = (age > 0) & (age <= min(self.size, len(positions)))
        cosines = keys @ self.keys.T
        events = [targets[:, None] == self.targets]
        if token_set is not None:
            events.append(token_set[self.targets])

        # Shape: (the model and each cache temperature, rows of `logprobs`, new tokens).
        parts = np.tile(logprobs.astype(float), (len(self.counts), 1, 1))
        rows = is_cached.any(axis=1)  # While the cache is empty, only the model is used.
        for part, theta in zip(parts[1:], INVERSE_TEMPERATURES, strict=True):
            votes = np.exp(theta * cosines) * is_cached
            for result, matches in zip(part, events, strict=True):
                with np.errstate(divide="ignore"):
                    result[rows] = np.log((votes * matches).sum(1)[rows] / votes.sum(1)[rows])
        parts += np.log(self.counts / self.counts.sum())[:, None, None]
        mixed = np.logaddexp.reduce(parts)

        self.counts += np.exp(parts[:, 0] - mixed[0]).sum(axis=1)
        self.keys, self.targets = self.keys[-self.size :], self.targets[-self.size :]
        return mixed.reshape(logprobs.shape)


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale each row of a matrix to length 1. Rows of zeros stay zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-20)
