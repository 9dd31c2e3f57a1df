"""Work out the golden numbers again, in plain NumPy, from each file's weights and sentences.

    python tests/golden/regenerate.py FOLDER

The files here hold what the original programs gave. This shares no code with them or with us.
"""

import sys
from pathlib import Path

import numpy as np

NAMES = "EUWbVc"


def hard_sigmoid(a):
    line = 0.2 * a + 0.5
    return np.where(line.real < 0, 0, np.where(line.real > 1, 1, line))


def lstm(w, x, state):
    s, cell = state
    a = w["U"] @ x + w["W"] @ s + w["b"]
    i, f, o = hard_sigmoid(a[:3])
    cell = f * cell + i * np.tanh(a[3])
    s = o * np.tanh(cell)
    return s, (s, cell)


def gru(w, x, state):
    layers = []
    for s, U, W, b in zip(state, *(np.split(w[name], 2) for name in "UWb"), strict=True):
        z, r = hard_sigmoid(U[:2] @ x + W[:2] @ s + b[:2])
        x = (1 - z) * np.tanh(U[2] @ x + W[2] @ (r * s) + b[2]) + z * s
        layers.append(x)
    return x, layers


def run(step, w, words, state=None):
    """Each next word's probabilities, and the last state."""
    state, rows = np.zeros((2, len(w["E"]))) if state is None else state, []
    for word in words:
        s, state = step(w, w["E"][:, word], state)
        odds = np.exp(w["V"] @ s + w["c"])
        rows.append(odds / odds.sum())
    return np.array(rows), state


def loss(step, w, sentence, state=None):
    p, _ = run(step, w, sentence[:-1], state)
    return -np.log(p[np.arange(len(p)), sentence[1:]]).sum()


def gradients(step, w, sentence, truncate):
    """By the complex step, f′(θ) = Im f(θ + ih) / h, which is exact to rounding."""
    cut = max(0, len(sentence) - 1 - truncate) if truncate > 0 else 0
    _, state = run(step, w, sentence[:cut])
    found = {name: np.zeros(w[name].shape) for name in NAMES}
    for name in NAMES:
        for index in np.ndindex(w[name].shape):
            moved = w[name].astype(complex)
            moved[index] += 1e-30j
            found[name][index] = loss(step, w | {name: moved}, sentence[cut:], state).imag / 1e-30
    return found


def regenerate(path):
    stored, step = np.load(path), {"lstm": lstm, "gru": gru}[path.stem.split("_")[0]]
    w = {name: stored[name] for name in NAMES}
    sentences = {key: stored[key] for key in sorted(stored) if key.startswith("sentence")}
    sizes = {key: stored[key] for key in ("word_dim", "hidden_dim", "bptt_truncate")}
    first, truncate = sentences["sentence0"], int(sizes["bptt_truncate"])

    result = sizes | sentences | w
    result["predict"], _ = run(step, w, first[:-1])
    result["predict_class"] = result["predict"].argmax(axis=1)
    result["ce_error"] = loss(step, w, first)
    total = sum(loss(step, w, sentence) for sentence in sentences.values())
    result["calculate_loss"] = total / sum(len(sentence) - 1 for sentence in sentences.values())
    result |= {"d" + name: g for name, g in gradients(step, w, first, truncate).items()}
    m = dict.fromkeys(NAMES, 0)
    for sentence in sentences.values():
        for name, g in gradients(step, w, sentence, truncate).items():
            m[name] = 0.9 * m[name] + 0.1 * g**2
            w[name] = w[name] - 0.01 * g / np.sqrt(m[name] + 1e-6)
    for name in NAMES:
        result |= {f"{name}_after": w[name], f"m{name}_after": m[name]}
    return result


if __name__ == "__main__":
    for file in Path(__file__).parent.glob("*.npz"):
        np.savez(Path(sys.argv[1], file.name), **regenerate(file))
