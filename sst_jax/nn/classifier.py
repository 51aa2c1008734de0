"""Style classifiers: Kim's convolutional network, or any module behind an embedding table."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from sst_jax.config import ClassifierConfig
from sst_jax.data.tokens import SPECIALS
from sst_jax.nn.linear import matmul
from sst_jax.nn.relaxations import embed_soft_tokens
from sst_jax.nn.rng import Rng, dropout

Params = Any
Tokens = Int[Array, "batch length"]
Embedded = Float[Array, "batch length width"]
StyleLogits = Float[Array, "batch styles"]


def _convolve(embedded: Array, taps: list[Array]) -> Float[Array, "batch windows filters"]:
    """A full convolution: every window that overlaps the row, zero-padded at both ends."""
    length, size = embedded.shape[1], len(taps)
    padded = jnp.pad(embedded, ((0, 0), (size - 1, size - 1), (0, 0)))
    windows = jnp.concatenate([padded[:, j : j + length + size - 1] for j in range(size)], axis=-1)
    return matmul(windows, jnp.concatenate(taps))


def group_by_window(taps: list[Array], windows: tuple[int, ...]) -> list[list[Array]]:
    """Group the taps of all filters by window size."""
    remaining = iter(taps)
    return [list(itertools.islice(remaining, size)) for size in windows]


class Classifier(nn.Module):
    """An embedding table and a network on its output, so that it can classify soft tokens too."""

    config: ClassifierConfig
    vocab_size: int
    style_count: int
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        shape = self.vocab_size, self.config.width
        self.tokens = self.param("tokens", nn.initializers.normal(0.1), shape)

    def get_embedding_table(self) -> Float[Array, "vocab width"]:
        """The rows of the special tokens, padding among them, are zeros."""
        is_word = jnp.arange(self.vocab_size)[:, None] >= SPECIALS
        return jnp.where(is_word, self.tokens, 0).astype(self.dtype)

    def __call__(self, tokens: Array, rng: Rng | None = None) -> StyleLogits:
        """Classify token ids (batch, length) or soft tokens (batch, length, vocab).

        `rng`, a JAX key, enables dropout.
        """
        table = self.get_embedding_table()
        embedded = embed_soft_tokens(tokens, table) if tokens.ndim == 3 else table[tokens]
        return self.classify_embeddings(embedded, rng)

    def classify_embeddings(self, embedded: Embedded, rng: Rng | None = None) -> StyleLogits:
        """`embedded` is zero at padding."""
        raise NotImplementedError


class CustomClassifier(Classifier):
    """`make_module(style_count)` maps embeddings and a padding mask to logits."""

    make_module: Callable[[int], nn.Module] = dataclasses.field(kw_only=True)

    @nn.compact
    def classify_embeddings(self, embedded: Embedded, rng: Rng | None = None) -> StyleLogits:
        # The first position always counts, so that a mean over an empty row is not 0 / 0.
        mask = (embedded != 0).any(axis=-1).at[:, 0].set(True)
        return self.make_module(self.style_count)(embedded, mask).astype(jnp.float32)


class TextCnn(Classifier):
    """Convolutions over token embeddings, a maximum over positions, and a linear layer.

        logits = W relu(max_t relu(conv(embeddings)[t]) + bias) + b

    The maximum always includes a window of zeros, so padding does not change the result.

    Attributes:
        config: The embedding width, the window sizes and the number of filters.
        vocab_size: The number of token ids, the four special ones included.
        style_count: The number of classes.
        dtype: The dtype of activations.

    Example:
        >>> import jax
        >>> classifier = TextCnn(ClassifierConfig(width=4, filters=4), vocab_size=20, style_count=2)
        >>> tokens = jnp.array([[5, 6, 7, 0]])
        >>> variables = jax.jit(classifier.init)(jax.random.key(0), tokens)
        >>> jax.jit(classifier.apply)(variables, tokens).shape
        (1, 2)

    References:
        Kim, Convolutional Neural Networks for Sentence Classification, EMNLP 2014.
    """

    def setup(self) -> None:
        super().setup()
        config = self.config
        shape = (sum(config.windows), config.width, config.filters)
        self.taps = self.param("taps", nn.initializers.normal(config.width**-0.5), shape)
        feature_count = len(config.windows) * config.filters
        self.bias = self.param("bias", nn.initializers.zeros, (feature_count,))
        self.head = nn.Dense(self.style_count)

    def classify_embeddings(self, embedded: Embedded, rng: Rng | None = None) -> StyleLogits:
        filters = group_by_window(list(self.taps.astype(self.dtype)), self.config.windows)
        maxima = [_convolve(embedded, taps).max(axis=1) for taps in filters]
        features = nn.relu(nn.relu(jnp.concatenate(maxima, axis=-1)) + self.bias)
        return self.head(dropout(features, self.config.dropout, rng))
