"""Corpus statistics for ranking: the likelihood, rarity and similarity of tokens."""

import dataclasses
import functools
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from sst_jax.batching import map_batches
from sst_jax.compilation import get_inference_dtype
from sst_jax.config import Config
from sst_jax.data.tokens import Ids, Ragged
from sst_jax.methods.fill.config import FillConfig
from sst_jax.nn.bart import BartGenerator
from sst_jax.nn.classifier import Params, Tokens
from sst_jax.nn.embeddings import insert_end_token
from sst_jax.nn.generator import EXTRA_TOKENS
from sst_jax.nn.language_model import LanguageModel
from sst_jax.store.weights import RATES, load_weights

Floats = NDArray[np.float32]
FluencyModule = LanguageModel | BartGenerator
_MAX_VECTOR_SIZE = 256


def get_max_length(config: Config) -> int:
    """Return the token count of the longest rewrite, including its end token."""
    return config.tokenizer.max_tokens + EXTRA_TOKENS + 1


def build_language_model(config: FillConfig, vocab_size: int, styles: int) -> LanguageModel:
    dtype = get_inference_dtype(config.precision)
    return LanguageModel(
        config.fluency.model, vocab_size, get_max_length(config), dtype, style_count=styles
    )


@jax.jit(static_argnums=0)
def _compute_token_nll(
    module: FluencyModule, params: Params, tokens: Tokens, styles: Array
) -> Array:
    return module.bind({"params": params}).compute_token_nll(
        insert_end_token(tokens[:, : module.max_length]), styles
    )


def normalize_rows(vectors: Floats) -> Floats:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-6)


@dataclasses.dataclass(frozen=True)
class Fluency:
    module: FluencyModule
    params: Params
    rates: Floats
    """The relative frequency of each token in each style."""

    def compute_token_nll(self, sentences: Ragged, styles: Ids) -> Floats:
        """Return -log p of each token and of the end token, padded with zeros.

        The result has one (rows, length) matrix for each column of `styles`.
        """

        def run(params: Params, rows: Ids, width: int) -> Array:
            return _compute_token_nll(self.module, params, sentences.pad(rows, width), styles[rows])

        lengths = sentences.lengths + 1
        token_nll = np.zeros((len(lengths), lengths.max(), styles.shape[1]), np.float32)
        for rows, part in map_batches(run, self.params, lengths, 64):
            token_nll[rows[rows >= 0], : part.shape[1]] = part[rows >= 0, : token_nll.shape[1]]
        return token_nll.transpose(2, 0, 1)

    @functools.cached_property
    def rarity(self) -> Floats:
        return -np.log(self.rates.mean(axis=0))

    @functools.cached_property
    def neutrality(self) -> Floats:
        """From 0 for a token of one style, to 1 for one that all use alike."""
        return self.rates.min(axis=0) / self.rates.max(axis=0)

    @functools.cached_property
    def semantic_vectors(self) -> Floats:
        """Unit token embeddings with style regressed out, so that antonyms are similar."""
        table, weights = np.asarray(self.params["tokens"]), np.sqrt(self.rates.mean(axis=0))
        features = np.log(np.concatenate([self.rates, np.full_like(self.rates[:1], np.e)])).T
        coefficients = np.linalg.lstsq(features * weights[:, None], table * weights[:, None])[0]
        residuals = table - features @ coefficients
        if residuals.shape[1] > _MAX_VECTOR_SIZE:  # A pretrained width would slow the ranking down.
            residuals = (
                residuals @ np.linalg.eigh(residuals.T @ residuals)[1][:, -_MAX_VECTOR_SIZE:]
            )
        return normalize_rows(residuals)

    @functools.cached_property
    def _weighted_vectors(self) -> Floats:
        return self.semantic_vectors * self.rarity[:, None] ** 2

    def embed_phrases(self, phrases: Ragged) -> Floats:
        """Return a unit vector for each row, weighted by rarity; zero for an empty row."""
        return normalize_rows(phrases.sum_lookups(self._weighted_vectors))


def load_fluency(directory: Path, module: FluencyModule, params: Params | None = None) -> Fluency:
    """`params` default to the weights that are saved in `directory`."""
    rates = load_weights(directory, RATES)["rates"]
    return Fluency(module, jax.device_put(params or load_weights(directory)), rates)
