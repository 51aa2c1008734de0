"""Rewriting with FGIM on BART: the decoder sees the sentence, with gaps for its style words."""

from functools import partial

from sst_jax.batching import run_deletion
from sst_jax.data.tokens import Ids, Ragged
from sst_jax.methods.fgim import rewriter as fgim
from sst_jax.methods.fgim_bart.config import GappedDescentConfig
from sst_jax.methods.latent.rewriter import LatentRewriter


class MaskedSourceRewriter(LatentRewriter):
    def get_context(self, sentences: Ragged, source: Ids, options: GappedDescentConfig) -> Ragged:
        units = self.tokenizer.starts_word
        rounds, _ = run_deletion(self.scorer, sentences, source, units, options.alpha, options.beta)
        return sentences.with_gaps(rounds.values > 0)


list_stages = fgim.list_stages
load_rewriter = partial(fgim.load_rewriter, rewriter_class=MaskedSourceRewriter)
