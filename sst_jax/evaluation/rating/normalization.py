"""Normalization of the text that raters see, so that a tokenizer does not identify its system."""

import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from sst_jax.data.tokens import UNSPACED
from sst_jax.data.words import detokenize
from sst_jax.terminal import escape_text
from sst_jax.text.surface import LOST_APOSTROPHE

_SAMPLE_SIZE = 2000
_MIN_STYLE_GAP = 0.05
_PUNCTUATION = rf'[.,;:!?%$#&/()"{UNSPACED}\u3001-\u303f\uff01-\uff1f]'
# `detokenize` preserves some input spacing. These rules remove it, then insert standard spacing.
_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?i)\b(can) (not)\b", r"\1\2"),
        (rf" (?={_PUNCTUATION})|(?<={_PUNCTUATION}) ", ""),
        (r'"([^"]*)("?)', r' "\1\2 '),
        (r"(?!(?<=\d)[.,:]\d|(?<=\b\w)\.\w\b)([.,;:!?%)])(?=\w)", r"\1 "),  # not 4.5 or p.m.
        (r'(?<![ ("])[($#]', r" \g<0>"),
        (r"&", " & "),
        (r" (?=[.,;:!?)])|(?<=\() ", ""),
    )
]
_CASE_FEATURES: list[Callable[[str], float]] = [
    lambda text: text != text.lower(),
    lambda text: next(filter(str.isalpha, text), "").isupper(),
    lambda text: any(word.isupper() for word in re.findall(r"\w{2,}", text)),
    lambda text: sum(word[0].isupper() for word in text.split()[1:]) > len(text.split()) / 3,
]
_SPACING_FEATURES: list[Callable[[str], float]] = [
    lambda text: normalize_text(text, lowercase=False) != text,
    lambda text: bool(re.search(r"\s[.,;:!?]", text)),
]


def normalize_text(text: str, lowercase: bool = True) -> str:
    """Return `text` with standard spacing, quotation marks and contractions.

    >>> normalize_text("A `` free '' tea ... for $ 4.50 ?")
    'a "free" tea... for $4.50?'
    """
    text = LOST_APOSTROPHE.sub("'", detokenize(text, lowercase))
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    return " ".join(text.split())


class Normalization(NamedTuple):
    """The surface features to remove from all text that raters see."""

    case: bool = True
    spacing: bool = True

    def apply(self, text: str) -> str:
        """Return `text` normalized, on one line, and with its control characters escaped."""
        if self.spacing:
            text = normalize_text(text, self.case)
        elif self.case:
            text = text.lower()
        return escape_text(" ".join(text.split())).plain


def choose_normalization(texts_by_style: Iterable[Sequence[str]]) -> Normalization:
    """Remove only the features that do not distinguish the styles, since raters judge style."""
    samples = [texts[:: len(texts) // _SAMPLE_SIZE + 1] for texts in texts_by_style]
    # Only punctuated text has spacing conventions; how often a style uses marks stays visible.
    punctuated = [[text for text in texts if re.search(r"[^\w\s]", text)] for texts in samples]
    return Normalization(
        case=not any(_distinguishes_styles(feature, samples) for feature in _CASE_FEATURES),
        spacing=not any(_distinguishes_styles(f, punctuated) for f in _SPACING_FEATURES),
    )


def _distinguishes_styles(
    feature: Callable[[str], float], samples: Iterable[Sequence[str]]
) -> bool:
    means = [statistics.fmean(map(feature, texts)) for texts in samples if texts]
    return bool(means) and max(means) - min(means) >= _MIN_STYLE_GAP
