"""Tells whether two models have the same equations, from their saved outputs on fixed inputs.

This module does not import Theano, so compare.py can use it.
"""

from collections.abc import Sequence

import numpy as np

from rnnlab.checkpoint.format import Json

Values = Sequence[float | None] | np.ndarray

# A loss near 0 is the log of a probability near 1, so it has that probability's rounding error.
MIN_TOLERANCE = 2e-6


def agrees(found: Values, saved: Values, tolerance: float) -> bool:
    """Return whether two lists of numbers have the same length and match within the tolerance.

    None or NaN marks a value that overflowed. It matches anything, since a value can overflow in
    float32 and not in float64.
    """
    ours, theirs = np.array(found, float), np.array(saved, float)
    tolerance = max(tolerance, MIN_TOLERANCE)
    return ours.shape == theirs.shape and not (abs(ours - theirs) > tolerance).any()


def same_equations(a: Json, b: Json) -> bool:
    """Return whether two models' saved outputs on fixed inputs agree, wherever both have them."""
    probes = [
        (p, b["probes"][n]) for n, p in a.get("probes", {}).items() if n in b.get("probes", {})
    ]
    return agrees(a["losses"], b["losses"], max(a["tolerance"], b["tolerance"])) and all(
        agrees(p["values"], q["values"], max(p["tolerance"], q["tolerance"])) for p, q in probes
    )
