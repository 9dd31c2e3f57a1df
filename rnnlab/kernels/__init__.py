"""Fused C Ops that stand in for the plain graph on the CPU, with the same results."""

import ctypes
import os
from contextlib import suppress

from threadpoolctl import threadpool_limits

from rnnlab.backend import on_gpu, theano
from rnnlab.kernels.ops import (
    SGD,
    Adam,
    Embed,
    RMSprop,
    Sequence,
    SoftmaxCost,
    SoftmaxLosses,
    SquaredNorm,
    Transpose,
    gru_sequence,
    lstm_sequence,
    peephole_sequence,
    rnn_sequence,
    simple_gru_sequence,
)

__all__ = [
    "SGD", "Adam", "Embed", "RMSprop", "Sequence", "SoftmaxCost", "SoftmaxLosses", "SquaredNorm",
    "Transpose", "enabled", "gru_sequence", "lstm_sequence", "peephole_sequence", "rnn_sequence",
    "simple_gru_sequence", "use_threads",
]  # fmt: skip


def enabled() -> bool:
    """Whether a graph built now gets the kernels. LSTM_THEANO_KERNELS=0 turns them off."""
    return bool(theano.config.cxx) and not on_gpu() and os.getenv("LSTM_THEANO_KERNELS") != "0"


def use_threads(count: int) -> None:
    """Give the cores to the kernels' pool or else the BLAS's: two would spin against each other."""
    with suppress(OSError):
        ctypes.CDLL("libgomp.so.1")  # its limit can be set only once it is loaded
    threadpool_limits({"openmp": count, "blas": 1 if enabled() else count})
