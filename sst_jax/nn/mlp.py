"""A multilayer perceptron that classifies latent vectors."""

import flax.linen as nn
from jaxtyping import Array, Float

from sst_jax.nn.autoencoder import Latent, normalize_vectors
from sst_jax.nn.linear import Dense
from sst_jax.nn.rng import Rng, dropout


class Mlp(nn.Module):
    """Depends only on a vector's direction, as the decoder does."""

    hidden: tuple[int, ...]
    class_count: int
    input_dropout: float = 0.0

    @nn.compact
    def __call__(self, latent: Latent, rng: Rng | None = None) -> Float[Array, "*batch classes"]:
        x = dropout(normalize_vectors(latent) * latent.shape[-1] ** 0.5, self.input_dropout, rng)
        for size in self.hidden:
            x = nn.silu(Dense(size)(x))
        return Dense(self.class_count)(x)
