"""`train.py --preset fast --stream` in PyTorch. It imports nothing of ours.

torch_ptb.py ptb.train.txt ptb.valid.txt EPOCHS THREADS bf16|float32 CUTOFF...
"""

import math
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, linear

H, COLUMNS, WINDOW, DROPOUT, RATE, DECAY = 256, 32, 35, 0.1, 0.01, 0.05

States = tuple[Tensor, Tensor] | None


class Model(nn.Module):
    """Ids go by rank. PyTorch's own adaptive softmax cannot be tied to the embedding."""

    def __init__(self, N: int, cutoffs: list[int]) -> None:
        super().__init__()
        self.head, self.tails = cutoffs[0], list(pairwise([*cutoffs, N]))
        self.sizes = [self.head, *(end - first for first, end in self.tails)]
        self.E = nn.Parameter(torch.empty(N, H).uniform_(-0.1, 0.1))
        self.V = nn.Parameter(torch.empty(len(cutoffs), H).uniform_(-(H**-0.5), H**-0.5))
        self.c, self.c_tails = nn.Parameter(torch.zeros(N)), nn.Parameter(torch.zeros(len(cutoffs)))
        self.lstm = nn.LSTM(H, H)

    def forward(self, x: Tensor, y: Tensor, states: States) -> tuple[Tensor, States]:
        words = dropout(nn.functional.embedding(x, self.E), DROPOUT, self.training)
        s, (h, cell) = self.lstm(words, states)
        s, y = dropout(s, DROPOUT, self.training).flatten(0, 1), y.flatten()
        (E, *Es), (c, *cs) = self.E.split(self.sizes), self.c.split(self.sizes)
        in_head, loss = y.clone(), torch.zeros(())
        for k, (first, end) in enumerate(self.tails):
            rows = ((y >= first) & (y < end)).nonzero()[:, 0]
            in_head[rows] = self.head + k
            logits = linear(s[rows], Es[k], cs[k])
            loss = loss + cross_entropy(logits, y[rows] - first, reduction="sum")
        logits = linear(s, torch.cat([E, self.V]), torch.cat([c, self.c_tails]))
        return loss + cross_entropy(logits, in_head, reduction="sum"), (h.detach(), cell.detach())


def orthogonalized(X: Tensor, dtype: torch.dtype) -> Tensor:
    X = (X / (X.norm(dim=(1, 2), keepdim=True) + 1e-7)).to(dtype)
    for _ in range(5):
        A = X @ X.mT
        X = torch.baddbmm(X, torch.baddbmm(A, A, A, beta=-4.7750, alpha=2.0315), X, beta=3.4445)
    return X


def windows(ids: Tensor, columns: int, steps: int) -> Iterator[tuple[Tensor, Tensor]]:
    grid = ids[: len(ids) // columns * columns].view(columns, -1).T.contiguous()
    for top in range(0, len(grid) - 1, steps):
        yield grid[top : top + steps + 1][:-1], grid[top + 1 : top + steps + 1]


def main(train: str, valid: str, epochs: str, threads: str, precision: str, *cutoffs: str) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(int(threads))
    torch.set_flush_denormal(True)
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    rounded = torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16")
    texts = [Path(name).read_text().replace("\n", " <eos> ").split() for name in (train, valid)]
    rank = {word: n for n, (word, _) in enumerate(Counter(texts[0]).most_common())}
    ids, held_out = (torch.tensor([rank[word] for word in text]) for text in texts)

    model, batches = Model(len(rank), list(map(int, cutoffs))), list(windows(ids, COLUMNS, WINDOW))
    gates = [model.lstm.weight_ih_l0, model.lstm.weight_hh_l0]
    biases = [weight for weight in model.parameters() if weight.ndim == 1]
    groups = [{"params": [model.E, model.V], "weight_decay": DECAY}, {"params": biases}]
    adam = torch.optim.AdamW(groups, RATE, weight_decay=0.0, fused=True)
    momentum = torch.zeros(8, H, H)
    for epoch in range(int(epochs)):
        model.train()
        states: States = None
        for n, (x, y) in enumerate(batches):
            rate = RATE * (1 + math.cos(math.pi * (epoch + n / len(batches)) / int(epochs))) / 2
            with rounded:
                loss, states = model(x, y, states)
            (loss / y.numel()).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            for group in adam.param_groups:
                group["lr"] = rate
            adam.step()
            with torch.no_grad():
                g = torch.cat([weight.grad for weight in gates]).view(8, H, H)
                momentum.mul_(0.95).add_(g)
                moves = orthogonalized(g.add(momentum, alpha=0.95), dtype).view(2, 4 * H, H)
                for weight, move in zip(gates, moves, strict=True):
                    weight.mul_(1 - rate * DECAY).sub_(move, alpha=2 * rate)
            model.zero_grad()

        model.eval()
        states, total = None, 0.0
        with torch.no_grad(), rounded:
            for x, y in windows(held_out, 1, 1000):
                loss, states = model(x, y, states)
                total += float(loss)
        print(f"Held-out perplexity: {math.exp(total / (len(held_out) - 1)):.2f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
