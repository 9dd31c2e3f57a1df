"""One checkout's side of race.py. It speaks as torch_speed.py does, and uses only public names.

checkout_speed.py CHECKOUT BATCHES.npz CELL LAYERS N H DEVICE THREADS
"""

import os
import sys
import time

import numpy as np


def main(
    checkout: str, path: str, cell: str, layers: str, N: str, H: str, device: str, threads: str
) -> None:
    sys.path.insert(0, checkout)
    os.environ |= {"OMP_NUM_THREADS": threads, "OPENBLAS_NUM_THREADS": "1"}
    import utils

    model = utils.MODELS[cell](int(N), int(H), layers=int(layers), seed=0)
    with np.load(path) as archive:
        batches = []
        for n in range(len(archive) // 2):
            x, y = archive[f"x{n}"].T, archive[f"y{n}"].T
            batches.append([[ids[row >= 0] for ids, row in zip(a, y, strict=True)] for a in (x, y)])

    for _ in sys.stdin:
        began = time.perf_counter()
        for X, Y in batches:
            model.train_batch(X, Y, 0.001)
        print(time.perf_counter() - began, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
