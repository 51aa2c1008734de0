"""Turns a model's candidate for a chunk into the user's text, or discards it."""

import operator
import re
from typing import NamedTuple

from sst_jax.data.tokens import UNSPACED
from sst_jax.text.anchors import apply_view_edits, may_swap_spans
from sst_jax.text.chunks import Chunk, masks_numbers, replace_word
from sst_jax.text.grammar import breaks_contraction, complete_stems, fix_articles
from sst_jax.text.placeholders import drop_invented_placeholders
from sst_jax.text.processor import NUMBER, TextProcessor
from sst_jax.text.prose import Prose
from sst_jax.text.punctuation import alters_punctuation, split_ending
from sst_jax.text.surface import LOST_APOSTROPHE, replace_plain_words, restore, uses_capitals

_REPETITION = re.compile(
    rf"(?<!\S)(\S+)(?: \1(?![^\s.,!?;:])){{2,}}|([{UNSPACED}]{{1,4}}?)\2{{2,}}", re.IGNORECASE
)
_NON_SPACE = re.compile(r"\S")
_SENTENCE_HEAD_LENGTH = 200


class Replacement(NamedTuple):
    """An accepted candidate."""

    text: str
    """Takes the place of the chunk in the user's text."""
    body: str
    ending: str


def _collapse_repetitions(rewrite: str, source: str) -> str:
    """An undertrained model repeats a word. Such runs stay only if `source` has one."""
    words = rewrite.lower().split()
    if rewrite.isascii() and not any(map(operator.eq, words, words[1:], strict=False)):
        return rewrite  # This check is faster than the pattern.
    collapsed = _REPETITION.sub(r"\1\2", rewrite)
    return rewrite if collapsed != rewrite and _REPETITION.search(source) else collapsed


def _repair_contractions(source: str, rewrite: str, processor: TextProcessor) -> str | None:
    """Return `rewrite` with whole contractions, or None if it has a stray part of one."""
    conventions = processor.conventions
    if conventions.tokenised and conventions.contractions == "bare":
        texts = (LOST_APOSTROPHE.sub("'", text) for text in (source, rewrite))
        return None if breaks_contraction(*texts) else rewrite
    if "'" not in source and "'" not in rewrite:
        return rewrite
    if conventions.tokenised:
        rewrite = complete_stems(source, rewrite) if " n't" in source else rewrite
        return None if breaks_contraction(source, rewrite) else rewrite
    return rewrite


def _repair_body(body: str, chunk: Chunk, processor: TextProcessor) -> str | None:
    """Return a candidate's `body` in the terms of `chunk.body`, or None if it is beyond repair."""
    source = chunk.body
    if masks_numbers(source, processor):
        body = replace_word(body, processor.number_word, NUMBER)
    body = drop_invented_placeholders(source, body)
    if alters_punctuation(source, body, processor.style_marks):
        return None
    # In a tokenized corpus's own form, a lone apostrophe is seldom a quotation mark.
    has_quotes = "'" in source and chunk.view != source + chunk.ending
    if has_quotes and source.split().count("'") != body.split().count("'"):
        return None
    if chunk.anchors and processor.count_names(body) > processor.count_names(source):
        return None
    return _repair_contractions(source, body, processor)


def _restore_chunk(chunk: Chunk, rewrite: str, prose: Prose, processor: TextProcessor) -> str:
    """Return the view of `chunk` with the edits of the normalised `rewrite`."""
    conventions, source = processor.conventions, chunk.body + chunk.ending
    if chunk.ending[:1] == " ":  # Fast paths, for the two usual forms of a sentence.
        if chunk.view == source and conventions.lowercase:
            return rewrite  # The text is in the corpus's own form.
        if chunk.view[-2:-1] != " " and (text := replace_plain_words(chunk.view, source, rewrite)):
            return text
    common_words = processor.common_words
    text_index, start, end = prose.sentences[chunk.sentence]
    mask = prose.texts[text_index].mask
    if chunk.start == start or not _NON_SPACE.search(mask, start, chunk.start):
        return restore(chunk.view, rewrite, conventions, common_words)
    # A dummy first word keeps a capital from the seam.
    head = "X " if uses_capitals(mask[start : min(end, start + _SENTENCE_HEAD_LENGTH)]) else "x "
    first_word = rewrite.partition(" ")[0].lower()
    if chunk.view[0].islower() and first_word != "i" and first_word in common_words:
        rewrite = rewrite[0].lower() + rewrite[1:]
    normal_head = head.lower() if conventions.lowercase else head
    return restore(head + chunk.view, normal_head + rewrite, conventions, common_words)[1:].lstrip()


def accept_candidate(
    chunk: Chunk, candidate: str, prose: Prose, processor: TextProcessor
) -> Replacement | None:
    """Return the decoded `candidate` as the user would have typed it.

    Returns None if it changes no prose, or would damage a protected span, a contraction or the
    punctuation.
    """
    source = chunk.body
    body, ending = split_ending(_collapse_repetitions(candidate, source + chunk.ending))
    if processor.keeps_endings or chunk.end < prose.sentences[chunk.sentence][2]:
        ending = chunk.ending
    # Other languages have the words "a" and "an" too, and a language model needs no such help.
    if processor.is_frequent("the") and not processor.reads_literals:
        body = fix_articles(source, body)
    repaired: str | None = body
    # Most candidates have only words and commas, which need none of these checks.
    is_plain = (source + body).replace(" ", "").replace(",", "").isalpha() and body[:1].isalpha()
    if not is_plain or chunk.anchors or processor.conventions.contractions == "bare":
        repaired = _repair_body(body, chunk, processor)
    if not repaired or (repaired == source and ending == chunk.ending):
        return None
    text: str | None = _restore_chunk(chunk, repaired + ending, prose, processor)
    if text and processor.reads_literals and may_swap_spans(chunk.view, chunk.anchors, text):
        return None
    if text and chunk.anchors:
        text = apply_view_edits(chunk.view, chunk.anchors, text)
    return Replacement(text, repaired, ending) if text else None
