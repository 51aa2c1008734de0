"""Edit scripts: the editor's output in place of a whole sentence.

An edit is two pointers and then tokens: `@3 @4 hot` replaces tokens 3 up to 4 with "hot". The
pointer to position n is the id `vocab_size + n`. Sentences and scripts are padded matrices here.
"""

from typing import NamedTuple

import numpy as np

from sst_jax.data.tokens import GAP, PAD, BoolArray, Ids, Ragged

MAX_SCRIPT_LENGTH = 16
"""Tokens in a script, with its end token."""
_MAX_TABLE_CELLS = 2**24
"""The total size of the alignment tables that are in memory at once."""


class Alignment(NamedTuple):
    """The tokens outside the longest common subsequence of the words of two sentences."""

    removed: BoolArray
    added: BoolArray


def _hash_tokens(tokens: Ids, starts_word: BoolArray) -> Ids:
    """Hash each token with its word and its index in that word."""
    starts = starts_word[tokens] | (tokens == PAD) | (tokens == GAP)
    starts[:, 0] = True
    first, word = np.flatnonzero(starts), np.cumsum(starts) - 1
    part = (np.arange(tokens.size) - first[word]).astype(np.uint32)
    mixed = (tokens.ravel().astype(np.uint32) * 2654435761 + part * 40503 + 1) ** 3
    return (np.add.reduceat(mixed, first, dtype=np.uint32)[word] + part).reshape(tokens.shape)


def align(source: Ids, target: Ids, starts_word: BoolArray) -> Alignment:
    size = 1 + _MAX_TABLE_CELLS // (source.shape[1] * target.shape[1])
    parts = [
        _align(source[start : start + size], target[start : start + size], starts_word)
        for start in range(0, max(1, len(source)), size)
    ]
    return Alignment(*map(np.concatenate, zip(*parts, strict=True)))


def _align(source: Ids, target: Ids, starts_word: BoolArray) -> Alignment:
    # Sentences run along the last axis, so that each step is one operation on long vectors.
    old, new = (np.ascontiguousarray(_hash_tokens(x, starts_word).T) for x in (source, target))
    removed, added = source != PAD, target != PAD
    shared = np.zeros((len(old) + 1, len(new) + 1, len(source)), np.int16)
    for index, hashes in enumerate(old):
        diagonal = (shared[index, :-1] + 1) * (new == hashes)
        for column, best in enumerate(np.maximum(diagonal, shared[index, 1:])):
            np.maximum(best, shared[index + 1, column], out=shared[index + 1, column + 1])
    rows, i, j = np.arange(len(source)), removed.sum(axis=1), added.sum(axis=1)
    while (active := (i > 0) & (j > 0)).any():
        rows, i, j = rows[active], i[active], j[active]
        same = old[i - 1, rows] == new[j - 1, rows]
        removed[rows[same], i[same] - 1] = added[rows[same], j[same] - 1] = False
        up = shared[i - 1, j, rows] >= shared[i, j - 1, rows]
        i, j = i - (same | up), j - (same | ~up)
    return Alignment(removed, added)


def find_changed_spans(tokens: Ids, changed: BoolArray, count: int) -> tuple[Ids, Ids]:
    """Return the start and stop of each span between two shared tokens."""
    shared, lengths = (tokens != PAD) & ~changed, (tokens != PAD).sum(axis=1)
    stops = np.repeat(lengths[:, None], count, axis=1)
    stops[np.arange(count) < shared.sum(axis=1, keepdims=True)] = np.nonzero(shared)[1]
    return np.pad(stops[:, :-1] + 1, ((0, 0), (1, 0))), stops


def compute_scripts(source: Ids, target: Ids, starts_word: BoolArray) -> Ragged:
    """Return the script that turns each source into its target."""
    (removed, added), count = align(source, target, starts_word), source.shape[1] + 1
    starts, stops = find_changed_spans(source, removed, count)
    edited = (stops > starts) | np.less(*find_changed_spans(target, added, count))
    pointers = np.stack([starts, stops], axis=-1).reshape(-1, 2 * count) + len(starts_word)
    tokens = np.concatenate([pointers * np.repeat(edited, 2, axis=1), target * added], axis=1)
    owners = np.broadcast_to(np.repeat(np.arange(count), 2), pointers.shape)
    owners = np.concatenate([owners, np.cumsum(~added, axis=1)], axis=1).astype(np.int16)
    order = np.argsort(owners, axis=1, kind="stable")
    return Ragged.from_padded(np.take_along_axis(tokens, order, axis=1).astype(np.int32))


def apply_scripts(scripts: Ids, source: Ids, starts_word: BoolArray) -> Ragged:
    """Apply each script to its source.

    The result is empty if the script leaves a gap, or does not edit whole words from left to right.
    """
    rows, width = np.arange(len(source))[:, None], source.shape[1]
    lengths = (source != PAD).sum(axis=1, keepdims=True)
    position = scripts - len(starts_word)
    pointer, word = position >= 0, (position < 0) & (scripts != PAD)
    count = np.cumsum(pointer, axis=1)
    opens, reached = pointer & (count % 2 == 1), np.maximum.accumulate(position.clip(0), axis=1)
    before = np.pad(reached[:, :-1], ((0, 0), (1, 0)))

    cells = np.concatenate([np.pad(source, ((0, 0), (0, 1))), scripts * word], axis=1)
    begins = starts_word[cells] | (cells == PAD) | (cells == GAP)
    begins[:, 0] = True
    first_word = word & np.pad(pointer[:, :-1], ((0, 0), (1, 0)))
    errors = pointer & (
        (position < before) | (position > lengths) | ~begins[rows, position.clip(0, width)]
    )
    errors |= word & ((count == 0) | (count % 2 == 1)) | first_word & ~begins[:, width + 1 :]
    valid = ~errors.any(axis=1) & (count[:, -1] % 2 == 0)

    # An opening pointer copies the source up to it, and the last column copies what is left.
    starts = np.where(word, width + 1 + np.arange(scripts.shape[1]), before)
    sizes = np.where(opens, position - before, word)
    starts = np.concatenate([starts, reached[:, -1:]], axis=1) + rows * cells.shape[1]
    sizes = np.concatenate([sizes, lengths - reached[:, -1:]], axis=1) * valid[:, None]
    spans = sizes.ravel()
    indices = np.repeat(starts.ravel() - np.cumsum(spans) + spans, spans) + np.arange(spans.sum())
    written = Ragged.from_lengths(cells.ravel()[indices].astype(np.int32), sizes.sum(axis=1))
    return written.mask_rows(written.where(written.values == GAP).lengths == 0)
