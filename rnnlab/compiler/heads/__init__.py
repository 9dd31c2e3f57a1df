"""Kernels for a recurrent step whose states are split into heads, and may be matrices.

The heads of such a step do not depend on each other. So one thread of a CPU, or one thread block of
a GPU, takes one head of one sentence through all the time steps, and that head's state stays in its
cache.

1. `tracer.py` reads the step's graph as arithmetic on one head's numbers, vectors and matrices.
2. `tensors.py` holds that arithmetic, and differentiates it.
3. `passes.py` orders it into loops, so that no matrix but the state is ever stored.
4. `calls.py` puts those loops into `loop.c`, the loop over time that both devices share.
"""
