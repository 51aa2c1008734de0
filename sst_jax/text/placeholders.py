"""Words such as `_num_` and `<unk>`, which a corpus has in place of real ones."""

import re
from collections.abc import Iterable

from sst_jax.data.alignment import find_changes

# By shape, since a run keeps no list of them: a word with an underscore, or in angle brackets.
_PLACEHOLDER = re.compile(r"\b\w*_\w*|<\w+>", re.ASCII)
_FOR_NUMBERS = re.compile(r"(?:_*(?:num|number|digits?)_*)+|<(?:num|number|digits?)>", re.I)


def find_number_placeholder(words: Iterable[str]) -> str | None:
    """Return the word of a vocabulary that stands for numbers, if any does."""
    matches = filter(_PLACEHOLDER.fullmatch, filter(_FOR_NUMBERS.fullmatch, words))
    return max(matches, key=len, default=None)  # The shorter matches are its prefixes.


def drop_invented_placeholders(source: str, rewrite: str) -> str:
    """Return `rewrite` without the placeholders that `source` lacks.

    An edit that writes nothing else is undone.

    >>> drop_invented_placeholders("a slow meal , sadly", "a $ _num_ fine meal , _num_")
    'a fine meal , sadly'
    """
    if "_" not in rewrite and "<" not in rewrite:
        return rewrite
    allowed = set(_PLACEHOLDER.findall(source))
    old, new, words, position = source.split(" "), rewrite.split(" "), [], 0
    for i, i_end, j, j_end in find_changes(old, new):
        written = []
        for word in new[j:j_end]:
            if allowed.issuperset(_PLACEHOLDER.findall(word)):
                written.append(word)
            elif written[-1:] in (["$"], ["#"]):
                written.pop()
        words += old[position:i] + (written if written or j == j_end else old[i:i_end])
        position = i_end
    return " ".join(words + old[position:])
