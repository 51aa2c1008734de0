"""Assignment of sentences to batches, with few distinct shapes to limit recompilation."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sst_jax.config import Schedule
from sst_jax.data.tokens import Ids

SMALL_SENTENCE_COUNT = 32
"""Up to this, compiling takes far longer than running."""
LARGE_SENTENCE_COUNT = 8192
"""Above this, finer padding saves more run time than its extra shapes take to compile."""
_MIN_BATCHES_PER_BUCKET = 16
_MAX_REPEATS = 32


def compute_bucket_widths(lengths: Ids, count: int) -> list[int]:
    """Return at most `count` padded lengths that minimize the total padding of `lengths`."""
    sizes, frequencies = (array.tolist() for array in np.unique(lengths, return_counts=True))
    totals = np.cumsum([0, *frequencies]).tolist()
    # best[j]: the padded token count and the optimal widths for the j shortest sizes.
    best: list[tuple[int, list[int]]] = [(0, [])]
    best += [(size * totals[j + 1], [size]) for j, size in enumerate(sizes)]
    for _ in range(count - 1):
        best[1:] = [
            min(
                (best[i][0] + size * (totals[j + 1] - totals[i]), [*best[i][1], size])
                for i in range(j + 1)
            )
            for j, size in enumerate(sizes)
        ]
    return best[-1][1]


def _reshape_to_batches(indices: Ids, size: int) -> Ids:
    return np.pad(indices, (0, -len(indices) % size), constant_values=-1).reshape(-1, size)


def compute_repeat_counts(labels: Ids) -> Ids:
    """Return each sentence's repeat count per epoch, which roughly balances the `labels`."""
    counts = np.bincount(labels)
    return np.minimum(counts.max() // counts.clip(1), _MAX_REPEATS).astype(np.int8)[labels]


def compute_batch_size(schedule: Schedule, lengths: Ids) -> int:
    """Return the row count of a batch of sentences with `lengths`, for any device count."""
    if not schedule.batch_tokens:
        return schedule.batch_size
    row_count = schedule.batch_tokens / max(1.0, float(lengths.mean()))
    # A power of two that grows with the batch, so that devices and micro-batches get equal shards.
    multiple = max(8, 1 << int(row_count / 32).bit_length())
    return multiple * max(1, round(row_count / multiple))


class BatchSampler:
    """Shuffled training batches, each from one length bucket.

    A batch is a function of `seed` and the step, so resuming needs no iterator state. An epoch
    contains sentence i once, or `repeats[i]` times. A bucket's last batch is padded with -1.
    `widths`, `members`, `batch_sizes` and `step_counts` have one entry for each bucket.
    """

    def __init__(
        self, lengths: Ids, schedule: Schedule, buckets: int, seed: int, repeats: Ids | None = None
    ) -> None:
        batch_size = compute_batch_size(schedule, lengths)
        max_bucket_count = max(1, len(lengths) // (batch_size * _MIN_BATCHES_PER_BUCKET))
        self.widths = compute_bucket_widths(lengths, min(buckets, max_bucket_count))
        bucket_indices = np.searchsorted(self.widths, lengths)
        self.members = [
            np.flatnonzero(bucket_indices == bucket).astype(np.int32)
            for bucket in range(len(self.widths))
        ]
        if repeats is not None:
            self.members = [np.repeat(rows, repeats[rows]) for rows in self.members]
        self.batch_sizes = [compute_batch_size(schedule, lengths[rows]) for rows in self.members]
        self.step_counts = [
            -(-len(rows) // size) for rows, size in zip(self.members, self.batch_sizes, strict=True)
        ]
        self.steps_per_epoch = sum(self.step_counts)
        self._seed = seed
        self._get_epoch_batches = functools.lru_cache(maxsize=1)(self._shuffle_epoch)

    def _shuffle_epoch(self, epoch: int) -> list[tuple[Ids, int]]:
        rng = np.random.default_rng([self._seed, epoch])
        batches = [
            (rows, bucket)
            for bucket, members in enumerate(self.members)
            for rows in _reshape_to_batches(rng.permutation(members), self.batch_sizes[bucket])
        ]
        return [batches[i] for i in rng.permutation(len(batches))]

    def __getitem__(self, step: int) -> tuple[Ids, int]:
        """Return the sentence indices of `step` and their bucket index."""
        epoch, position = divmod(step, self.steps_per_epoch)
        return self._get_epoch_batches(epoch)[position]


class LengthStatistics(NamedTuple):
    """Sentence length statistics of one bucket, which predict the token count of a batch."""

    max_length: int
    mean: float
    std: float

    @classmethod
    def from_lengths(cls, lengths: Ids) -> "LengthStatistics":
        return cls(int(lengths.max()), float(lengths.mean()), float(lengths.std()))

    def compute_capacity(self, lengths: Ids, shard_count: int) -> int:
        """Return a packed size that fits each shard's tokens when a batch is split round-robin.

        About 1 batch in 30,000 exceeds the typical size, so the others share one compilation.
        """
        rows = -(-len(lengths) // shard_count)
        typical, maximum = (
            math.ceil(rows * self.mean + 4 * self.std * rows**0.5),
            rows * self.max_length,
        )
        fits = all(lengths[shard::shard_count].sum() <= typical for shard in range(shard_count))
        return min(typical, maximum) if fits else maximum


def iter_sorted_batches(
    lengths: Ids, max_rows: int, tie_breakers: Ids | None = None, cost: int = 1
) -> Iterator[tuple[Ids, int]]:
    """Yield (indices, width) batches sorted by `lengths`, then `tie_breakers`, padded with -1.

    Each shape is compiled, so widths are finer only if `cost * len(lengths)` is large. `cost` is
    the model's size relative to the default.
    """
    size = min(8, max_rows) if len(lengths) <= SMALL_SENTENCE_COUNT else max_rows
    min_width_step = 4 if cost * len(lengths) > LARGE_SENTENCE_COUNT else 16
    for rows in _reshape_to_batches(
        np.lexsort([lengths] if tie_breakers is None else [tie_breakers, lengths]).astype(np.int32),
        size,
    ):
        longest = max(1, int(lengths[rows[rows >= 0]].max()))
        step = max(min_width_step, 1 << max(0, longest.bit_length() - 3))
        yield rows, longest + -longest % step
