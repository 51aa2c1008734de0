"""Cuts sentences into the chunks that a model reads, and encodes them."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sst_jax.data.tokens import UNSPACED, Ids, Ragged
from sst_jax.text.anchors import hide_substitutes
from sst_jax.text.processor import NUMBER, EncodedLines, TextProcessor, normalise_line
from sst_jax.text.prose import Prose
from sst_jax.text.punctuation import PAUSES, STOPS, split_ending
from sst_jax.text.spans import OPAQUE, Anchor

_PROSE_LETTER = re.compile(rf"[^\W\d_{OPAQUE}]")
_USUAL_ENDINGS = (" .", " !")
_MAX_ENDING_LENGTH = 8
_WORD_START = rf"""(?=[^\s{STOPS}{PAUSES})'’])(?!n't)"""
_CUTS = [
    re.compile(pattern)
    for pattern in (
        rf"[{STOPS}]['\"”’) ]*+{_WORD_START}",
        rf"(?:[{PAUSES}]['\"”’)]*+\s*+|\s[-–—]++\s++){_WORD_START}",
        r"\s(?=(?:and|but|or|so|because|although|though|while|which|when)\s)",
        rf"(?:\s|[{UNSPACED}]){_WORD_START}",
    )
]
"""Each match ends where a chunk can start. The best kind of cut is first."""


class Chunk(NamedTuple):
    """The part `[start:end]` of a text that a model rewrites at once. Most sentences are one."""

    sentence: int
    start: int
    end: int
    view: str
    """The part, with substitutes for its protected spans."""
    anchors: Sequence[Anchor]
    body: str
    """The normalised `view`, without its `ending`."""
    ending: str


def masks_numbers(body: str, processor: TextProcessor) -> bool:
    """Whether the model reads the numbers of `body` as a word that `body` does not have."""
    return NUMBER in body and processor.number_word not in body.split()


def replace_word(line: str, old: str, new: str) -> str:
    return " ".join(new if word == old else word for word in line.split(" "))


def build_model_input(body: str, ending: str, processor: TextProcessor) -> str:
    """Return the line that the model reads, with a word for each number and a usual ending."""
    if NUMBER in body and masks_numbers(body, processor):
        body = replace_word(body, NUMBER, processor.number_word)
    if ending in _USUAL_ENDINGS:
        return body + ending
    if processor.keeps_endings and processor.conventions.tokenised:
        # Otherwise the model would spend its edit on the ending, which is then restored.
        stop = " !" if "!" in ending else " ." if "." in processor.known_characters else ""
        return body + stop
    return body + ending[:_MAX_ENDING_LENGTH]


def encode_chunks(chunks: Sequence[Chunk], processor: TextProcessor) -> EncodedLines:
    lines = [build_model_input(chunk.body, chunk.ending, processor) for chunk in chunks]
    return EncodedLines(lines, processor.encode_lines(lines))


def remove_substitutes(chunk: Chunk, processor: TextProcessor) -> Chunk:
    """Return `chunk` as the model reads it if its protected spans are left out altogether."""
    view, anchors = hide_substitutes(chunk.view, chunk.anchors)
    body, ending = split_ending(normalise_line(view, processor.conventions))
    return chunk._replace(view=view, anchors=anchors, body=body, ending=ending)


def _find_cuts(mask: str, start: int, end: int, max_length: int) -> Iterator[tuple[int, int]]:
    """Yield ranges that cover `mask[start:end]`, of at most `max_length` where a cut exists."""
    while end - start > max_length:
        limit = start + max_length
        for pattern in _CUTS:
            # A short overlap lets the lookahead see the next word.
            cuts = [m.end() for m in pattern.finditer(mask, start + 1, limit + 10)]
            if cuts := [cut for cut in cuts if cut <= limit]:
                break
        else:
            following = (pattern.search(mask, limit, min(end, limit + 200)) for pattern in _CUTS)
            cuts = [min((match.end() for match in following if match), default=limit + 200)]
        if pattern is _CUTS[-1]:  # Of equally bad cuts, the middle one leaves no short remainder.
            cuts = [min(cuts, key=lambda cut: abs(2 * cut - start - end))]
        if cuts[-1] >= end:
            break
        yield start, cuts[-1]
        start = cuts[-1]
    yield start, end


class SentenceChunks:
    """The chunks of some sentences, in order. Each fits the window and has a word of prose."""

    def __init__(self, prose: Prose, processor: TextProcessor) -> None:
        self._prose, self._processor = prose, processor
        ranges = [(index, start, end) for index, (_, start, end) in enumerate(prose.sentences)]
        chunks, parts = [], []
        while True:
            pending = self._build_chunks(ranges)
            lines = encode_chunks(pending, processor)
            tokens, lengths = lines.tokens, lines.tokens.lengths
            is_readable = (
                tokens.where(processor.tokenizer.is_byte_fallback[tokens.values]).lengths == 0
            )
            rows = np.flatnonzero((lengths <= processor.window) & is_readable)
            chunks += [pending[row] for row in rows.tolist()]
            parts.append(lines.take(rows))
            too_long = np.flatnonzero(lengths > processor.window).tolist()
            ranges = [part for row in too_long for part in self._cut(pending[row], lengths[row])]
            if not ranges:
                break
        self.chunks: list[Chunk] = chunks
        tokens = Ragged.concatenate([part.tokens for part in parts])
        self.lines = EncodedLines(itertools.chain.from_iterable(parts), tokens)
        """For each chunk, the line that the model reads."""
        if len(parts) > 1:
            order = sorted(range(len(chunks)), key=lambda row: chunks[row][:2])
            self.chunks = [chunks[row] for row in order]
            self.lines = self.lines.take(np.array(order, np.int64))
        self.owners: Ids = np.array([chunk.sentence for chunk in self.chunks], np.int64)
        """For each chunk, the index of its sentence."""

    def _build_chunks(self, ranges: Sequence[tuple[int, int, int]]) -> list[Chunk]:
        (texts, sentences), conventions = self._prose, self._processor.conventions
        chunks = []
        for sentence, start, end in ranges:
            masked = texts[sentences[sentence][0]]
            if not _PROSE_LETTER.search(masked.mask, start, end):
                continue
            anchors: Sequence[Anchor] = ()
            if masked.spans:
                start, end = masked.trim(start, end)
                view, anchors = masked.build_view(start, end)
            else:
                view = masked.text[start:end]
            body, ending = split_ending(normalise_line(view, conventions))
            chunks.append(Chunk(sentence, start, end, view, anchors, body, ending))
        return chunks

    def _cut(self, chunk: Chunk, token_count: int) -> list[tuple[int, int, int]]:
        """Return the ranges of the parts of `chunk`, or none if it cannot be cut."""
        masked = self._prose.texts[self._prose.sentences[chunk.sentence][0]]
        max_length = int((chunk.end - chunk.start) * self._processor.window // int(token_count))
        parts = list(_find_cuts(masked.mask, chunk.start, chunk.end, max(1, max_length)))
        return [(chunk.sentence, *masked.trim(*part)) for part in parts if len(parts) > 1]
