"""How much sooner the default run reaches the blog's loss than the blog's way of training does.

That way is one sentence a step, with the embedding and the softmax inside `scan`. It takes the same
steps as --preset blog, so the preset counts its tokens, and only a sample of them is timed.
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from common import print_header, print_row, read_log

import train
import utils
from rnnlab import cli
from rnnlab.backend import T, Tensor, theano
from rnnlab.graph.cell import Math

GOAL = 4.67


def first_at_goal(data: str, every: int, most: int, *flags: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        path = Path(folder, "model.dat")
        limits = ["--print-every", str(every), "--max-sentences", str(most)]
        train.main(["--data", data, "--output", str(path), *limits, *flags])
        reached = [record for record in read_log(path) if record["loss"] <= GOAL]
    if not reached:
        sys.exit(f"The loss was above {GOAL} after {most:,} sentences.")
    return reached[0]


def all_inside_scan(words: int) -> Any:
    model = utils.LSTM_Theano(words, seed=0)
    E, U, W, b, V, c = parameters = [model.parameters[name] for name in "EUWbVc"]

    def step(word: Tensor, s: Tensor, cell: Tensor) -> list[Tensor]:
        a = [U[k].dot(E[:, word]) + W[k].dot(s) + b[k] for k in range(4)]
        i, f, o = (model.cell.sigmoid(Math(), a[k]) for k in range(3))
        cell = f * cell + i * T.tanh(a[3])
        s = o * T.tanh(cell)
        return [T.nnet.softmax(V.dot(s) + c)[0], s, cell]

    x, y, zero = T.ivector(), T.ivector(), T.zeros(model.hidden_dim)
    (outputs, _, _), _ = theano.scan(step, sequences=x, outputs_info=[None, zero, zero])
    cost = T.nnet.categorical_crossentropy(outputs, y).sum()
    updates = []
    for theta, g in zip(parameters, T.grad(cost, parameters), strict=True):
        m = model.parameters.state("m", like=theta)
        m_next = 0.9 * m + 0.1 * g**2
        updates += [(m, m_next), (theta, theta - 0.001 * g / T.sqrt(m_next + 1e-6))]
    return theano.function([x, y], [], updates=updates, allow_input_downcast=True)


@cli.command()
def main() -> None:
    parser = cli.Parser(description=__doc__)
    parser.add_argument("data")
    data = parser.parse_args().data
    ours = first_at_goal(data, 1000, 6000)
    blog = first_at_goal(data, 2500, 25_000, "--preset", "blog")

    X, y, _, words = utils.load_data(data)
    sgd_step, sample = all_inside_scan(len(words)), np.random.default_rng(0).choice(len(X), 400)
    began = time.perf_counter()
    for n in sample:
        sgd_step(X[n], y[n])
    speed = sum(len(y[n]) for n in sample) / (time.perf_counter() - began)

    slow = blog | {"seconds": blog["tokens"] / speed}
    print_header("way", f"sentences to {GOAL}", "tokens/s", "seconds of training", "times sooner")
    for name, run in (("the blog's", slow), ("--preset blog", blog), ("the default", ours)):
        seconds = run["seconds"]
        print_row(
            name, f"{run['sentences']:,}", f"{run['tokens'] / seconds:,.0f}", f"{seconds:.1f}",
            f"{slow['seconds'] / seconds:.0f}",
        )  # fmt: skip


if __name__ == "__main__":
    main()
