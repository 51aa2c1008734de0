"""Protected spans of a text, and the view of the text that a model reads in their place."""

import bisect
import operator
from collections.abc import Sequence
from typing import NamedTuple

from sst_jax.data.tokens import UNSPACED

BOUNDARY = "\0"
"""In a mask, fills a span that no sentence continues across, such as `<p>` or a list marker."""
OPAQUE = "\u01c2"
"""In a mask, fills a span that counts as a word. It is a letter without case."""
_COMBINING = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
WORD_CHARACTER = rf"(?:[^\W_{UNSPACED}]|[{_COMBINING}])"
"""Matches a letter, digit or combining mark of a script that separates words by spaces."""


class Span(NamedTuple):
    """`text[start:end]` must not change."""

    start: int
    end: int
    substitute: str | None = ""
    """What the model reads instead: a word, a space or nothing. None also ends the sentence."""


class Anchor(NamedTuple):
    """`view[start:end]` stands for the protected text `source`."""

    start: int
    end: int
    source: str


class MaskedText(NamedTuple):
    """A text with its protected spans."""

    text: str
    mask: str
    """`text` with each span overwritten by `BOUNDARY`, `OPAQUE` or spaces. Offsets are equal."""
    spans: Sequence[Span] = ()
    """Sorted and disjoint."""

    def protect(self, spans: Sequence[Span]) -> MaskedText:
        """Return a copy with `spans` added. A span absorbs those that start inside it."""
        if not (spans := [span for span in spans if span.start < span.end]):
            return self
        merged: list[Span] = []
        for span in sorted([*spans, *self.spans], key=lambda span: (span.start, -span.end)):
            if merged and span.start < merged[-1].end:
                merged[-1] = merged[-1]._replace(end=max(span.end, merged[-1].end))
            else:
                merged.append(span)
        parts, position = list[str](), 0
        for start, end, substitute in merged:
            filler = BOUNDARY if substitute is None else OPAQUE if substitute.strip() else " "
            parts += self.text[position:start], filler * (end - start)
            position = end
        return MaskedText(self.text, "".join(parts) + self.text[position:], merged)

    def trim(self, start: int, end: int) -> tuple[int, int]:
        """Return the range without the white space and hidden spans at its edges."""
        part = self.mask[start:end].lstrip()
        start = end - len(part)
        return start, start + len(part.rstrip())

    def build_view(self, start: int, end: int) -> tuple[str, list[Anchor]]:
        """Return `text[start:end]` with substitutes for its spans, and where those lie in it."""
        first = bisect.bisect_right(self.spans, start, key=operator.itemgetter(1))
        last = bisect.bisect_left(self.spans, end, key=operator.itemgetter(0))
        parts, anchors, position, length = list[str](), [], start, 0
        for span in self.spans[first:last]:
            span_start, span_end = max(span.start, start), min(span.end, end)
            substitute = span.substitute or ""
            parts += self.text[position:span_start], substitute
            length += span_start - position + len(substitute)
            anchors.append(Anchor(length - len(substitute), length, self.text[span_start:span_end]))
            position = span_end
        return "".join(parts) + self.text[position:end], anchors
