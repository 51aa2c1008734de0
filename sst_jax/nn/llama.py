"""A decoder-only language model of the Llama architecture."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from sst_jax.config import TransformerConfig
from sst_jax.nn.classifier import Tokens
from sst_jax.nn.linear import multiply_weights
from sst_jax.nn.transformer import Cache, Hidden, LlamaOptions, Memory, Stack


class Llama(nn.Module):
    """Token embeddings, a causal `Stack`, and an output table that may be the embeddings."""

    config: TransformerConfig
    options: LlamaOptions
    vocab_size: int
    epsilon: float = 1e-5
    ties_embeddings: bool = True
    dtype: DTypeLike = jnp.bfloat16
    remat: bool = False

    def setup(self) -> None:
        config, normal = self.config, nn.initializers.normal(0.02)
        shape = self.vocab_size, config.width
        self.tokens = jnp.asarray(self.param("tokens", normal, shape))
        self.output = self.tokens if self.ties_embeddings else self.param("output", normal, shape)
        self.stack = Stack(
            config, config.decoder_layers, True, self.dtype, self.epsilon, self.remat, self.options
        )

    def embed_tokens(self, tokens: Tokens) -> Hidden:
        return self.tokens[tokens].astype(self.dtype)

    def compute_logits(self, hidden: Array, token_ids: Array | None = None) -> Array:
        """Return the logits of all tokens, or of `token_ids`."""
        table = self.output if token_ids is None else jnp.asarray(self.output)[token_ids]
        return multiply_weights(hidden, table, 0, jnp.float32)

    def __call__(self, tokens: Tokens) -> Float[Array, "batch length vocab"]:
        """Return the logits of the token after each of `tokens`, which are padded on the right."""
        return self.compute_logits(self.stack(self.embed_tokens(tokens), jnp.ones_like(tokens)))

    def init_cache(self, row_count: int, length: int) -> Cache:
        """Return an empty cache with one length for each row."""
        return self.stack.init_cache(row_count, length)._replace(length=jnp.zeros(row_count, int))

    def encode_prefix(self, tokens: Int[Array, " length"], token_count: Array) -> Memory:
        """Return the keys and values of the first `token_count` of `tokens`, for `extend`."""
        empty = self.stack.init_cache(1, len(tokens))
        _, cache = self.stack.extend(self.embed_tokens(tokens[None]), empty)
        return Memory(cache.layers, (jnp.arange(len(tokens))[None] < token_count).astype(int))

    def extend(
        self, tokens: Tokens, cache: Cache, prefix: Memory
    ) -> tuple[Float[Array, "batch length vocab"], Cache]:
        """Like a call, for `tokens` that follow the shared `prefix` and each row of `cache`."""
        hidden, cache = self.stack.extend(self.embed_tokens(tokens), cache, prefix=prefix)
        return self.compute_logits(hidden), cache
