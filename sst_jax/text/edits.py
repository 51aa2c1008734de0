"""The edits that turn a text into its rewrite, by character offset."""

import itertools
import re

import msgspec

from sst_jax.data.alignment import find_changes
from sst_jax.data.tokens import UNSPACED

_LETTER = rf"[^\W{UNSPACED}]"
# With the space before it, so that the spaces between changed words do not count as kept.
_WORD = re.compile(rf"\s*(?:{_LETTER}+(?:['’]{_LETTER}+)*|\S|$)")


class Edit(msgspec.Struct, frozen=True):
    """`source[start:end]`, which is `old`, becomes `new`. Offsets count code points."""

    start: int
    end: int
    old: str
    new: str


def find_edits(source: str, output: str, offset: int = 0) -> list[Edit]:
    """Whole words, in order and not overlapping. `source` starts at `offset` in a longer text.

    >>> find_edits("It was so cold.", "It was hot.")
    [Edit(start=7, end=14, old='so cold', new='hot')]
    """
    old, new = _WORD.findall(source), _WORD.findall(output)
    starts, edits = list(itertools.accumulate(map(len, old), initial=offset)), []
    for i, i_end, j, j_end in find_changes(old, new):
        before, after = "".join(old[i:i_end]), "".join(new[j:j_end])
        gap = before[: len(before) - len(before.lstrip())]
        kept = len(gap) if after.startswith(gap) else 0
        edits.append(Edit(starts[i] + kept, starts[i_end], before[kept:], after[kept:]))
    return edits
