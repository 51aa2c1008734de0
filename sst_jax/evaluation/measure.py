"""A metric as counts for each sentence and a formula on their sums.

The score of a system, a direction, a sentence or a bootstrap resample is the same formula applied
to a different sum.
"""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

Totals = Float[np.ndarray, " counts"]


@dataclasses.dataclass(frozen=True)
class Measure:
    counts: Float[np.ndarray, "sentences counts"]
    formula: Callable[[Totals], float]
    """Returns NaN if no sentence is counted."""
    signature: str

    @property
    def value(self) -> float:
        return self.formula(self.counts.sum(axis=0))


def compute_ratio(totals: Totals) -> float:
    return float(totals[0] / totals[1]) if totals[1] else math.nan


def make_percentage(scores: ArrayLike, signature: str, mask: ArrayLike = 1) -> Measure:
    """Return the measure 100 * mean(`scores`), over the sentences where `mask` is true."""
    values, weights = np.broadcast_arrays(np.asarray(scores, float), np.asarray(mask, float))
    return Measure(np.stack([100 * values * weights, weights], axis=1), compute_ratio, signature)


def make_geometric_mean(first: Measure, second: Measure) -> Measure:
    offset = first.counts.shape[1]

    def formula(totals: Totals) -> float:
        return math.sqrt(first.formula(totals[:offset]) * second.formula(totals[offset:]))

    signature = f"sqrt({first.signature} * {second.signature})"
    return Measure(np.hstack([first.counts, second.counts]), formula, signature)
