"""Token and position embeddings of the encoder-decoder models.

A model shares its scope with its embeddings, so their parameters are at the model's top level.
"""

from collections.abc import Callable, Sequence

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from sst_jax.data.tokens import END, PAD, START
from sst_jax.nn.linear import GradientTap, matmul
from sst_jax.nn.relaxations import embed_soft_tokens
from sst_jax.nn.transformer import Hidden

Source = Int[Array, "batch length"] | Float[Array, "batch length vocab"]
"""Token ids, or soft tokens."""
Condition = Float[Array, "batch size"]
"""What the decoder's prefix encodes: weights over styles, or a latent vector."""
PREFIX_LENGTH = 2
"""The number of decoder positions before the first target token."""


def init_sinusoids(_key: Array, shape: tuple[int, int], _dtype: DTypeLike = jnp.float32) -> Array:
    """Initialise learned positions, so that relative offsets are easy to attend to at once."""
    length, width = shape
    angles = np.arange(length)[:, None] / 100 ** (np.arange(width) // 2 * 2 / width)
    return jnp.asarray(np.sin(angles + np.arange(width) % 2 * np.pi / 2), jnp.float32)


def insert_end_token(tokens: Int[Array, "batch length"]) -> Int[Array, "batch length"]:
    """Write END at each row's first padding position. A row without padding is unchanged."""
    lengths = (tokens != PAD).sum(axis=1)
    return jnp.where(jnp.arange(tokens.shape[1]) == lengths[:, None], END, tokens)


def append_end_token(tokens: Int[Array, "batch length"]) -> Int[Array, "batch length+1"]:
    """Add a column, and write END after each row's last token."""
    return insert_end_token(jnp.pad(tokens, ((0, 0), (0, 1))))


class Embeddings(nn.Module):
    """One token table for the encoder, the decoder and the output projection.

    The decoder's prefix is the embedded condition and a start token, neither with a position.
    """

    width: int
    vocab_size: int
    condition_size: int
    max_length: int
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        normal = nn.initializers.normal(self.width**-0.5)
        self.tokens = self._create_table("tokens", normal, (self.vocab_size, self.width))
        self.style = self._create_table("style", normal, (self.condition_size, self.width))
        self.positions = self._create_table(
            "positions", init_sinusoids, (self.max_length, self.width)
        )

    @nn.nowrap
    def _create_table(
        self, name: str, init_fn: Callable[..., Array], shape: Sequence[int]
    ) -> Array:
        """A JAX array even if the parameter is a NumPy array, which tracers cannot index."""
        return jnp.asarray(self.param(name, init_fn, shape))

    def mark_source(self, source: Source) -> tuple[Source, int]:
        """Return the encoder's input, and how many marker tokens were added to each row."""
        return source, 0

    def embed_source(self, source: Source) -> Hidden:
        is_soft = source.ndim == 3
        vectors = embed_soft_tokens(source, self.tokens) if is_soft else self.tokens[source]
        return self.add_positions(vectors, jnp.arange(source.shape[1]))

    def add_positions(self, vectors: Array, positions: Array | None) -> Array:
        """`positions` is None for the decoder's prefix."""
        scaled = vectors * self.width**0.5
        embedded = scaled if positions is None else scaled + self.positions[positions]
        return embedded.astype(self.dtype)

    def embed_prefix(self, condition: Condition) -> Hidden:
        embedded = condition @ self.style
        start = jnp.broadcast_to(self.tokens[START], embedded.shape)
        return self.add_positions(jnp.stack([embedded, start], axis=1), None)

    def embed_target(self, tokens: Array, positions: Array) -> Array:
        """`tokens` holds ids, or soft tokens if it has a floating-point dtype."""
        if not jnp.issubdtype(tokens.dtype, jnp.floating):
            return self.add_positions(self.tokens[tokens], positions)
        tap: GradientTap | None = self.get_variable("taps", "tokens")
        vectors = matmul(tokens.astype(self.dtype), self.tokens.astype(self.dtype), tap)
        return self.add_positions(vectors, positions)

    def compute_logits(self, hidden: Array) -> Array:
        tap: GradientTap | None = self.get_variable("taps", "logits")
        return matmul(hidden, self.tokens.astype(self.dtype).T, tap).astype(jnp.float32)


class BartEmbeddings(Embeddings):
    """BART's: separate, normalised positions for each side, and the prefix END, START.

    With a `condition_size`, the embedded condition is added to the prefix's start token.
    """

    def setup(self) -> None:
        zeros, shape = nn.initializers.zeros, (self.max_length + PREFIX_LENGTH, self.width)
        self.tokens = self._create_table("tokens", zeros, (self.vocab_size, self.width))
        self.source_positions = self._create_table("source_positions", zeros, shape)
        self.positions = self._create_table("positions", zeros, shape)
        self.source_norm = nn.LayerNorm(epsilon=1e-5, dtype=self.dtype)
        self.target_norm = nn.LayerNorm(epsilon=1e-5, dtype=self.dtype)
        if self.condition_size:
            self.style = self._create_table("style", zeros, (self.condition_size, self.width))

    def mark_source(self, source: Source) -> tuple[Source, int]:
        marked = append_end_token(source[:, : self.max_length])
        return jnp.pad(marked, ((0, 0), (1, 0)), constant_values=START), 2

    def embed_source(self, source: Source) -> Hidden:
        return self.source_norm(self.tokens[source] + self.source_positions[: source.shape[1]])

    def add_positions(self, vectors: Array, positions: Array | None) -> Array:
        indices = jnp.arange(PREFIX_LENGTH) if positions is None else positions + PREFIX_LENGTH
        return self.target_norm(vectors + self.positions[indices])

    def embed_prefix(self, condition: Condition) -> Hidden:
        prefix = self.tokens[jnp.tile(jnp.array([END, START]), (len(condition), 1))]
        if self.condition_size:
            prefix = prefix.at[:, 1].add(condition @ self.style)
        return self.add_positions(prefix, None)
