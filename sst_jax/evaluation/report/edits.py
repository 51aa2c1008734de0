"""Word-level diff of a source and its rewrite, ignoring case and spacing."""

import functools
import re

from sst_jax.data.alignment import find_changes
from sst_jax.data.tokens import UNSPACED
from sst_jax.data.words import tokenize

# Defined by exclusion, since \w would split words at their combining marks.
_LETTER = rf"[^\s!-/:-@\[-^`{{-~\u2010-\u2027\u3001-\u303f\uff01-\uff0f\uff1a-\uff1f{UNSPACED}]"
# A span that tokenizers split inconsistently is one piece: "was n't", "it ' s", ` `.
_PIECE = re.compile(
    rf"""_\ num\ _ | num\ _\ \w+
    | {_LETTER}+ (?:\s n(?=\s?['’]\s?t\b))? (?:(?:\s?['’]\s?|\s) (?:[stmd]|ll|re|ve)\b)?
    | `\s?` | '\s?' | \S""",
    re.IGNORECASE | re.VERBOSE,
)


def compute_edits(source: str, output: str) -> list[str]:
    """Return text spans in the cyclic order kept, removed, added. The last span is a kept one.

    The kept and added spans concatenate to `output` exactly.

    >>> compute_edits("the food was cold .", "The food was hot.")
    ['The food was ', 'cold', 'hot', '.']
    """
    old, new = list(_PIECE.finditer(source)), list(_PIECE.finditer(output))
    old_keys, new_keys = ([_normalize_piece(match[0]) for match in pieces] for pieces in (old, new))
    spans, offset = [], 0
    for i, i_end, j, j_end in find_changes(old_keys, new_keys):
        start = new[j].start() if j < len(new) else len(output)
        end = new[j_end - 1].end() if j_end > j else start
        removed = source[old[i].start() : old[i_end - 1].end()] if i_end > i else ""
        spans += [output[offset:start], removed, output[start:end]]
        offset = end
    return [*spans, output[offset:]]


@functools.lru_cache(maxsize=1 << 16)
def _normalize_piece(piece: str) -> str:
    return " ".join(tokenize(piece))
