"""The extra ranking terms of fill-bart: a critic's logits, and cycle consistency."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Array

from sst_jax.batching import map_sentences
from sst_jax.data.tokens import Ragged
from sst_jax.methods.fill.editor import TrainedEditor
from sst_jax.methods.fill.fluency import Floats
from sst_jax.methods.fill.ranking import (
    MAX_LOG_ODDS,
    AlignedCandidates,
    Ranker,
    Terms,
    compute_class_log_odds,
)
from sst_jax.nn.bart import BartCritic
from sst_jax.nn.classifier import Params, Tokens


@jax.jit(static_argnums=0)
def _compute_logits(module: BartCritic, params: Params, tokens: Tokens) -> Array:
    return module.bind({"params": params}).compute_logits(tokens)


@dataclasses.dataclass(frozen=True)
class Critic:
    """Classifies corpus sentences by style. Its last class is the filler's rewrites."""

    module: BartCritic
    params: Params

    def compute_logits(self, sentences: Ragged) -> Floats:
        return map_sentences(
            lambda *args: _compute_logits(self.module, *args), self.params, sentences
        )


@dataclasses.dataclass(frozen=True)
class BartRanker(Ranker):
    critic: Critic
    editor: TrainedEditor

    def compute_model_terms(self, aligned: AlignedCandidates) -> Terms:
        (sentences, source, target), (rewrites, owners, *_), _ = aligned
        logits = self.critic.compute_logits(rewrites)
        return super().compute_model_terms(aligned) | {
            "verdict": compute_class_log_odds(logits[:, :-1], target[owners]).clip(
                -MAX_LOG_ODDS, MAX_LOG_ODDS
            ),
            "natural": np.logaddexp.reduce(logits[:, :-1], axis=1) - logits[:, -1],
            "cycle": self.editor.compute_log_probs(
                rewrites, sentences.take(owners), source[owners]
            ),
        }
