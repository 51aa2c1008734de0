"""A small language model of each style."""

import dataclasses
from typing import Self

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from sst_jax.config import TransformerConfig
from sst_jax.data.tokens import PAD, START
from sst_jax.nn.classifier import Tokens
from sst_jax.nn.embeddings import Source, init_sinusoids
from sst_jax.nn.generator import Generator
from sst_jax.nn.linear import Dense, matmul
from sst_jax.nn.losses import cross_entropy
from sst_jax.nn.packing import PADDED, Layout, make_layout
from sst_jax.nn.rng import Rng
from sst_jax.nn.transformer import Hidden, Stack

_NORMALISER_LOSS_WEIGHT = 0.5


class SingleStackModel(nn.Module):
    """The token and position embeddings of a model with one Transformer stack."""

    config: TransformerConfig
    vocab_size: int
    max_length: int
    dtype: DTypeLike = jnp.float32
    remat: bool = False
    style_count: int = dataclasses.field(kw_only=True)

    def setup(self) -> None:
        width = self.config.width
        normal = nn.initializers.normal(width**-0.5)
        self.tokens = self.param("tokens", normal, (self.vocab_size, width))
        self.positions = self.param("positions", init_sinusoids, (self.max_length, width))

    def add_positions(self, vectors: Float[Array, "batch length width"]) -> Hidden:
        scaled = vectors * self.config.width**0.5
        return (scaled + self.positions[: vectors.shape[1]]).astype(self.dtype)


class LanguageModel(SingleStackModel):
    """A decoder that scores sentences cheaply.

    Only its last block depends on the style, so one pass serves all styles. It predicts its
    softmax's normaliser, so scoring needs one logit for each token.
    """

    @classmethod
    def for_generator(cls, config: TransformerConfig, generator: Generator) -> Self:
        """Return a model with the vocabulary, length, styles and numerics of `generator`."""
        sizes = generator.vocab_size, generator.max_length
        return cls(
            config, *sizes, generator.dtype, generator.remat, style_count=generator.style_count
        )

    def setup(self) -> None:
        super().setup()
        config, normal = self.config, nn.initializers.normal(1.0)
        self.stack = Stack(config, config.decoder_layers, True, self.dtype, remat=self.remat)
        self.widen = Dense(config.feed_forward, self.dtype)
        self.style = self.param("style", normal, (self.style_count, config.feed_forward))
        self.narrow = Dense(config.width, self.dtype)
        self.normaliser = Dense(1)

    def _run_stack(self, sentence: Source, rng: Rng | None, layout: Layout) -> Hidden:
        table, inputs = jnp.asarray(self.tokens), sentence[:, :-1]
        vectors = matmul(inputs, table) if sentence.ndim == 3 else table[inputs]
        start = jnp.broadcast_to(table[START], (len(sentence), 1, self.config.width))
        x = layout.pack(self.add_positions(jnp.concatenate([start, vectors], axis=1)))
        return self.stack(x, jnp.ones(sentence.shape[:2], int), None, rng, layout)

    def _apply_head(
        self, hidden: Hidden, token: Tokens, style: Array
    ) -> tuple[Array, Array, Array]:
        """The output vector, its logit for `token`, and the predicted log-sum-exp of its logits."""
        inner = nn.relu(self.widen(hidden) + self.style[style].astype(self.dtype))
        output = hidden + self.narrow(inner)
        logit = (output * self.tokens[token]).sum(axis=-1)
        return output, logit, self.normaliser(inner)[..., 0] + jnp.log(self.vocab_size)

    def _project(self, output: Hidden) -> Array:
        return matmul(output, self.tokens.astype(self.dtype).T).astype(jnp.float32)

    def compute_logits(
        self, sentence: Source, style: Int[Array, " batch"]
    ) -> Float[Array, "batch length vocab"]:
        """The logits at each position, given the token ids or soft tokens before it."""
        hidden = self._run_stack(sentence, None, PADDED)
        return self._project(self._apply_head(hidden, jnp.array(PAD), style[:, None])[0])

    def compute_token_nll(
        self, sentence: Tokens, styles: Int[Array, "batch conditions"]
    ) -> Float[Array, "batch length conditions"]:
        """-log p of each token under each of `styles`; 0 at padding. `sentence` includes END."""
        hidden = self._run_stack(sentence, None, PADDED)[:, :, None]
        _, logit, log_total = self._apply_head(hidden, sentence[..., None], styles[:, None])
        return (log_total - logit) * (sentence != PAD)[..., None]

    def __call__(
        self,
        sentence: Tokens,
        style: Int[Array, " batch"],
        rng: Rng | None = None,
        capacity: int | None = None,
    ) -> Float[Array, "batch length"]:
        """Each token's loss: its exact negative log-likelihood, plus the normaliser's error."""
        layout = make_layout(sentence != PAD, capacity)
        token, styles = layout.pack(sentence), jnp.broadcast_to(style[:, None], sentence.shape)
        hidden = self._run_stack(sentence, rng, layout)
        output, logit, log_total = self._apply_head(hidden, token, layout.pack(styles))
        nll = cross_entropy(self._project(output), token)
        return layout.unpack(nll + _NORMALISER_LOSS_WEIGHT * (nll + logit - log_total) ** 2)
