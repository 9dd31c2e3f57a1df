"""PyTorch's side of sampling.py and waits.py. It imports nothing of ours, so any Python can run it.

    torch_sampling.py WEIGHTS.npz THREADS

The archive holds a one-layer LSTM. Each line on standard input is a JSON object with the keywords
of `generate`. For each, this samples for a while and prints the tokens, seconds and CPU seconds.
Every row of a batch runs for the same number of steps and every token counts, so PyTorch never
pays for a batch that is half finished. It applies no constraints and decodes no text.

A line with the key "sentences", which holds lists of token ids, times `score` in the same way.
"""

import json
import sys
import time

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_sequence

STEPS = 15  # This is about the length of a sentence.
TOP_P_CANDIDATES = 256
SCORING_BATCH_SIZE = 32


def draw(probabilities: torch.Tensor) -> torch.Tensor:
    """Draw a column for each row. On a CPU this is several times as fast as `torch.multinomial`."""
    running = probabilities.cumsum(-1)
    return torch.searchsorted(running, torch.rand(len(running), 1) * running[:, -1:])[:, 0]


class Model(nn.Module):
    """An embedding, an LSTM cell and an output matrix, which a head and tails may divide up."""

    def __init__(self, arrays: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.arrays, self.first = arrays, int(arrays["first"])
        self.embedding = nn.Embedding.from_pretrained(arrays["embedding"])
        self.cell = nn.LSTMCell(arrays["weight_ih"].shape[1], arrays["weight_hh"].shape[1])
        self.cell.load_state_dict({name: arrays[name] for name in self.cell.state_dict()})
        self.lstm = nn.LSTM(self.cell.input_size, self.cell.hidden_size)
        self.lstm.load_state_dict({f"{name}_l0": arrays[name] for name in self.cell.state_dict()})

    def draw_full(self, h: torch.Tensor, temperature: float, top_p: float | None) -> torch.Tensor:
        logits = functional.linear(h, self.arrays["output"], self.arrays["bias"])
        probabilities = (logits if temperature == 1 else logits / temperature).softmax(-1)
        if top_p is None:
            return draw(probabilities)
        likeliest, ids = probabilities.topk(TOP_P_CANDIDATES)
        likeliest[likeliest.cumsum(-1) - likeliest >= top_p] = 0
        return ids.gather(1, draw(likeliest)[:, None])[:, 0]

    def draw_head_then_tail(self, h: torch.Tensor) -> torch.Tensor:
        """Draw at temperature 1 from the head, and then from each row's chosen tail, if any."""
        arrays = self.arrays
        head = functional.linear(h, arrays["head"], arrays["head_bias"])
        columns = draw(head.softmax(-1))
        tokens = arrays["head_ids"][columns]
        for column, start, stop in arrays["tails"].tolist():
            if len(rows := (columns == column).nonzero()[:, 0]):
                weight, bias = arrays["output"][start:stop], arrays["bias"][start:stop]
                tail = functional.linear(h[rows], weight, bias)
                tokens[rows] = start + draw(tail.softmax(-1))
        return tokens

    @torch.inference_mode()
    def generate(
        self, batch: int, temperature: float = 1, top_p: float | None = None, tails: bool = False
    ) -> list[list[int]]:
        tokens, state, drawn = torch.full((batch,), self.first), None, []
        for _ in range(STEPS):
            state = self.cell(self.embedding(tokens), state)
            h = state[0]
            tokens = self.draw_head_then_tail(h) if tails else self.draw_full(h, temperature, top_p)
            drawn.append(tokens)
        return torch.stack(drawn, 1).tolist()

    @torch.inference_mode()
    def score(self, sentences: list[list[int]]) -> list[list[float]]:
        """Return the tokens' losses under the full softmax, in one list for each packed batch."""
        longest_first, losses = sorted(map(torch.tensor, sentences), key=len, reverse=True), []
        for start in range(0, len(longest_first), SCORING_BATCH_SIZE):
            batch = longest_first[start : start + SCORING_BATCH_SIZE]
            hidden, _ = self.lstm(pack_sequence([self.embedding(ids[:-1]) for ids in batch]))
            logits = functional.linear(hidden.data, self.arrays["output"], self.arrays["bias"])
            targets = pack_sequence([ids[1:] for ids in batch]).data
            losses.append(functional.cross_entropy(logits, targets, reduction="none").tolist())
        return losses


def main(path: str, threads: str) -> None:
    torch.set_num_threads(int(threads))
    torch.set_flush_denormal(True)
    model = Model({name: torch.from_numpy(array) for name, array in np.load(path).items()})
    for line in sys.stdin:
        options = json.loads(line)
        seconds, tokens = options.pop("seconds"), 0
        job = model.score if "sentences" in options else model.generate
        start, cpu_start = time.perf_counter(), time.process_time()
        while not tokens or time.perf_counter() - start < seconds:
            tokens += sum(map(len, job(**options)))
        print(tokens, time.perf_counter() - start, time.process_time() - cpu_start, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
