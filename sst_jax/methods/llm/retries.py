"""Proposing a rewrite again, with a bias that depends on why the last one was rejected."""

from collections.abc import Callable, Iterable, Mapping
from typing import Literal

type Failure = Literal["copy", "drift", "style"]

_SOURCE_BIAS_STEPS: dict[Failure, float] = {"copy": -2.0, "style": -2.0, "drift": 2.0}
"""The change to the logits of the source's tokens in the proposal that follows a failure."""


def propose_until_accepted(
    propose_fn: Callable[[list[str], list[float]], list[str]],
    check_fn: Callable[[dict[str, str]], Mapping[str, Failure]],
    sources: Iterable[str],
    attempts: int,
) -> dict[str, str]:
    """Map each of the `sources` that could be rewritten to its rewrite.

    `propose_fn(sources, source_biases)` returns rewrites. `check_fn` takes them by source, and
    returns the reason for each that it rejects.
    """
    biases, accepted = dict.fromkeys(sources, 0.0), dict[str, str]()
    previous_biases: dict[str, float] = {}
    for _ in range(attempts):
        if not biases:
            break
        rewrites = dict(zip(biases, propose_fn(list(biases), list(biases.values())), strict=True))
        failures = check_fn(rewrites)
        accepted |= {source: text for source, text in rewrites.items() if source not in failures}
        next_biases = {x: biases[x] + _SOURCE_BIAS_STEPS[kind] for x, kind in failures.items()}
        for source, bias in next_biases.items():
            if bias == previous_biases.get(source):  # It would repeat that proposal.
                next_biases[source] = (bias + biases[source]) / 2
        previous_biases, biases = biases, next_biases
    return accepted
