"""The summary line that `transfer` prints last."""

import collections
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from sst_jax.documents import Rewriting

_MAX_LISTED_STRENGTHS = 8


class TransferCounts:
    """Counts of the sentences that were transferred, failed or were skipped."""

    def __init__(self) -> None:
        self._sentence_count = self._attempted_count = self._transferred_count = 0
        self._abstained_count = 0
        self._strength_counts: collections.Counter[float] = collections.Counter()

    def add(self, rewriting: "Rewriting") -> None:
        self._sentence_count += len(rewriting.tried)
        self._attempted_count += int(rewriting.tried.sum())
        self._transferred_count += int(rewriting.moved.sum())
        self._abstained_count += int(rewriting.abstained.sum())
        strengths = rewriting.strengths[rewriting.moved]
        self._strength_counts.update(strengths[np.isfinite(strengths)].tolist())

    def format_summary(self, style: str) -> str:
        line = (
            f"{self._sentence_count:,} sentence{'s' * (self._sentence_count != 1)}: "
            f"{self._transferred_count:,} moved to {style}, "
            f"{self._attempted_count - self._transferred_count:,} could not be moved"
        )
        if self._abstained_count:
            line += f" ({self._abstained_count:,} below --min-acceptability)"
        if skipped_count := self._sentence_count - self._attempted_count:
            line += f", {skipped_count:,} skipped as {style} or neutral"
        if len(strengths := sorted(self._strength_counts.items())) > _MAX_LISTED_STRENGTHS:
            return f"{line}; strength {strengths[0][0]:.3g} to {strengths[-1][0]:.3g}"
        strength_list = ", ".join(f"{strength:.3g} for {count:,}" for strength, count in strengths)
        return f"{line}; strength {strength_list}" if strengths else line
