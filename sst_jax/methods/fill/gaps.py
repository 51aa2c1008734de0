"""Masking: random around the style words in training, and by fixed patterns in a search.

`rounds` is a padded matrix that gives each token the round in which deletion removed it, or 0.
"""

import numpy as np
from numpy.typing import NDArray

from sst_jax.data.tokens import GAP, PAD, BoolArray, Ids, Ragged
from sst_jax.nn.deletion import word_numbers

MASKINGS = (
    # The first and last round to mask, and the words to mask before and after each.
    (1, 1, 0, 0),
    (1, 2, 0, 0),
    (1, 3, 0, 0),
    (1, 1, 1, 0),
    (1, 2, 1, 0),
    (1, 1, 0, 1),
    (2, 2, 0, 0),
    (1, 5, 0, 0),
    (1, 2, 0, 1),
    (1, 1, 1, 1),
    (2, 3, 0, 0),
    (1, 3, 1, 0),
    (1, 1, 2, 0),
    (1, 2, 1, 1),
    (1, 1, 0, 3),
    (1, 2, 2, 2),
)
_WIDEN_RATE, _RANDOM_SPAN_RATE, _EMPTY_GAP_RATE, _UNMARKED_RATE = 0.2, 0.25, 0.15, 0.2


def _shift_word_mask(removed: BoolArray, words: Ids, step: int) -> BoolArray:
    """Return a mask of the words that are `step` words after a removed one."""
    selected = np.zeros((len(words), words.shape[1] + 2), bool)
    rows, columns = np.nonzero(removed)
    selected[rows, (words[rows, columns] + step).clip(0, words.shape[1] + 1)] = True
    return np.take_along_axis(selected, words, axis=1) & (words > 0)


def _insert_gaps(tokens: Ids, removed: BoolArray, marks: BoolArray) -> Ragged:
    """Drop the `removed` tokens, and insert a gap before each position in `marks`."""
    both = np.stack([GAP * marks, np.where(removed, PAD, tokens)], axis=-1)
    return Ragged.from_padded(both.reshape(len(tokens), -1).astype(np.int32))


def _find_run_starts(removed: BoolArray) -> BoolArray:
    return removed & ~np.pad(removed[:, :-1], ((0, 0), (1, 0)))


def apply_masking(
    tokens: Ids, rounds: Ids, starts_word: BoolArray, masking: int
) -> tuple[Ragged, BoolArray]:
    """Return the sentences under `MASKINGS[masking]`, and a mask of the removed tokens."""
    (first, last, before, after), words = MASKINGS[masking], word_numbers(tokens, starts_word)
    selected = (rounds >= first) & (rounds <= last)
    removed = np.any(
        [_shift_word_mask(selected, words, step) for step in range(-before, after + 1)], axis=0
    )
    return _insert_gaps(tokens, removed, _find_run_starts(removed)), removed


def rank_words_by_cost(
    tokens: Ids, costs: NDArray[np.float32], starts_word: BoolArray, min_cost: float
) -> Ids:
    """Return `rounds` that remove the words whose cost exceeds `min_cost`, costliest first."""
    words, rows = word_numbers(tokens, starts_word), np.arange(len(tokens))[:, None]
    totals = np.zeros((len(tokens), tokens.shape[1] + 1))
    np.add.at(totals, (rows, words), costs)
    ranks = 1 + np.argsort(np.argsort(-totals, axis=1, kind="stable"), axis=1)
    return (ranks * (totals > min_cost))[rows, words]


def sample_masked_inputs(
    tokens: Ids, rounds: Ids, starts_word: BoolArray, rng: np.random.Generator
) -> Ragged:
    """Return the sentences with gaps for some of their style words, and for a few other words.

    An empty gap trains the editor to drop a "not", and a removal without a gap, to add one.
    """
    words, count = word_numbers(tokens, starts_word), len(tokens)
    word_counts, round_counts = words.max(axis=1, keepdims=True), rounds.max(axis=1, keepdims=True)

    def sample_rows(share: float) -> BoolArray:
        return rng.random((count, 1)) < share

    def sample_words(share: float) -> BoolArray:
        return np.take_along_axis(rng.random((count, words.shape[1] + 1)), words, axis=1) < share

    def sample_word_number() -> Ids:
        return rng.integers(1, word_counts + 1)

    removed = (rounds > 0) & (rounds <= rng.integers(1, round_counts.clip(1) + 1))
    for step in -1, 1:
        removed |= _shift_word_mask(removed, words, step) & sample_words(_WIDEN_RATE)
    start = sample_word_number()
    span = (words >= start) & (words < start + rng.integers(1, 3, (count, 1)))
    removed |= span & sample_rows(_RANDOM_SPAN_RATE)
    empty = _find_run_starts(words == sample_word_number()) & sample_rows(_EMPTY_GAP_RATE)
    marks = _find_run_starts(removed) | empty & ~np.pad(removed[:, :-1], ((0, 0), (1, 0)))
    unmarked = sample_rows(_UNMARKED_RATE) & (word_counts > 2) & (round_counts > 0)
    return _insert_gaps(tokens, np.where(unmarked, rounds == 1, removed), marks & ~unmarked)
