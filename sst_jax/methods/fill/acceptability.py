"""The estimated probability that a reader accepts a rewrite, by logistic regression."""

from collections.abc import Sequence

import numpy as np

from sst_jax.batching import classify
from sst_jax.data.tokens import Ids, Ragged
from sst_jax.methods.fill.config import FillConfig
from sst_jax.methods.fill.editor import TrainedEditor
from sst_jax.methods.fill.fluency import Floats
from sst_jax.methods.fill.ranking import MAX_LOG_ODDS, compute_class_log_odds
from sst_jax.methods.rewriting import TokenAdapter, TokenRewriter, TokenRewrites
from sst_jax.rewriter import Rewrites
from sst_jax.store.loaded import LoadedRun

# Fitted to model-labelled rewrites, as docs/rewriting.md describes.
_BIAS, _SCRIPT_WEIGHT, _STYLE_WEIGHT, _LENGTH_WEIGHT = 1.85, 0.48, 0.34, -0.18


def compute_acceptability(log_probs: Floats, style_log_odds: Floats, lengths: Ids) -> Floats:
    log_odds = (
        _BIAS
        + _SCRIPT_WEIGHT * log_probs
        + _STYLE_WEIGHT * style_log_odds.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
        + _LENGTH_WEIGHT * lengths
    )
    return np.exp(-np.logaddexp(0, -log_odds))


class EstimatingAdapter(TokenAdapter):
    def __init__(
        self, run: LoadedRun, config: FillConfig, rewriter: TokenRewriter, editor: TrainedEditor
    ) -> None:
        super().__init__(run, config, rewriter, editor.module)
        self._editor = editor

    def _compute_log_probs(self, sources: Ragged, outputs: Ragged, target: Ids) -> Floats:
        scripts = self._editor.encoding.encode_targets(sources, outputs)
        log_probs = self._editor.compute_log_probs(sources, scripts, target)
        # A rewrite with too many edits for one script has an empty one.
        return np.where(scripts.lengths > 0, log_probs, -np.inf)

    def _build_rewrites(self, sentences: Ragged, target: Ids, result: TokenRewrites) -> Rewrites:
        rewrites = super()._build_rewrites(sentences, target, result)

        def estimate_acceptability(rows: Ids, texts: Sequence[str]) -> Floats:
            sources, outputs = sentences.take(rows), self.processor.encode_lines(texts)
            log_probs = np.full(len(rows), np.nan, np.float32)
            if result.log_probs is not None:
                # The text layer may have repaired the search's rewrite, or selected another.
                pairs = zip(rows.tolist(), texts, strict=True)
                is_same = np.array([rewrites.texts[row] == text for row, text in pairs])
                log_probs[is_same] = result.log_probs[rows[is_same]]
            if len(unscored := np.flatnonzero(np.isnan(log_probs))):
                batch = sources.take(unscored), outputs.take(unscored), target[rows[unscored]]
                log_probs[unscored] = self._compute_log_probs(*batch)
            logits = classify(self.token_rewriter.scorer, outputs)
            style_log_odds = compute_class_log_odds(logits, target[rows])
            return compute_acceptability(log_probs, style_log_odds, sources.lengths)

        return rewrites._replace(estimate_acceptability=estimate_acceptability)
