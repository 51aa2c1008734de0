"""The punctuation that a rewrite must keep, and the marks in which a corpus's styles differ."""

import re
from collections.abc import Sequence

import numpy as np

from sst_jax.data.tokens import Ids

STOPS = ".!?…。！？؟।"
PAUSES = ",;:，；：、،"
_ENDING = STOPS + PAUSES + " "
_CLOSERS = ")]\"'”’»」』） "
_MIN_SHARE_DIFFERENCE = 0.35
"""Yelp's styles differ by 0.17 in "!", and a change of sentiment does not call for one."""
_PAIRED = re.compile(r"""[()\[\]{}"“”«»「」（）]|``|''""")
_RESERVED = re.compile(rf"[{STOPS}\d*_`<>@#$%|~\\/=+^]")


def find_style_marks(sentences: Ids, labels: Ids, pieces: Sequence[bytes]) -> str:
    """Return the marks that a far greater share of one style's sentences has than of another's.

    `sentences` is a padded matrix of token ids, and `pieces` is the spelling of each id.
    """
    ids_by_mark: dict[str, list[int]] = {}
    for token in np.unique(sentences).tolist():
        spelling = pieces[token].decode(errors="ignore").strip()
        if not any(map(str.isalnum, spelling)):
            for mark in set(spelling):
                ids_by_mark.setdefault(mark, []).append(token)
    counts = np.bincount(labels)

    def compute_difference(mark: str) -> float:
        hits = np.bincount(labels, np.isin(sentences, ids_by_mark[mark]).any(axis=1))
        return float(np.ptp(hits[counts > 0] / counts[counts > 0]))

    return "".join(m for m in sorted(ids_by_mark) if compute_difference(m) >= _MIN_SHARE_DIFFERENCE)


def split_ending(sentence: str) -> tuple[str, str]:
    """Split off the final stops and pauses, with the quotes and brackets that close after them.

    >>> split_ending("( so cold ! ! )")
    ('( so cold', ' ! ! )')
    """
    unclosed = sentence.rstrip(_CLOSERS)
    body = unclosed.rstrip(_ENDING)
    return (body, sentence[len(body) :]) if body != unclosed else (sentence, "")


def alters_punctuation(source: str, rewrite: str, style_marks: str) -> bool:
    """Whether `rewrite` changes quotes or brackets, adds a stop, digit or symbol, or starts with a
    pause. The `style_marks` are exempt."""
    if rewrite[:1] in PAUSES and rewrite[:1] != source[:1]:
        return True
    if style_marks:
        removal = dict.fromkeys(map(ord, style_marks))
        source, rewrite = source.translate(removal), rewrite.translate(removal)
    if _PAIRED.findall(source) != _PAIRED.findall(rewrite):
        return True
    return any(rewrite.count(mark) > source.count(mark) for mark in _RESERVED.findall(rewrite))
