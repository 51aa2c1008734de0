"""The stability test of Lee (2020, section 4.4): no aspect is significantly worse than the mean."""

from collections.abc import Mapping, Sequence

from scipy import stats

from sst_jax.evaluation.results import COLUMNS

MIN_SYSTEM_COUNT = 3
_ASPECTS = (("g_bleu", "self_bleu"), ("acc_domain",), ("t_ppl", "ppl"), ("bertscore",))
"""Content, style, fluency and meaning: the paper's column for each, then its fallback."""


def compute_thresholds(systems: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Return for each aspect the worse bound of the 95% confidence interval of the mean score."""
    thresholds = {}
    for columns in _ASPECTS if len(systems) >= MIN_SYSTEM_COUNT else ():
        shared = [name for name in columns if all(name in scores for scores in systems)]
        for name in shared[:1]:
            values = [scores[name] for scores in systems]
            margin = stats.norm.ppf(0.975) * stats.sem(values)
            thresholds[name] = float(sum(values) / len(values) - COLUMNS[name].sign * margin)
    return thresholds


def find_unstable_columns(
    scores: Mapping[str, float], thresholds: Mapping[str, float]
) -> tuple[str, ...]:
    return tuple(
        name
        for name, threshold in thresholds.items()
        if COLUMNS[name].sign * (threshold - scores[name]) > 1e-9
    )
