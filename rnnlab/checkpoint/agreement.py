"""Whether two fingerprints are of the same equations. This needs no Theano."""

from collections.abc import Sequence

import numpy as np

from rnnlab.checkpoint.format import Json

Values = Sequence[float | None] | np.ndarray

LEAST_TOLERANCE = 2e-6  # a loss near 0 is the log of a number near 1, and has that one's rounding


def agrees(found: Values, saved: Values, tolerance: float) -> bool:
    """None or NaN is a value that overflowed, as it may in one float type alone."""
    ours, theirs = np.array(found, float), np.array(saved, float)
    tolerance = max(tolerance, LEAST_TOLERANCE)
    return ours.shape == theirs.shape and not (abs(ours - theirs) > tolerance).any()


def same_equations(a: Json, b: Json) -> bool:
    probes = [
        (p, b["probes"][n]) for n, p in a.get("probes", {}).items() if n in b.get("probes", {})
    ]
    return agrees(a["losses"], b["losses"], max(a["tolerance"], b["tolerance"])) and all(
        agrees(p["values"], q["values"], max(p["tolerance"], q["tolerance"])) for p, q in probes
    )
