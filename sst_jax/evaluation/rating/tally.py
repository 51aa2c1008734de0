"""Aggregate ratings into each system's means and the inter-rater agreement."""

import statistics
from collections.abc import Iterable, Mapping, Sequence

import msgspec
import scipy.special

from sst_jax.evaluation.rating.key import ASPECTS, MAX_RATING, MIN_RATING, Key
from sst_jax.evaluation.rating.sheet import Ratings


class MeanRating(msgspec.Struct):
    """The mean over sentences, with a 95% interval if there are two or more."""

    value: float
    low: float | None
    high: float | None
    sentences: int
    ratings: int
    worst: bool = False


class Agreement(msgspec.Struct):
    alpha: float | None
    rows: int
    """The number of rows with at least two ratings."""


class Tally(msgspec.Struct):
    systems: dict[str, dict[str, MeanRating | None]]
    agreement: dict[str, Agreement]
    """Keyed by aspect. Empty if there is only one rater."""
    rows: int
    rated: dict[str, int]
    """Maps each sheet to its number of rows with a rating."""


def tally_ratings(key: Key, sheets: Mapping[str, Ratings]) -> Tally:
    """Aggregate `sheets`, which maps each sheet's name to one rater's ratings."""
    systems: dict[str, dict[str, MeanRating | None]] = {system: {} for system in key.systems}
    agreement = {}
    for aspect in ASPECTS:
        ratings_by_id = {
            name: [sheet[aspect][name] for sheet in sheets.values() if name in sheet[aspect]]
            for name in key.items
        }
        for system, means in systems.items():
            system_rows = (
                ratings_by_id[name] for name, item in key.items.items() if system in item.systems
            )
            means[aspect] = _compute_mean([row for row in system_rows if row])
        _mark_worst([mean for means in systems.values() if (mean := means[aspect])])
        if len(sheets) > 1:
            agreement[aspect] = compute_agreement(ratings_by_id.values())
    rated = {name: len(set().union(*sheet.values())) for name, sheet in sheets.items()}
    return Tally(systems, agreement, len(key.items), rated)


def compute_agreement(rows: Iterable[Sequence[int]]) -> Agreement:
    """Return Krippendorff's alpha for interval data: 1 - within-row variance / total variance.

    Rows may differ in their number of ratings. Alpha is None if all ratings are equal.
    """
    multi_rated_rows = [row for row in rows if len(row) > 1]
    pooled = [rating for row in multi_rated_rows for rating in row]
    if len(set(pooled)) < 2:
        return Agreement(None, len(multi_rated_rows))
    within_variance = sum(len(row) * statistics.variance(row) for row in multi_rated_rows) / len(
        pooled
    )
    return Agreement(1 - within_variance / statistics.variance(pooled), len(multi_rated_rows))


def _compute_mean(rows: list[list[int]]) -> MeanRating | None:
    """Return the mean and t interval over sentences, since a sentence's ratings are correlated."""
    if not rows:
        return None
    values = [statistics.fmean(row) for row in rows]
    value, count = statistics.fmean(values), len(values)
    mean = MeanRating(value, None, None, count, sum(map(len, rows)))
    if count > 1:
        t = float(scipy.special.stdtrit(count - 1, 0.975))
        margin = t * statistics.stdev(values) / count**0.5
        mean.low, mean.high = (
            max(value - margin, float(MIN_RATING)),
            min(value + margin, float(MAX_RATING)),
        )
    return mean


def _mark_worst(means: list[MeanRating]) -> None:
    values = [round(mean.value, 9) for mean in means]
    for mean, value in zip(means, values, strict=True):
        mean.worst = value == min(values) < max(values)
