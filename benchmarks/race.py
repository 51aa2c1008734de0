"""Interleaved timing of several libraries, so that machine load affects them equally."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

OURS = "sst-jax"


def race(
    title: str, sentence_count: int, runners: Mapping[str, Callable[[], object]], turns: int
) -> dict[str, float]:
    """Return sentences per second, and print the ratio to the best peer. `runners` must be warm."""
    rates: dict[str, list[float]] = {name: [] for name in runners}
    for _, (name, run) in itertools.product(range(turns), runners.items()):
        time.sleep(0.2)  # lets the last runner's threads stop spinning
        started = time.perf_counter()
        run()
        rates[name].append(sentence_count / (time.perf_counter() - started))
    medians = {name: statistics.median(values) for name, values in rates.items()}
    best = max(medians.keys() - {OURS}, key=medians.__getitem__)
    ratios = np.divide(rates[OURS], rates[best])
    figures = ", ".join(f"{name} {rate:,.0f}" for name, rate in medians.items())
    spread = f"{ratios.min():.2f}-{ratios.max():.2f}"
    print(f"{title}: {np.median(ratios):.2f}x ({spread}); sentences/s: {figures}", flush=True)
    return medians


def find_fastest_setting(settings: Iterable[Any], trial: Callable[[Any], object]) -> Any:
    """Return the element of `settings` for which `trial` takes the least time."""

    def time_trial(setting: Any) -> float:
        started = time.perf_counter()
        trial(setting)
        return time.perf_counter() - started

    settings = list(settings)
    trial(settings[0])
    return min(settings, key=time_trial)
