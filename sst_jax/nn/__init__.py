"""Flax modules and pure functions on plain arrays and keys. docs/api.md is the reference."""

from sst_jax.config import ClassifierConfig, TransformerConfig
from sst_jax.data.tokens import END, PAD, SPECIALS, START
from sst_jax.nn.classifier import Classifier, TextCnn
from sst_jax.nn.decoding import Beams, DecoderState, beam_search
from sst_jax.nn.deletion import Deletion, compute_importance_scores, delete, word_numbers
from sst_jax.nn.embeddings import append_end_token
from sst_jax.nn.generator import Generator, sample_soft_rollout
from sst_jax.nn.relaxations import embed_soft_tokens, sample_gumbel_softmax

__all__ = [
    "END",
    "PAD",
    "SPECIALS",
    "START",
    "Beams",
    "Classifier",
    "ClassifierConfig",
    "DecoderState",
    "Deletion",
    "Generator",
    "TextCnn",
    "TransformerConfig",
    "append_end_token",
    "beam_search",
    "compute_importance_scores",
    "delete",
    "embed_soft_tokens",
    "sample_gumbel_softmax",
    "sample_soft_rollout",
    "word_numbers",
]
