"""Rewriting with an editor that was trained on pairs."""

import dataclasses

import numpy as np

from sst_jax.batching import classify
from sst_jax.methods.fill.config import PairedConfig, SearchConfig
from sst_jax.methods.fill.editor import TrainedEditor
from sst_jax.methods.fill.proposals import filter_new_candidates, make_unmasked_inputs
from sst_jax.methods.fill.ranking import TransferBatch, compute_class_log_odds
from sst_jax.methods.fill.search import EditRewriter
from sst_jax.methods.fill.tagger import TrainedTagger
from sst_jax.methods.rewriting import Candidates
from sst_jax.nn.scorers import Scorer


@dataclasses.dataclass(frozen=True)
class PairedRewriter(EditRewriter):
    editor: TrainedEditor
    scorer: Scorer
    settings: PairedConfig
    tagger: TrainedTagger | None = None

    def _search(self, batch: TransferBatch, options: SearchConfig) -> Candidates:
        """Rank by the editor's log-probability, and the classifier's of the target style."""
        sentences, _, target = batch
        proposals = self.editor.propose_rewrites(
            make_unmasked_inputs(sentences), target, options.beams, options.strength
        )
        candidates = filter_new_candidates(
            proposals, sentences, max_growth=self.editor.module.max_length
        )
        if options.strength == 1:  # Otherwise the scores include a penalty on the end token.
            candidates = candidates._replace(log_probs=candidates.scores)
        if not options.ranks or not len(candidates.sentence):
            return candidates
        logits = classify(self.scorer, candidates.tokens)
        style_nll = np.logaddexp(0, -compute_class_log_odds(logits, target[candidates.sentence]))
        weight = self.settings.style * options.strength
        return candidates._replace(scores=candidates.scores - weight * style_nll)
