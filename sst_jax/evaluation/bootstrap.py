"""Confidence intervals and paired tests, by resampling sentences."""

import numpy as np

from sst_jax.evaluation.measure import Measure
from sst_jax.evaluation.results import Difference, Estimate
from sst_jax.evaluation.systems import System

RESAMPLES = 1000


def get_sentence_keys(system: System) -> list[tuple[str, str]]:
    """Return the (target style, source) pairs. A paired test requires equal multisets of them."""
    return [(r.to_style, r.source) for r in system.rewrites]


def _argsort_sentences(system: System) -> list[int]:
    sentences = get_sentence_keys(system)
    return sorted(range(len(sentences)), key=sentences.__getitem__)


def resample_measures(system: System, measures: dict[str, Measure]) -> dict[str, np.ndarray]:
    """Return each measure's bootstrap samples. Equal sentence sets get the same resamples."""
    sentence_count, rng = len(system.rewrites), np.random.default_rng(0)
    order = _argsort_sentences(system)
    counts = np.hstack([measure.counts for measure in measures.values()])[order]
    indices = (rng.integers(sentence_count, size=sentence_count) for _ in range(RESAMPLES))
    totals = np.array([np.bincount(row, minlength=sentence_count) @ counts for row in indices])
    offsets = np.cumsum([measure.counts.shape[1] for measure in measures.values()])
    parts = zip(measures.items(), np.hsplit(totals, offsets[:-1]), strict=True)
    return {name: np.array([m.formula(row) for row in part]) for (name, m), part in parts}


def _compute_interval(samples: np.ndarray) -> list[float]:
    return np.nanquantile(samples, [0.025, 0.975]).tolist()


def compute_estimate(measure: Measure, samples: np.ndarray) -> Estimate:
    low, high = _compute_interval(samples)
    return Estimate(measure.value, low, high, measure.signature)


def compute_difference(
    systems: tuple[System, System], measures: tuple[Measure, Measure], samples: np.ndarray
) -> Difference:
    """Return the first measure minus the second, given its bootstrap `samples`.

    The p-value is from a two-sided approximate randomization test that swaps sentences' counts.
    """
    first_counts, second_counts = (
        m.counts[_argsort_sentences(s)] for s, m in zip(systems, measures, strict=True)
    )
    formula, value = measures[0].formula, measures[0].value - measures[1].value
    rng, deltas, sums = (
        np.random.default_rng(0),
        second_counts - first_counts,
        (first_counts.sum(0), second_counts.sum(0)),
    )
    swaps = (rng.integers(2, size=len(deltas)) @ deltas for _ in range(RESAMPLES))
    null_samples = np.array([formula(sums[0] + swap) - formula(sums[1] - swap) for swap in swaps])
    p = (1 + np.count_nonzero(~(np.abs(null_samples) < abs(value) - 1e-9))) / (1 + RESAMPLES)
    low, high = _compute_interval(samples)
    return Difference(round(value, 9), low, high, float(p))
