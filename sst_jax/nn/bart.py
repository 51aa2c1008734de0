"""Models on BART's weights: a generator, a classifier and an autoencoder."""

import dataclasses
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from sst_jax.config import TransformerConfig
from sst_jax.data.tokens import GAP, PAD
from sst_jax.nn.autoencoder import Autoencoder, Latent, normalize_vectors
from sst_jax.nn.classifier import Tokens
from sst_jax.nn.embeddings import BartEmbeddings
from sst_jax.nn.encoder_decoder import run_encoder
from sst_jax.nn.generator import Generator
from sst_jax.nn.linear import Dense
from sst_jax.nn.losses import cross_entropy
from sst_jax.nn.rng import Rng
from sst_jax.nn.transformer import Memory, Stack

MARKER_COUNT = 2
"""The special tokens around a source, and before a target."""


class BartGenerator(Generator):
    """With a `style_count` of 0, this is the pretrained model."""

    @nn.nowrap
    def make_embeddings(self) -> BartEmbeddings:
        sizes = self.config.width, self.vocab_size, self.style_count, self.max_length
        return BartEmbeddings(*sizes, self.dtype)

    def _compute_nll(self, sentence: Tokens, style: Array, memory: Memory) -> Array:
        logits = self.decode_teacher_forced(memory, nn.one_hot(style, self.style_count), sentence)
        return cross_entropy(logits, sentence) * (sentence != PAD)

    def compute_token_nll(self, sentence: Tokens, styles: Array) -> Array:
        """As `LanguageModel.compute_token_nll`, with one mask token as the source."""
        memory = self.encode(jnp.full((1, 1), GAP))
        memory = jax.tree.map(lambda x: x.repeat(len(sentence), axis=0), memory)
        return jnp.stack([self._compute_nll(sentence, style, memory) for style in styles.T], -1)


class BartCritic(nn.Module):
    """BART's encoder under a linear head, with one class for each style and one more."""

    config: TransformerConfig
    vocab_size: int
    max_length: int
    dtype: DTypeLike = jnp.float32
    remat: bool = False
    style_count: int = dataclasses.field(kw_only=True)

    def setup(self) -> None:
        config = self.config
        self.embeddings = BartEmbeddings(
            config.width, self.vocab_size, 0, self.max_length, self.dtype
        )
        nn.share_scope(self, self.embeddings)
        self.encoder = Stack(config, config.encoder_layers, dtype=self.dtype, remat=self.remat)
        self.head = Dense(self.style_count + 1)

    def compute_logits(self, sentence: Tokens, capacity: int | None = None) -> Array:
        encoded = run_encoder(self.embeddings, self.encoder, sentence, None, capacity)
        return self.head(encoded.compute_mean())


def _init_identity(_key: Array, shape: tuple[int, int], dtype: DTypeLike = jnp.float32) -> Array:
    return jnp.eye(*shape, dtype=dtype)


class BartAutoencoder(Autoencoder):
    """Sun and Zhu's equations 4 to 8. W in equation 5 is `squeeze` followed by `expand`, and the
    vector between the two is the one that is classified and edited."""

    combine: Literal["addition", "gating"] = "addition"

    @nn.nowrap
    def make_embeddings(self) -> BartEmbeddings:
        return BartEmbeddings(self.config.width, self.vocab_size, 0, self.max_length, self.dtype)

    def setup(self) -> None:
        super().setup()
        width = self.config.width
        # The mean and standard deviation of `pool_states`, which varies little around 1/2.
        self.centre = self.param("centre", nn.initializers.zeros, (width,))
        self.spread = self.param("spread", nn.initializers.ones, (width,))
        self.squeeze = Dense(self.latent_size, self.dtype)
        # Zero, so that the decoder starts on the states that it was pretrained on.
        self.expand = nn.Dense(width, kernel_init=nn.initializers.zeros)
        self.gate = nn.Dense(width, kernel_init=_init_identity, dtype=self.dtype)

    def pool_states(self, source: Tokens, capacity: int | None = None) -> Array:
        """Equation 4: the sigmoid of the mean state."""
        return nn.sigmoid(self.run_encoder(source, None, capacity).compute_mean())

    def encode_latent(
        self, source: Tokens, rng: Rng | None = None, capacity: int | None = None
    ) -> Latent:
        standardized = (self.pool_states(source, capacity) - self.centre) / self.spread
        return normalize_vectors(self.squeeze(standardized).astype(jnp.float32))

    def build_memory(self, latent: Latent, visible: Tokens, capacity: int | None = None) -> Memory:
        states, mask, layout = self.run_encoder(visible, None, capacity)
        offset = self.expand(latent * self.latent_size**0.5)[:, None]
        combined = states + layout.pack(offset * mask[..., None]).astype(self.dtype)  # equation 6
        if self.combine == "gating":
            # Equation 7, doubled so that a gate of 1/2 leaves a state unchanged.
            combined = states * 2 * nn.sigmoid(self.gate(combined))
        return self.decoder.project_memory(combined, mask, layout)
