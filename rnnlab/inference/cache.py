"""The continuous cache: what followed a like state a short while ago may well follow again."""

import numpy as np

SHARPNESSES = (7.0, 14.0, 28.0)
FIRST_SHARES = (90.0, 4.0, 4.0, 2.0)  # in tokens: the model's, then each sharpness's


class ContinuousCache:
    """After Grave, Joulin and Usunier (2016). It holds the last `size` outputs hᵢ and targets yᵢ.

        pₖ(y) ∝ Σᵢ [yᵢ = y]·exp(θₖ·cos(h, hᵢ))      for each sharpness θₖ
        p(y)  = λ₀·p_model(y) + Σₖ λₖ·pₖ(y)

    The paper tunes one θ and one λ for each model and corpus. Here each λ is the share of the
    tokens so far that its distribution has accounted for, so there is nothing to tune.
    """

    def __init__(self, size: int) -> None:
        self.size, self.shares = size, np.array(FIRST_SHARES)
        self.keys: np.ndarray = np.zeros(0, np.float32)
        self.targets: np.ndarray = np.zeros(0, np.int32)

    def mix(
        self,
        logprobs: np.ndarray,
        outputs: np.ndarray,
        targets: np.ndarray,
        token_set: np.ndarray | None = None,
    ) -> np.ndarray:
        """Mix the cache into the model's log-probabilities (T) of the next T targets.

        `outputs` (T, H) are the top layer's. With `token_set`, a mask (N), `logprobs` and the
        result have a second row, for the event that the next token is any of that set.
        """
        keys = unit_rows(outputs)
        self.keys = np.concatenate([self.keys.reshape(-1, keys.shape[1]), keys])  # (M, H)
        self.targets = np.concatenate([self.targets, targets])
        places = np.arange(len(self.targets))
        age = places[-len(targets) :, None] - places  # (T, M)
        is_held = (age > 0) & (age <= min(self.size, len(places)))
        cosines = keys @ self.keys.T
        events = [targets[:, None] == self.targets]
        if token_set is not None:
            events.append(token_set[self.targets])

        parts = np.tile(logprobs.astype(float), (len(self.shares), 1, 1))  # (1 + K, events, T)
        rows = is_held.any(axis=1)  # for the very first token, the model stands in
        for part, theta in zip(parts[1:], SHARPNESSES, strict=True):
            votes = np.exp(theta * cosines) * is_held
            for result, matches in zip(part, events, strict=True):
                with np.errstate(divide="ignore"):
                    result[rows] = np.log((votes * matches).sum(1)[rows] / votes.sum(1)[rows])
        parts += np.log(self.shares / self.shares.sum())[:, None, None]
        mixed = np.logaddexp.reduce(parts)

        self.shares += np.exp(parts[:, 0] - mixed[0]).sum(axis=1)
        self.keys, self.targets = self.keys[-self.size :], self.targets[-self.size :]
        return mixed.reshape(logprobs.shape)


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """A row of zeros stays so."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-20)
