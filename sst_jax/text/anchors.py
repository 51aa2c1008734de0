"""Carries edits from the view that a model read into the text with its protected spans."""

import re
from collections.abc import Iterator, Sequence

from sst_jax.text.edits import Edit, find_edits
from sst_jax.text.spans import Anchor

_POSSESSIVE = re.compile(r"['’][sS]\b|")
_WORD = re.compile(r"\S+")


def hide_substitutes(view: str, anchors: Sequence[Anchor]) -> tuple[str, list[Anchor]]:
    """Return `view` without its substitutes, and anchors that are at most a space in its place."""
    new_view, new_anchors, position = "", [], 0
    limits = [anchor.start for anchor in anchors[1:]] + [len(view)]
    for (start, end, source), limit in zip(anchors, limits, strict=True):
        before, substitute = view[position:start], view[start:end]
        if substitute.strip("'’ "):
            position = _POSSESSIVE.match(view, end, limit).end()  # type: ignore[union-attr]
            has_prefix = bool((new_view + before).strip())
            if has_prefix:
                source = before[len(before.rstrip()) :] + source
                before = before.rstrip()
            else:
                position += view[position:limit].startswith(" ")
            source += view[end:position]
            substitute = " " if has_prefix and view[position : position + 1].isalnum() else ""
        else:
            position = end
        new_view += before + substitute
        new_anchors.append(Anchor(len(new_view) - len(substitute), len(new_view), source))
    return new_view + view[position:], new_anchors


def _split_edit(edit: Edit, view: str) -> Iterator[Edit]:
    """Yield one edit for each old word, paired from the right, so that markup can lie between."""
    old_words, new_words = list(_WORD.finditer(edit.old)), edit.new.split()
    surplus = len(new_words) - len(old_words)
    for index, word in enumerate(old_words):
        start, end = edit.start + word.start(), edit.start + word.end()
        new = " ".join(
            new_words[max(0, index + surplus) * (index > 0) : max(0, index + surplus + 1)]
        )
        if not new and view[end : end + 1] == " ":
            end += 1
        elif not new and view[start - 1 : start] == " ":
            start -= 1
        yield Edit(start, end, view[start:end], new)


def _keeps_edge(old: str, new: str, is_outer: bool) -> bool:
    """Whether the character `new` can replace `old` beside an anchor. Either can be empty."""
    if old == new or (old.isalnum() and new.isalnum()):
        return True
    return is_outer and not old.strip() and not new.strip()


def _keeps_shape(old: str, new: str, is_first: bool, is_last: bool) -> bool:
    """Whether a segment between anchors can change so, without cutting or emptying a span."""
    if not (is_first or is_last) and any(map(str.isalnum, old)) != any(map(str.isalnum, new)):
        return False
    appends = old[:1] in ".,!?" and new[:1] == " "
    return (is_first or appends or _keeps_edge(old[:1], new[:1], is_last)) and (
        is_last or _keeps_edge(old[-1:], new[-1:], is_first)
    )


def may_swap_spans(view: str, anchors: Sequence[Anchor], rewrite: str) -> bool:
    """Whether `rewrite` edits between two spans that read the same, and so could mean either."""
    previous: dict[str, Anchor] = {}
    for anchor in anchors:
        substitute = view[anchor.start : anchor.end]
        first, previous[substitute] = previous.get(substitute, anchor), anchor
        is_ambiguous = substitute.isalpha() and first.source != anchor.source
        if is_ambiguous and view[first.start : anchor.end] not in rewrite:
            return True
    return False


def apply_view_edits(view: str, anchors: Sequence[Anchor], rewrite: str) -> str | None:
    """Return the source of `view` with the edits that give `rewrite`.

    Returns None if an edit would change, move or cut a protected span.
    """
    edits: list[Edit] = []
    for edit in find_edits(view, rewrite):
        if "'" in edit.old:  # A contraction is edited whole, even if its apostrophe is `&#39;`.
            anchors = [
                anchor
                for anchor in anchors
                if view[anchor.start : anchor.end] != "'"
                or not edit.start < anchor.start < edit.end - 1
            ]
        crosses = any(edit.start < anchor.start == anchor.end < edit.end for anchor in anchors)
        edits += _split_edit(edit, view) if crosses else [edit]
    edits.reverse()
    parts, position = list[str](), 0
    for index, anchor in enumerate([*anchors, Anchor(len(view), len(view), "")]):
        old, new = view[position : anchor.start], ""
        while edits and edits[-1].end <= anchor.start:
            if (edit := edits.pop()).start < position:
                return None
            new, position = new + view[position : edit.start] + edit.new, edit.end
        new += view[position : anchor.start]
        if new != old and not _keeps_shape(old, new, index == 0, index == len(anchors)):
            return None
        parts += new, anchor.source
        position = anchor.end
    return "".join(parts)
