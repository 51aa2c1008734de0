"""Ranking rewrites by style, by the size of their edits, and by fluency."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from sst_jax.batching import classify
from sst_jax.data.tokens import PAD, BoolArray, Ids, Ragged, Tokenizer
from sst_jax.methods.fill.config import Ranking, SearchConfig
from sst_jax.methods.fill.fluency import Floats, Fluency
from sst_jax.methods.fill.scripts import Alignment, align
from sst_jax.methods.rewriting import Candidates
from sst_jax.nn.scorers import Scorer

MAX_LOG_ODDS = 6.0
"""A classifier's log-odds are clipped to this magnitude."""
_COMMON_RARITY, _RARE_RARITY = 4.5, 7.0
"""The rarity of a word such as "very", and of one such as "horrible"."""
_NLL_TOLERANCE = 1.0
"""A change in a token's negative log-likelihood up to this many nats is ignored."""
Terms = dict[str, Floats]
"""By the name of its weight in `Ranking`: the value of a term for each rewrite."""


class TransferBatch(NamedTuple):
    """Sentences, with the source style and target style of each."""

    sentences: Ragged
    source: Ids
    target: Ids


class AlignedCandidates(NamedTuple):
    batch: TransferBatch
    candidates: Candidates
    changes: Alignment


class FluencyScores(NamedTuple):
    """The language model's scores: `gains` for each rewrite, and the others for each token."""

    gains: Floats
    nll_increases: Floats
    source_log_ratios: Floats


def compute_class_log_odds(logits: Floats, labels: Ids) -> Floats:
    """Return the log-odds of each row's class in `labels`."""
    is_label = np.arange(logits.shape[1]) == labels[:, None]
    return logits[is_label] - np.logaddexp.reduce(np.where(is_label, -np.inf, logits), axis=1)


@dataclasses.dataclass(frozen=True)
class Ranker:
    weights: Ranking
    scorer: Scorer
    fluency: Fluency
    tokenizer: Tokenizer
    style_marks: str
    """The punctuation marks that belong to the styles, and cost no more than words."""

    @functools.cached_property
    def _costs(self) -> Floats:
        """For each token: 1, its rarity if it has no style, and whether it is a neutral mark."""
        content = (self.fluency.rarity - _COMMON_RARITY).clip(0) * self.fluency.neutrality
        spellings = (piece.decode(errors="ignore") for piece in self.tokenizer.pieces)
        style_marks = set(self.style_marks)
        marks = [not any(map(str.isalnum, s)) and style_marks.isdisjoint(s) for s in spellings]
        return np.stack([np.ones_like(content), content, np.array(marks, np.float32)])

    def _align_candidates(self, batch: TransferBatch, candidates: Candidates) -> AlignedCandidates:
        old, new = (
            batch.sentences.take(candidates.sentence).to_padded(),
            candidates.tokens.to_padded(),
        )
        return AlignedCandidates(batch, candidates, align(old, new, self.tokenizer.starts_word))

    def _compute_cheap_terms(self, aligned: AlignedCandidates, strength: float) -> Terms:
        fluency, (batch, candidates, (removed, added)) = self.fluency, aligned
        old, new = (
            batch.sentences.take(candidates.sentence).to_padded(),
            candidates.tokens.to_padded(),
        )
        odds = compute_class_log_odds(
            classify(self.scorer, candidates.tokens), batch.target[candidates.sentence]
        )
        removed_tokens, added_tokens = (
            Ragged.from_padded(old * removed),
            Ragged.from_padded(new * added),
        )
        size, content, marks = (
            removed_tokens.sum_lookups(cost) + added_tokens.sum_lookups(cost)
            for cost in self._costs
        )
        rows, columns = np.nonzero(
            added & (fluency.rarity[new] > _COMMON_RARITY) & self.tokenizer.starts_word[new]
        )
        is_repeated = (new[rows] == new[rows, columns, None]).sum(axis=1) > 1
        return {
            "style": -np.logaddexp(0, -odds),
            "margin": strength * odds.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS),
            "editor": candidates.scores,
            "likeness": np.vecdot(
                fluency.embed_phrases(removed_tokens), fluency.embed_phrases(added_tokens)
            ),
            "length": (added_tokens.lengths - removed_tokens.lengths)
            .clip(None, 1)
            .astype(np.float32),
            "size": -size / strength,
            "content": -content / strength,
            "punctuation": -marks / strength,
            "stock": -added_tokens.sum_lookups(
                (_RARE_RARITY - fluency.rarity).clip(0) * (1 - fluency.neutrality)
            ),
            "repeats": -np.bincount(rows, is_repeated, len(new)).astype(np.float32),
        }

    def _score_fluency(self, aligned: AlignedCandidates) -> FluencyScores:
        (sentences, source, target), candidates, (removed, added) = aligned
        owners, count = candidates.sentence, len(sentences)
        styles = np.stack([target, source], axis=1)[np.concatenate([np.arange(count), owners])]
        target_nll, source_nll = self.fluency.compute_token_nll(
            Ragged.concatenate([sentences, candidates.tokens]), styles
        )
        before, after, source_nll = source_nll[owners], target_nll[count:], source_nll[count:]

        def mask_kept_tokens(lengths: Ids, changed: BoolArray) -> BoolArray:
            """The mask includes the end token."""
            mask = np.arange(after.shape[1]) <= lengths[:, None]
            mask[np.nonzero(changed)] = False
            return mask

        is_kept, increases = (
            mask_kept_tokens(candidates.tokens.lengths, added),
            np.zeros_like(after),
        )
        increases[is_kept] = (
            after[is_kept] - before[mask_kept_tokens(sentences.lengths[owners], removed)]
        )
        gains = (before - after).sum(axis=1)
        return FluencyScores(
            gains,
            (increases - _NLL_TOLERANCE).clip(0),
            (after - source_nll - _NLL_TOLERANCE / 2).clip(0),
        )

    def compute_model_terms(self, aligned: AlignedCandidates) -> Terms:
        gains, nll_increases, source_log_ratios = self._score_fluency(aligned)
        return {
            "fluency": gains,
            "jolt": -nll_increases.sum(axis=1),
            "residue": -source_log_ratios.sum(axis=1),
        }

    def compute_token_costs(self, batch: TransferBatch, candidates: Candidates) -> Floats:
        """Return the fluency cost of each token. The last token's includes the end token's."""
        new, (_, nll_increases, source_log_ratios) = (
            candidates.tokens.to_padded(),
            self._score_fluency(self._align_candidates(batch, candidates)),
        )
        costs = self.weights.jolt * nll_increases + self.weights.residue * source_log_ratios
        rows, lengths = np.arange(len(new)), candidates.tokens.lengths
        costs[rows, lengths - 1] += costs[rows, lengths]
        return costs[:, : new.shape[1]] * (new != PAD)

    def _sum_terms(self, terms: Terms) -> Floats:
        return np.sum([getattr(self.weights, name) * x for name, x in terms.items()], axis=0)

    def __call__(
        self, batch: TransferBatch, candidates: Candidates, options: SearchConfig
    ) -> Candidates:
        """Return each sentence's shortlist, scored with all terms."""
        aligned = self._align_candidates(batch, candidates)
        score = self._sum_terms(self._compute_cheap_terms(aligned, options.strength))
        rows = candidates._replace(scores=score).find_best_rows(options.shortlist)
        candidates, changes = candidates.take(rows), Alignment(*(x[rows] for x in aligned.changes))
        model_terms = self.compute_model_terms(AlignedCandidates(batch, candidates, changes))
        return candidates._replace(
            scores=(score[rows] + self._sum_terms(model_terms)).astype(np.float32)
        )
