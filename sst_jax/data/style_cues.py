"""The surface features that distinguish each style most, which expose accidental label leaks."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from sst_jax.data.corpus import Split
from sst_jax.data.tokens import UNSPACED

_SAMPLE_SENTENCES = 20_000
"""The total over all styles, divided equally between them."""
_CUES_PER_STYLE = 3
_MIN_SHARE_DIFFERENCE = 0.02
_MAX_SHOWN_CHARACTERS = 30
_TOKEN = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+|\S")
_FIRST_WORD = re.compile(rf"[^\s{UNSPACED}]+|\S")


class Cue(NamedTuple):
    description: str
    share: float
    """The fraction of the style's sentences that have the feature."""
    other_share: float
    """The mean share in the other styles."""


def _iter_features(text: str) -> Iterator[tuple[str, str]]:
    """Yield (predicate, argument) pairs, the most informative first."""
    tokens = _TOKEN.findall(text)
    if first_word := _FIRST_WORD.search(text):
        yield "starts with", first_word[0]
        yield "ends with", tokens[-1]
    if text[:1].isupper():
        yield "starts with a capital", ""
    if text != text.lower():
        yield "has a capital", ""
    if any(map(str.isdecimal, tokens)):
        yield "has a number", ""
    if re.search(r"\s[.,!?]", text):
        yield "has a space before punctuation", ""
    if not text.isascii():
        yield "has a non-ASCII character", ""
    yield from (("has", token) for token in dict.fromkeys(tokens))


def find_style_cues(split: Split, style_count: int) -> list[list[Cue]]:
    """For each style, return the features whose share most exceeds that in the other styles."""
    texts_by_style: list[list[str]] = [[] for _ in range(style_count)]
    for text, label in zip(split.texts, split.labels, strict=True):
        texts_by_style[label].append(text)
    shares_by_style, total_shares = [], dict[tuple[str, str], float]()
    for texts in texts_by_style:
        sample = texts[:: 1 + len(texts) * style_count // _SAMPLE_SENTENCES]
        counts = Counter(feature for text in sample for feature in _iter_features(text))
        shares_by_style.append({feature: count / len(sample) for feature, count in counts.items()})
        for feature, share in shares_by_style[-1].items():
            total_shares[feature] = total_shares.get(feature, 0) + share

    cues_by_style = []
    for shares in shares_by_style:
        # Features with identical shares are nearly always redundant, such as the parts of a tag.
        cues: dict[tuple[float, float], Cue] = {}
        for (predicate, argument), share in shares.items():
            other_share = (total_shares[predicate, argument] - share) / (style_count - 1)
            if share - other_share >= _MIN_SHARE_DIFFERENCE:
                shown = f" {argument[:_MAX_SHOWN_CHARACTERS]!r}" if argument else ""
                cues.setdefault((share, other_share), Cue(predicate + shown, share, other_share))
        ranked = sorted(cues.values(), key=lambda cue: cue.other_share - cue.share)
        cues_by_style.append(ranked[:_CUES_PER_STYLE])
    return cues_by_style
