"""Two checks of the GPU path: it gives the CPU's numbers, and it leaves no work on the host.

gpu_checks.py FILE.npz CASE...     saves the CPU's numbers; a process has only one device
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from common import ROOT, Sentences

from rnnlab import backend
from rnnlab.backend import Function
from rnnlab.text.batches import Batch
from rnnlab.training.settings import DataSettings

if TYPE_CHECKING:
    from lstm_theano import RecurrentNetwork

N, H, STEPS, TOLERANCE = 50, 12, 20, 1e-4
RATE, DECAY = 0.002, 0.9

Results = dict[str, np.ndarray]


@dataclass(frozen=True)
class Case:
    """A tiny language model, or a task's network, with ragged batches of 1 to 5 examples."""

    cell: str
    model: dict[str, Any] = field(default_factory=dict)
    optimizer: dict[str, Any] = field(default_factory=dict)
    task: str | None = None
    more_examples: int = 0

    def make(self) -> tuple["RecurrentNetwork", list[Batch]]:
        from lstm_theano import UPDATE_RULES, Optimizer

        rng = np.random.default_rng(0)
        groups: list[Sentences] = [
            [
                rng.integers(N, size=rng.integers(2, 10))
                for _ in range(self.more_examples + 5 - step % 5)
            ]
            for step in range(STEPS)
        ]
        network, batches = (self.task_network if self.task else self.language_model)(groups)
        weights = network.parameters.weights()
        bounds = {name: 2.0 if name in "Eb" else 0.4 for name in weights}  # some gates saturate
        network.parameters.assign(
            {name: rng.uniform(-bounds[name], bounds[name], a.shape) for name, a in weights.items()}
        )
        options = dict(self.optimizer)
        network.optimizer = Optimizer(UPDATE_RULES[options.pop("rule", "rmsprop")], **options)
        return network, batches

    def language_model(self, groups: list[Sentences]) -> tuple["RecurrentNetwork", list[Batch]]:
        from model_table import MODELS

        model = MODELS.choose(self.cell)(N, H, **self.model)
        return model, [model.batch([s[:-1] for s in g], [s[1:] for s in g]) for g in groups]

    def task_network(self, groups: list[Sentences]) -> tuple["RecurrentNetwork", list[Batch]]:
        from model_table import MODELS
        from rnnlab.compiler.choice import choose_backend
        from rnnlab.graph.config import ModelConfig
        from rnntasks.network import NetworkSpec
        from rnntasks.task_data import TASKS

        assert self.task
        kind = TASKS[self.task]
        examples = [[made_up_example(self.task, ids) for ids in group] for group in groups]
        text: dict[str, Any] = {"tokenizer": {"name": "nltk"}} | kind.describe(
            sum(examples, []), [], DataSettings()
        )
        config = ModelConfig.of(hidden_dim=H, **self.model)
        task = kind(NetworkSpec(MODELS.choose(self.cell), config, 0, choose_backend()), text)
        return task.network, [task.batch(list(map(task.encode, group))) for group in examples]


def made_up_example(task: str, ids: np.ndarray) -> object:
    words, labels = [f"word{n}" for n in ids], ["ABC"[n % 3] for n in ids]
    return {
        "tag": (words, labels),
        "classify": (words, labels[0]),
        "translate": (words, words[::-2]),
        "compose": [[40 + n, 47 + n] for n in ids],
    }[task]


STOCK = ("lstm", "gru", "rnn", "peephole", "simple-gru", "layer-norm", "mogrifier")
CELLS = {cell: Case(cell) for cell in STOCK}
CASES = CELLS | {
    "tied-adam": Case(
        "lstm",
        {"layers": 2, "tied": True, "smooth_sigmoid": True},
        {"rule": "adam", "clip": 0.5, "mean_loss": True},
    ),
    "relu-sgd": Case("rnn", {"relu": True, "embedding_dim": 7, "layers": 2}, {"rule": "sgd"}),
    "muon": Case("gru", {"embedding_dim": 7}, {"rule": "muon", "clip": 1.0}),
    "truncated": Case("lstm", {"bptt_truncate": 3}),
    "narrow-penalised": Case(
        "lstm",
        {"layers": 2, "tied": True, "embedding_dim": 7}
        | {"activation_penalty": 2, "temporal_penalty": 1},
        {"rule": "adam", "weight_decay": 0.1},
    ),
    "adaptive": Case("lstm", {"softmax": "adaptive", "cutoffs": [10, 25]}),
    "adaptive-tied": Case("lstm", {"softmax": "adaptive", "tied": True}),
    "own-sums": Case(f"{ROOT}/benchmarks/own_cells.py:Rivalry", {"layers": 2}),
    "own-matrix": Case(f"{ROOT}/benchmarks/own_cells.py:Deep"),
    "projected": Case(f"{ROOT}/examples/projected.py:Projected", {"layers": 2}),
    "on-lstm": Case(f"{ROOT}/examples/on_lstm.py:OrderedLSTM"),
    "min-gru": Case(f"{ROOT}/examples/min_gru.py:MinGRU"),
    "slstm": Case(f"{ROOT}/examples/slstm.py:SLSTM"),
    # The two devices draw other masks, but agree on these.
    "zoneout": Case(f"{ROOT}/examples/zoneout.py:Zoneout", {"zone_s": 0.0, "zone_cell": 1.0}),
    "hawk": Case(f"{ROOT}/examples/hawk.py:Hawk", {"layers": 1}, {"rule": "adam", "clip": 1.0}),
    "mlstm": Case(f"{ROOT}/examples/mlstm.py:MLSTM", {"heads": 2, "smooth_sigmoid": True}),
    "deltanet": Case(f"{ROOT}/examples/deltanet.py:DeltaNet", {"layers": 1, "head_dim": 4}),
    "large-batch": Case("layer-norm", {"smooth_sigmoid": True}, {"rule": "sgd"}, more_examples=64),
    "tag": Case("lstm", task="tag"),
    "classify-last": Case("lstm", task="classify"),
    "classify-mean": Case("lstm", {"pooling": "mean"}, task="classify"),
    "translate": Case("lstm", {"attention": True}, task="translate"),
    "compose": Case("lstm", task="compose"),
}


def results(model: "RecurrentNetwork", batches: list[Batch]) -> Results:
    """The first gradients, each step's loss and the last weights."""
    gradients = zip(
        model.parameters, model.functions.evaluate(model.gradients, batches[0]), strict=True
    )
    found = {f"gradients/{name}": np.asarray(gradient) for name, gradient in gradients}
    losses = [float(model.step(batch, RATE, DECAY)) / batch["mask"].sum() for batch in batches]
    found["losses/"] = np.array(losses)
    return found | {f"weights/{k}": a for k, a in model.parameters.weights().items()}


def cpu_results(names: Sequence[str]) -> dict[str, Results]:
    floatX = f"floatX={backend.theano.config.floatX}"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cpu.npz")
        command = [sys.executable, __file__, str(path), *names]
        subprocess.run(command, env=os.environ | {"THEANO_FLAGS": floatX}, check=True)
        found: dict[str, Results] = {name: {} for name in names}
        with np.load(path) as archive:
            for key, value in archive.items():
                name, _, quantity = key.partition("/")
                found[name][quantity] = value
    return found


def differences(ours: Results, theirs: Results) -> dict[str, float]:
    """The worst of each kind: in nats per token, or as a share of an array's largest entry."""
    errors: dict[str, list[float]] = {"losses": [], "gradients": [], "weights": []}
    for key, expected in theirs.items():
        kind = key.partition("/")[0]
        scale = 1 if kind == "losses" else np.abs(expected).max()
        errors[kind].append(np.abs(ours[key] - expected).max() / scale)
    return {kind: float(np.max(values)) for kind, values in errors.items()}  # NaN stays NaN


def compiled_step(model: "RecurrentNetwork") -> Function:
    return model.functions.cached(model.compile_step, key=model.optimizer)


def host_ops(model: "RecurrentNetwork") -> list[str]:
    """The ops of the model's training step that work on its data on the host."""
    return compiled_step(model).fn.program.host_ops


def main(path: str, *names: str) -> None:
    backend.start("cpu", compiler=False)  # the plain graph in NumPy, which is quick to start
    arrays: dict[str, Any] = {}
    for name in names:
        arrays |= {f"{name}/{key}": a for key, a in results(*CASES[name].make()).items()}
    np.savez(path, **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
