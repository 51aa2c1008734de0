"""Autoencoders with one unit-length latent vector for each sentence."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from sst_jax.nn.classifier import Tokens
from sst_jax.nn.embeddings import Embeddings
from sst_jax.nn.encoder_decoder import EncoderDecoder
from sst_jax.nn.linear import Dense
from sst_jax.nn.packing import PADDED
from sst_jax.nn.rng import Rng
from sst_jax.nn.transformer import Memory

Latent = Float[Array, "*batch size"]


def normalize_vectors(vectors: Latent) -> Latent:
    return vectors * jax.lax.rsqrt(jnp.square(vectors).sum(axis=-1, keepdims=True) + 1e-12)


class Autoencoder(EncoderDecoder):
    """An encoder-decoder whose decoder is conditioned on a latent vector."""

    latent_size: int = dataclasses.field(kw_only=True)

    def encode_latent(
        self, source: Tokens, rng: Rng | None = None, capacity: int | None = None
    ) -> Latent:
        raise NotImplementedError

    def build_memory(self, latent: Latent, visible: Tokens, capacity: int | None = None) -> Memory:
        """Return what the decoder attends to, given `latent` and any `visible` tokens."""
        raise NotImplementedError

    def __call__(self, source: Tokens, visible: Tokens, target: Tokens) -> Array:
        latent = self.encode_latent(source)
        return self.decode_teacher_forced(self.build_memory(latent, visible), latent, target)


def _init_signs(_key: Array, shape: tuple[int, int], dtype: DTypeLike = jnp.float32) -> Array:
    """Ignores the key, so that the unbinding keys start equal to the binding keys."""
    return jax.random.rademacher(jax.random.key(0), shape, jnp.int32).astype(dtype)


class BottleneckAutoencoder(Autoencoder):
    """The decoder gets only the latent vector.

    Each state is multiplied by a key for its position before the sum, and multiplying by the same
    key recovers it approximately. So word order survives from the first step of training.
    """

    slot_count: int = dataclasses.field(kw_only=True)
    """The longest source, in tokens."""

    @nn.nowrap
    def make_embeddings(self) -> Embeddings:
        sizes = self.config.width, self.vocab_size, self.latent_size, self.max_length
        return Embeddings(*sizes, self.dtype)

    def setup(self) -> None:
        super().setup()
        shape = self.slot_count, self.latent_size
        self.binding = self.param("binding", _init_signs, shape)
        self.unbinding = self.param("unbinding", _init_signs, shape)
        self.widen = Dense(self.latent_size, self.dtype)
        self.narrow = Dense(self.config.width, self.dtype)
        self.slot_norm = nn.LayerNorm(dtype=self.dtype)

    def encode_latent(
        self, source: Tokens, rng: Rng | None = None, capacity: int | None = None
    ) -> Latent:
        states, mask, layout = self.run_encoder(source[:, : self.slot_count], rng, capacity)
        projected = layout.unpack(self.widen(states)) * mask[..., None]
        return normalize_vectors((projected * self.binding[: mask.shape[1]]).sum(axis=1))

    def build_memory(self, latent: Latent, visible: Tokens, capacity: int | None = None) -> Memory:
        slots = self.narrow(latent[:, None] * self.latent_size**0.5 * self.unbinding)
        states = self.slot_norm(slots + self.embeddings.positions[: self.slot_count])
        return self.decoder.project_memory(states, jnp.ones(states.shape[:2], jnp.int32), PADDED)
