"""Word-level diff of two sequences."""

import difflib
from collections.abc import Sequence

Change = tuple[int, int, int, int]
"""`old[i:i_end]` is replaced by `new[j:j_end]`, as (i, i_end, j, j_end)."""


def find_changes(old: Sequence[str], new: Sequence[str]) -> list[Change]:
    """Return the differing spans in order, with at least one common word between any two."""
    # Most rewrites differ in one span; trimming the common prefix and suffix avoids difflib.
    start, old_end, new_end = 0, len(old), len(new)
    min_length = min(old_end, new_end)
    while start < min_length and old[start] == new[start]:
        start += 1
    while start < old_end and start < new_end and old[old_end - 1] == new[new_end - 1]:
        old_end, new_end = old_end - 1, new_end - 1
    if start == old_end == new_end:
        return []
    old, new = old[start:old_end], new[start:new_end]
    if set(old).isdisjoint(new):
        return [(start, old_end, start, new_end)]
    return [
        (start + i, start + i_end, start + j, start + j_end)
        for tag, i, i_end, j, j_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes()
        if tag != "equal"
    ]
