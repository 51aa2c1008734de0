"""Scoring the hypotheses of a beam search by style, content and fluency."""

import flax.struct
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from sst_jax.data.tokens import PAD
from sst_jax.losses.rewards import compute_ngram_overlap
from sst_jax.nn.classifier import Params, Tokens
from sst_jax.nn.deletion import compute_log_odds
from sst_jax.nn.embeddings import insert_end_token
from sst_jax.nn.generator import StyleWeights
from sst_jax.nn.language_model import LanguageModel
from sst_jax.nn.scorers import Scorer

_MAX_LOG_ODDS = 6.0
_UNIGRAM_WEIGHT = 0.5
_MAX_SURPRISAL = 9.0


@flax.struct.dataclass
class FluencyScorer:
    module: LanguageModel = flax.struct.field(pytree_node=False)
    params: Params
    token_rates: Float[ArrayLike, " vocab"]
    """The relative frequency of each token in the training set."""

    def score(self, tokens: Tokens, style: Int[Array, " batch"]) -> Float[Array, " batch"]:
        """Return the log-likelihood, less a part of the unigram log-likelihood.

        The likelihood alone favors short sentences, and the most frequent word of each style.
        """
        tokens = tokens[:, : self.module.max_length]
        bound = self.module.bind({"params": self.params})
        nll = bound.compute_token_nll(insert_end_token(tokens), style[:, None])[..., 0]
        surprisal = jnp.minimum(-jnp.log(self.token_rates), _MAX_SURPRISAL).at[PAD].set(0)
        return (_UNIGRAM_WEIGHT * surprisal[tokens] - nll).sum(axis=1)


@flax.struct.dataclass
class Ranker:
    """The weights are those of `TransferConfig`. A term whose weight is None is not compiled."""

    scorer: Scorer
    style_weight: ArrayLike
    margin_weight: ArrayLike = 0.0
    content_weight: ArrayLike | None = None
    fluency_weight: ArrayLike | None = None
    fluency: FluencyScorer | None = None

    def score(self, rewrites: Tokens, sources: Tokens, style: StyleWeights) -> Array:
        """Return the sum of the weighted terms for each row of `rewrites`."""
        logits, target = self.scorer.compute_logits(rewrites), style.argmax(axis=1)
        total = self.style_weight * (jax.nn.log_softmax(logits) * style).sum(axis=1)
        margins = compute_log_odds(logits[:, None], jnp.arange(style.shape[1]))
        total += self.margin_weight * jnp.vecdot(margins.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS), style)
        if self.content_weight is not None:
            # Scaled by the length, so that the cost of one edit does not depend on it.
            overlap = compute_ngram_overlap(rewrites, sources) * (sources != PAD).sum(axis=1)
            total += self.content_weight * overlap
        if self.fluency is not None and self.fluency_weight is not None:
            total += self.fluency_weight * self.fluency.score(rewrites, target)
        return total
