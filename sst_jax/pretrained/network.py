"""The Flax module that is shared by all pretrained model families."""

from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sst_jax.config import TransformerConfig
from sst_jax.nn.linear import Dense, matmul
from sst_jax.nn.transformer import Hidden, Stack
from sst_jax.pretrained.rows import Rows


class Network(nn.Module):
    """A causal language model if it is pre-norm, like GPT-2; otherwise an encoder, like BERT."""

    config: TransformerConfig
    depth: int
    vocab_size: int
    max_length: int
    epsilon: float
    labels: tuple[str, ...] = ()
    pooling: Literal["relu", "tanh"] = "tanh"

    @property
    def causal(self) -> bool:
        return self.config.norm == "pre"

    def setup(self) -> None:
        width, zeros = self.config.width, nn.initializers.zeros
        self.tokens = self.param("tokens", zeros, (self.vocab_size, width))
        self.positions = self.param("positions", zeros, (self.max_length, width))
        self.embedding_norm = nn.LayerNorm(epsilon=self.epsilon)
        self.stack = Stack(self.config, self.depth, epsilon=self.epsilon)
        self.pool, self.head = Dense(width), Dense(len(self.labels))

    def compute_hidden_states(self, rows: Rows) -> Hidden:
        x = self.tokens[rows.tokens] + self.positions[rows.positions]
        slots = jnp.arange(x.shape[1])[:, None]
        mask = (rows.start[:, None] <= slots) & (slots < rows.end[:, None])
        return self.stack.apply_with_mask(x if self.causal else self.embedding_norm(x), mask)

    def compute_label_logits(self, rows: Rows) -> Float[Array, "rows slots labels"]:
        """Return logits for every slot. A sentence's logits are those of its first slot."""
        return self.head(getattr(nn, self.pooling)(self.pool(self.compute_hidden_states(rows))))

    def compute_token_nll(self, rows: Rows) -> Float[Array, "rows queries"]:
        """Return -log p(token | preceding tokens) for each query."""
        logits = matmul(self.compute_hidden_states(rows), self.tokens.T)
        slot = jnp.arange(len(logits))[:, None], rows.query_slots
        return jax.nn.logsumexp(logits, axis=-1)[slot] - logits[(*slot, rows.query_tokens)]
