"""Splits texts into sentences of prose and protected spans."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sst_jax.data.sentences import find_sentence_spans
from sst_jax.text.literals import find_links, find_literals, find_spaced_paths, find_unknown_words
from sst_jax.text.markup import Excerpt, find_markup
from sst_jax.text.names import Classifier, find_names
from sst_jax.text.processor import TextProcessor, check_text
from sst_jax.text.spans import BOUNDARY, MaskedText, Span
from sst_jax.text.surface import is_normal

_BLOCK = re.compile(rf"[^\s{BOUNDARY}][^{BOUNDARY}]*")
_SHORT_LINE = re.compile(rf"(?<![^\n{BOUNDARY}]).{{1,60}}+\n[ \t]*+(?=\w)")
"""A line that a writer ended, as opposed to one that was wrapped."""
_MAY_SPLIT = re.compile(r"""[^\w ,'-](?!$)""")
_SPLITTER_WINDOW = 5000
"""Characters that sentencex reads at a time, since its time is quadratic in brackets."""


class Prose(NamedTuple):
    """Some texts with their protected spans, and their sentences in order."""

    texts: list[MaskedText]
    sentences: list[tuple[int, int, int]]
    """The index of its text, its start and its end."""


def _mask_text(text: str, processor: TextProcessor) -> MaskedText:
    masked = MaskedText(text, text).protect(find_markup(text, processor.noun))
    masked = masked.protect(list(find_links(masked.mask, processor.noun)))
    masked = masked.protect(find_spaced_paths(masked.mask, processor.noun))
    return masked.protect(find_literals(masked.mask, processor))


def _split_mask(mask: str) -> Iterator[tuple[int, str]]:
    """Yield the offset and text of each block. A short line before a capital ends a block."""
    for match in _BLOCK.finditer(mask):
        start = match.start()
        for line in _SHORT_LINE.finditer(mask, start, match.end()) if "\n" in match[0] else ():
            if mask[line.end()].isupper() and (block := mask[start : line.end()].rstrip()):
                yield start, block
                start = line.end()
        yield start, mask[start : match.end()].rstrip()


def _split_block(block: str, language_code: str) -> Iterator[tuple[int, int]]:
    """Yield the sentences of `block`. The last one of a window continues in the next."""
    offset, pending_start = 0, None
    while offset < len(block):
        is_last = offset + _SPLITTER_WINDOW >= len(block)
        spans = find_sentence_spans(block[offset : offset + _SPLITTER_WINDOW], language_code)
        spans = [(offset + start, offset + end) for start, end in spans]
        if pending_start is not None:
            spans[:1] = [(pending_start, spans[0][1] if spans else offset)]
        yield from spans if is_last else spans[:-1]
        if is_last:
            return
        pending_start = spans[-1][0] if spans else None
        offset = max(pending_start or 0, offset + _SPLITTER_WINDOW // 2)


def _find_sentences(
    mask: str, processor: TextProcessor, language_code: str
) -> Iterator[tuple[int, int]]:
    conventions = processor.conventions
    for offset, block in _split_mask(mask):
        # A line in a tokenised corpus's own form is one sentence, as it was in training.
        if not _MAY_SPLIT.search(block) or (
            conventions.tokenised and "\n" not in block and is_normal(block, conventions)
        ):
            yield offset, offset + len(block)
        else:
            for start, end in _split_block(block, language_code):
                yield offset + start, offset + end


def find_prose(
    texts: Sequence[str], processor: TextProcessor, classify: Classifier | None, language_code: str
) -> Prose:
    """Parse each of `texts` on its own. `classify` tells names from capitalised style words."""
    masked_texts, sentences, masks, irregular = [], [], [], []
    has_non_prose = processor.non_prose.search
    is_simple = processor.simple_sentence.fullmatch
    for index, text in enumerate(texts):
        if is_simple(text) and type(text) is not Excerpt:
            masked_texts.append(MaskedText(text, text))
            sentences.append((index, 0, len(text)))
            masks.append(text)
            continue
        check_text(text)
        masked = MaskedText(text, text)
        if has_non_prose(text) or type(text) is Excerpt:
            masked = _mask_text(text, processor)
            irregular.append(index)
        masked_texts.append(masked)
        for start, end in _find_sentences(masked.mask, processor, language_code):
            sentences.append((index, start, end))
            masks.append(masked.mask[start:end])

    names: dict[int, list[Span]] = {}
    for sentence, spans in find_names(masks, processor, classify, language_code).items():
        index, offset, _ = sentences[sentence]
        shifted = (Span(offset + start, offset + end, name) for start, end, name in spans)
        names.setdefault(index, []).extend(shifted)
    for index, spans in names.items():
        masked_texts[index] = masked_texts[index].protect(spans)
    # Last, since an unknown character can end a sentence or be part of a name.
    for index in irregular:
        masked = masked_texts[index]
        masked_texts[index] = masked.protect(list(find_unknown_words(masked.mask, processor)))
    return Prose(masked_texts, sentences)
