"""Rewriting whole texts: selects the sentences to change, and reports the result for each."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sst_jax.data.tokens import BoolArray, Ids
from sst_jax.results import Candidate, Result, Sentence, Status
from sst_jax.rewriter import UNKNOWN_STYLE, Rewriter, Rewrites
from sst_jax.text.candidates import Replacement, accept_candidate
from sst_jax.text.chunks import (
    Chunk,
    SentenceChunks,
    build_model_input,
    encode_chunks,
    remove_substitutes,
)
from sst_jax.text.edits import Edit, find_edits
from sst_jax.text.names import Classifier
from sst_jax.text.prose import find_prose

Floats = NDArray[np.floating]


@dataclasses.dataclass(frozen=True)
class Task:
    """A rewriter, and the arguments of one call to `Model.transfer`."""

    rewriter: Rewriter
    options: Any
    """The `transfer` section of the config."""
    language_code: str
    target: int
    source: int | None
    threshold: float
    """Among several sentences, the probability of the source style that one needs to change."""


def _softmax(logits: Floats) -> Floats:
    return np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))


def average_logits(classify: Classifier, lines: Sequence[str], owners: Ids) -> tuple[Ids, Floats]:
    """Return the distinct values of the sorted `owners`, and the mean logits of each one's rows."""
    distinct, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
    return distinct, np.add.reduceat(classify(lines), firsts, dtype=np.float64) / counts[:, None]


class Rewriting:
    """The rewrite of some texts. The constructor runs the model; the rest is computed lazily."""

    def __init__(self, task: Task, texts: Sequence[str]) -> None:
        self._task, self._texts = task, texts
        self._processor, self._classify = task.rewriter.processor, task.rewriter.classify
        self._prose = find_prose(texts, self._processor, self._classify, task.language_code)
        self._sentence_count = len(self._prose.sentences)
        self._chunked = chunked = SentenceChunks(self._prose, self._processor)
        self._rows, self._styles = self._select_chunks()
        self._owners = chunked.owners[self._rows]
        self._rewrites: Rewrites | None = None
        self._replacements: dict[int, Replacement] = {}
        """By the index of the chunk, in order."""
        if len(self._rows):
            lines, chunks = chunked.lines.take(self._rows), chunked.chunks
            self._rewrites = self._rewrite(lines, self._styles, lambda i: chunks[self._rows[i]])
            self._accept_rewrites(self._rewrites)
        self.abstained = self._withhold_rewrites()
        """Which sentences have no rewrite because of `min_acceptability`."""

    def _rewrite(
        self, lines: Sequence[str], styles: Ids, get_chunk: Callable[[int], Chunk]
    ) -> Rewrites:
        def is_accepted(index: int, text: str) -> bool:
            return bool(accept_candidate(get_chunk(index), text, self._prose, self._processor))

        task = self._task
        targets = np.full(len(styles), task.target, np.int32)
        return task.rewriter.rewrite_with_check(lines, styles, targets, task.options, is_accepted)

    def _select_chunks(self) -> tuple[Ids, Ids]:
        """Return the indices of the chunks to rewrite, and their styles."""
        task, lines, owners = self._task, self._chunked.lines, self._chunked.owners
        text_indices = np.array([sentence[0] for sentence in self._prose.sentences], np.int64)
        counts = np.bincount(text_indices[np.unique(owners)], minlength=len(self._texts))
        has_siblings = counts[text_indices[owners]] > 1
        styles = np.full(
            len(lines), UNKNOWN_STYLE if task.source is None else task.source, np.int32
        )
        selected = np.ones(len(lines), bool)
        if self._classify and len(rows := np.flatnonzero(has_siblings | (task.source is None))):
            logits = self._classify(lines.take(rows))
            likeliest = logits.argmax(axis=1)
            if task.source is None:
                styles[rows] = likeliest
            # Against the target alone, since among many similar styles none is ever likely.
            pairs = np.stack([logits[np.arange(len(rows)), styles[rows]], logits[:, task.target]])
            is_clear = _softmax(pairs.T)[:, 0] >= task.threshold
            is_clear &= (likeliest == styles[rows]) | (likeliest == task.target)
            selected[rows] = is_clear | ~has_siblings[rows]
        rows = np.flatnonzero(selected & (styles != task.target))
        return rows, styles[rows]

    def _accept_rewrites(self, rewrites: Rewrites) -> None:
        """Take each chunk's rewrite, or its best acceptable candidate if that is discarded."""
        processor, chunks = self._processor, self._chunked.chunks
        retries: dict[int, Chunk] = {}
        for index, (row, text) in enumerate(zip(self._rows.tolist(), rewrites.texts, strict=True)):
            replacement = accept_candidate(chunks[row], text, self._prose, processor)
            if not replacement and rewrites.get_candidates:
                replacement = next(self._iter_candidates(index), (None,))[0]
            elif not replacement and chunks[row].anchors and self._task.rewriter.can_omit_spans:
                retry = remove_substitutes(chunks[row], processor)
                if retry.body != chunks[row].body:
                    retries[index] = retry
            if replacement:
                self._replacements[row] = replacement
        if retries:
            self._retry_chunks(retries, rewrites)

    def _retry_chunks(self, retries: dict[int, Chunk], first: Rewrites) -> None:
        """Give a method that ranks no candidates a second attempt, with no substitute to damage."""
        processor, indices, chunks = self._processor, list(retries), list(retries.values())
        lines = encode_chunks(chunks, processor)
        second = self._rewrite(lines, self._styles[indices], chunks.__getitem__)
        if first.strengths is not None and second.strengths is not None:
            first.strengths[indices] = second.strengths
        for (index, chunk), text in zip(retries.items(), second.texts, strict=True):
            if replacement := accept_candidate(chunk, text, self._prose, processor):
                self._replacements[int(self._rows[index])] = replacement
        self._replacements = dict(sorted(self._replacements.items()))

    @functools.cached_property
    def _acceptabilities(self) -> Floats:
        """For each sentence, the lowest among the replacements of its chunks, or NaN."""
        rows, processor = np.fromiter(self._replacements, np.int32), self._processor
        lowest = np.full(self._sentence_count, np.nan)
        if len(rows) and self._rewrites and (estimate_fn := self._rewrites.estimate_acceptability):
            outputs = [build_model_input(*x[1:], processor) for x in self._replacements.values()]
            values = estimate_fn(np.searchsorted(self._rows, rows), outputs)
            np.fmin.at(lowest, self._chunked.owners[rows], values)
        return lowest

    def _withhold_rewrites(self) -> BoolArray:
        """All of a sentence's chunks are withheld together, or it would be half rewritten."""
        if not (threshold := getattr(self._task.options, "min_acceptability", 0)):
            return self._mark_owners([])
        abstained, owners = self._acceptabilities < threshold, self._chunked.owners
        self._replacements = {
            row: x for row, x in self._replacements.items() if not abstained[owners[row]]
        }
        return abstained

    def _iter_candidates(self, index: int) -> Iterator[tuple[Replacement, float]]:
        """Yield the acceptable candidates of chunk `_rows[index]` with their scores, best first."""
        if not (self._rewrites and self._rewrites.get_candidates):
            return
        processor, chunk = self._processor, self._chunked.chunks[self._rows[index]]
        for text, score in self._rewrites.get_candidates(index):
            replacement = accept_candidate(chunk, text, self._prose, processor)
            if replacement and math.isfinite(score):
                yield replacement, score

    def _splice(self, sentence: int, replacements: Iterable[tuple[int, Replacement]]) -> str:
        """Return a sentence with `replacements` for the chunks of the given indices."""
        text_index, position, end = self._prose.sentences[sentence]
        text, parts = self._texts[text_index], list[str]()
        for row, replacement in replacements:
            chunk = self._chunked.chunks[row]
            parts += text[position : chunk.start], replacement.text
            position = chunk.end
        return "".join(parts) + text[position:end]

    def build_outputs(self) -> list[str]:
        texts, sentences, chunks = self._texts, self._prose.sentences, self._chunked.chunks
        outputs, parts, position, current = list(map(str, texts)), list[str](), 0, 0
        for row, replacement in self._replacements.items():
            chunk = chunks[row]
            if (index := sentences[chunk.sentence][0]) != current:
                outputs[current] = "".join(parts) + texts[current][position:]
                parts, position, current = [], 0, index
            parts += texts[index][position : chunk.start], replacement.text
            position = chunk.end
        if parts:
            outputs[current] = "".join(parts) + texts[current][position:]
        return outputs

    def _compute_probabilities(self, sentences: BoolArray) -> Floats:
        """Return each style's probability in the output of the marked `sentences`, or NaN."""
        processor, chunked = self._processor, self._chunked
        probabilities = np.full((self._sentence_count, len(self._task.rewriter.styles)), np.nan)
        if self._classify and len(rows := np.flatnonzero(sentences[chunked.owners])):
            lines = list(chunked.lines)
            for row, (_, body, ending) in self._replacements.items():
                lines[row] = build_model_input(body, ending, processor)
            lines = [lines[row] for row in rows.tolist()]
            owners, logits = average_logits(self._classify, lines, chunked.owners[rows])
            probabilities[owners] = _softmax(logits)
        return probabilities

    def _mark_owners(self, rows: Sequence[int] | Ids) -> BoolArray:
        owners = self._chunked.owners[np.asarray(rows, np.int64)]
        return np.bincount(owners, minlength=self._sentence_count) > 0

    @functools.cached_property
    def tried(self) -> BoolArray:
        """Which sentences the rewriter tried to change."""
        if self._rewrites and self._rewrites.skipped is not None:
            return self._mark_owners(self._rows[~self._rewrites.skipped])
        return self._mark_owners(self._rows)

    @functools.cached_property
    def strengths(self) -> Floats:
        """For each sentence, the greatest strength used for one of its chunks, or NaN."""
        strengths = np.full(self._sentence_count, np.nan)
        if self._rewrites and self._rewrites.strengths is not None:
            np.fmax.at(strengths, self._owners, self._rewrites.strengths)
        return strengths

    @functools.cached_property
    def moved(self) -> BoolArray:
        """Which sentences changed, and have the target style if there is a classifier."""
        moved = self._mark_owners(list(self._replacements))
        if self._classify:
            probabilities = self._compute_probabilities(moved)
            moved = probabilities[:, self._task.target] == probabilities.max(axis=1)
        if self._rewrites and self._rewrites.strengths is not None:
            moved &= ~np.isnan(self.strengths)
        return moved

    def _list_candidates(self) -> list[list[Candidate]]:
        """A sentence's nth candidate joins the nth of each of its chunks, and sums their scores."""
        count = getattr(self._task.options, "candidates", 1)
        rankings: dict[int, dict[int, list[tuple[Replacement, float]]]] = {}
        for index, row in enumerate(self._rows.tolist()):
            distinct: dict[str, tuple[Replacement, float]] = {}
            for candidate in self._iter_candidates(index):
                distinct.setdefault(candidate[0].text, candidate)
                if len(distinct) == count:
                    break
            if distinct:
                rankings.setdefault(int(self._owners[index]), {})[row] = list(distinct.values())
        candidates: list[list[Candidate]] = [[] for _ in range(self._sentence_count)]
        for sentence, by_row in rankings.items():
            for rank in range(max(map(len, by_row.values()))):
                picks = {row: ranked[min(rank, len(ranked) - 1)] for row, ranked in by_row.items()}
                text = self._splice(sentence, ((row, pick[0]) for row, pick in picks.items()))
                candidates[sentence].append(Candidate(text, sum(p[1] for p in picks.values())))
        return candidates

    def _build_reports(self) -> list[Sentence]:
        task, chunks = self._task, self._chunked.chunks
        probabilities = self._compute_probabilities(np.ones(self._sentence_count, bool))
        styles = np.where(
            np.isnan(probabilities[:, 0]), UNKNOWN_STYLE, probabilities.argmax(axis=1)
        )
        owners, firsts = np.unique(self._owners, return_index=True)
        styles[owners] = self._styles[firsts]
        groups = itertools.groupby(
            self._replacements.items(), lambda item: chunks[item[0]].sentence
        )
        replacements = {sentence: list(group) for sentence, group in groups}
        names: list[str | None] = [*task.rewriter.styles, None]
        statuses: list[Status] = ["skipped", "unmoved", "moved", "abstained"]
        columns = zip(
            self._prose.sentences,
            (self.tried.astype(int) + self.moved + 2 * self.abstained).tolist(),
            styles.tolist(),
            probabilities[:, task.target].tolist(),
            self.strengths.tolist(),
            self._list_candidates(),
            self._acceptabilities.tolist(),
            strict=True,
        )
        return [
            Sentence(
                span[1],
                span[2],
                self._splice(index, replacements.get(index, ())),
                statuses[status],
                names[style],
                None if math.isnan(probability) else probability,
                strength if math.isfinite(strength) else None,
                candidates,
                None if math.isnan(acceptability) else acceptability,
            )
            for index, (
                span,
                status,
                style,
                probability,
                strength,
                candidates,
                acceptability,
            ) in enumerate(columns)
        ]

    def build_results(self) -> list[Result]:
        texts, sentences = list(map(str, self._texts)), self._prose.sentences
        edits: list[list[Edit]] = [[] for _ in texts]
        for row, replacement in self._replacements.items():
            chunk = self._chunked.chunks[row]
            index = sentences[chunk.sentence][0]
            source = texts[index][chunk.start : chunk.end]
            edits[index] += find_edits(source, replacement.text, chunk.start)
        reports: list[list[Sentence]] = [[] for _ in texts]
        for (index, _, _), report in zip(sentences, self._build_reports(), strict=True):
            reports[index].append(report)
        return list(map(Result, texts, self.build_outputs(), edits, reports, strict=True))
