"""Music generation: each time step's notes are sampled and fed back as the next input."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rnnlab.backend import T, Tensor
from rnnlab.checkpoint.format import Json
from rnnlab.compiler.functions import FLOATS
from rnnlab.errors import UserError
from rnnlab.graph.dropout import Dropout
from rnnlab.graph.numpy_function import NumPyFunction, unroll_one_step
from rnnlab.text.batches import Batch, pad, pad_mask
from rnnlab.text.music import KEYS, LOWEST, Piece, read_json, read_pieces
from rnnlab.training.settings import DataSettings
from rnntasks.base import Example, ReadOptions, Task
from rnntasks.layers import Dense
from rnntasks.network import NetworkSpec, TaskNetwork


class ComposerNetwork(TaskNetwork):
    """Predicts which of the 88 piano keys sound next, each with its own probability σ(V·s + c)."""

    inputs = {"x": (FLOATS, 3), "y": (FLOATS, 3), "mask": (FLOATS, 2)}

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        self.stack = self.make_stack(self.parameters, KEYS, self.config.depth)
        self.keys = Dense(self.parameters, self.config.output_size, KEYS)
        self.keys.c.set_value(np.full(KEYS, -3, self.dtype))  # most piano keys are silent

    def cost(self, dropout: Dropout, **batch: Tensor) -> Tensor:
        x, y, mask = batch["x"], batch["y"], batch["mask"]
        states, _ = self.stack(x, mask, None, dropout)  # (time, batch, units)
        a = self.keys(dropout(states))  # a logit for each piano key
        losses = T.nnet.softplus(a) - y * a  # binary cross-entropy, from the logits
        return (losses * T.shape_padright(mask)).sum()

    def step_function(self) -> NumPyFunction:
        """Return a NumPy function from (piano keys, hidden state) to (next logits, next state)."""
        keys, start = T.matrix("keys", self.dtype), T.tensor4("start", self.dtype)
        x = T.unbroadcast(T.shape_padleft(keys), 0)
        states, final = self.stack(x, T.ones_like(x[:, :, 0]), start)
        return NumPyFunction([keys, start], unroll_one_step([self.keys(states)[0], final]))


class Composer(Task):
    """The music task. An example is a piece: a list of time steps, each a list of MIDI pitches."""

    kind = "compose"
    guessing_loss = KEYS * float(np.log(2))
    network: ComposerNetwork

    def __init__(self, spec: NetworkSpec, text: Json) -> None:
        super().__init__(spec, text)
        self.network = ComposerNetwork(spec)

    @classmethod
    def read(cls, path: str, reading: ReadOptions) -> list[Example]:
        pieces = read_pieces(path, reading.split, reading.encoding)
        if pieces is None:
            raise UserError(f"{path} has named splits, but none is called {reading.split!r}.")
        return pieces

    @staticmethod
    def has_splits(path: str, encoding: str) -> bool | None:
        """Return whether a music file has named splits, or None for a pipe, which is not read."""
        return isinstance(read_json(path, encoding), dict) if Path(path).is_file() else None

    @classmethod
    def read_validation_split(cls, path: str, reading: ReadOptions) -> list[Example]:
        has_splits = cls.has_splits(path, reading.encoding)
        return (has_splits and read_pieces(path, reading.split, reading.encoding)) or []

    @classmethod
    def describe(
        cls, train: Sequence[Example], valid: Sequence[Example], settings: DataSettings
    ) -> Json:
        return {}

    def dummy_example(self, length: int) -> Piece:
        return [list(range(48 + step, 84, 5)) for step in range(length)]

    def encode(self, example: Piece) -> np.ndarray:
        """Return a piece as a piano roll (T, 88), which is 1 wherever a key sounds."""
        roll = np.zeros((len(example), KEYS), np.int8)
        for keys, pitches in zip(roll, example, strict=True):
            keys[[pitch - LOWEST for pitch in pitches]] = 1
        return roll

    def size(self, encoded: np.ndarray) -> tuple[int, int]:
        return len(encoded), len(encoded)

    def batch(self, encoded: Sequence[np.ndarray]) -> Batch:
        y = pad(encoded).astype(np.float32)
        x = np.concatenate([np.zeros_like(y[:1]), y[:-1]])  # the first input is silence
        return {"x": x, "y": y, "mask": pad_mask([len(roll) for roll in encoded])}

    def augment(self, batch: Batch, settings: DataSettings, rng: np.random.Generator) -> Batch:
        """Return a training batch with its music randomly transposed, and input notes dropped."""
        x, y = batch["x"], batch["y"]
        for n in range(y.shape[1]):
            if len(used := np.flatnonzero(y[:, n].any(axis=0))):
                down, up = (
                    min(settings.transpose, int(room)) for room in (used[0], KEYS - 1 - used[-1])
                )
                shift = rng.integers(-down, up + 1)
                x[:, n], y[:, n] = (np.roll(roll[:, n], shift, axis=1) for roll in (x, y))
        return batch | {"x": x * (rng.random(x.shape, np.float32) >= settings.word_dropout)}

    def evaluate(self, examples: Sequence[Example]) -> Json:
        rolls = [self.encode(piece) for piece in examples]
        return {"nll": self.loss(rolls), "pieces": len(rolls), "steps": sum(map(len, rolls))}

    def compose(self, opening: Piece, steps: int, temperature: float, seed: int) -> Piece:
        """Return the piece `opening` followed by `steps` newly sampled time steps."""
        advance = self.network.step_function()
        layers, S, H = self.network.stack.state_shape
        states = np.zeros((layers, S, 1, H))
        piece, rng = list(opening), np.random.default_rng(seed)
        for position in range(len(opening) + steps):
            (a,), states = advance(self.encode([piece[position - 1] if position else []]), states)
            if position == len(piece):
                # Each key sounds with probability σ(a / temperature).
                sounding = a > temperature * rng.logistic(size=KEYS)
                piece.append((LOWEST + np.flatnonzero(sounding)).tolist())
        return piece
