"""The mapping between latent vectors, and its losses (Sun and Zhu, equations 9 and 10)."""

import dataclasses
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from sst_jax.methods.emb2emb.config import MappingConfig
from sst_jax.methods.latent.losses import LatentClassifier
from sst_jax.nn.autoencoder import Latent, normalize_vectors
from sst_jax.nn.classifier import Params
from sst_jax.nn.linear import Dense
from sst_jax.nn.mlp import Mlp
from sst_jax.nn.rng import PerExampleRng, sample_other_style
from sst_jax.training import parallel
from sst_jax.training.classifier import LabeledBatch
from sst_jax.training.task import LossTerms, WeightedLoss

_TARGET, _CLASSIFIER = range(2)
_MOMENTUM = 0.95


class Moments(NamedTuple):
    mean: Float[Array, " hidden"]
    variance: Float[Array, " hidden"]

    @classmethod
    def from_batch(cls, x: Float[Array, "batch hidden"], mask: Array) -> Moments:
        """Compute the moments of the rows in `mask`, over all devices."""
        weights = mask[:, None] / parallel.all_reduce_sum(mask.sum())
        mean = parallel.all_reduce_sum((weights * x).sum(axis=0))
        return cls(mean, parallel.all_reduce_sum((weights * (x - mean) ** 2).sum(axis=0)))


class OffsetNet(nn.Module):
    """W2 selu(W1 z + b), with a bias b for each target style."""

    size: int
    hidden: int
    style_count: int
    batch_norm: bool

    def setup(self) -> None:
        self.first = Dense(self.hidden)
        # Zero, so that the mapping starts as the identity.
        self.second = nn.Dense(self.size, kernel_init=nn.initializers.zeros)
        self.targets = self.param(
            "targets", nn.initializers.normal(1), (self.style_count, self.hidden)
        )
        if self.batch_norm:
            self.gain = self.param("gain", nn.initializers.ones, (self.hidden,))

    def project_latent(self, latent: Latent) -> Float[Array, "batch hidden"]:
        return self.first(latent * self.size**0.5)

    def __call__(self, latent: Latent, target: Int[Array, " batch"], moments: Moments) -> Latent:
        """Batch norm, if it is on, takes the `moments` of `project_latent`."""
        x = self.project_latent(latent)
        if self.batch_norm:
            x = self.gain * (x - moments.mean) * jax.lax.rsqrt(moments.variance + 1e-5)
        return self.second(nn.selu(x + self.targets[target])) * self.size**-0.5


@dataclasses.dataclass(frozen=True)
class MappingLoss:
    """A `LatentLossFn` that also returns batch norm's updated running moments."""

    mapping: OffsetNet
    classifier: LatentClassifier
    config: MappingConfig

    @property
    def discriminator(self) -> Mlp:
        return Mlp(self.config.discriminator, 1)

    def __call__(
        self,
        params: Params,
        classifier_params: Params,
        latent: Latent,
        batch: LabeledBatch,
        rng: PerExampleRng,
    ) -> tuple[LossTerms, Params]:
        config, weight, stop_gradient = self.config, batch.weight, jax.lax.stop_gradient
        target = sample_other_style(batch.style, self.mapping.style_count, rng.fold_in(_TARGET))
        mapping = self.mapping.bind({"params": params["mapping"]})
        moments = Moments.from_batch(mapping.project_latent(latent), weight > 0)
        mapped = normalize_vectors(latent + mapping(latent, target, moments))

        def compute_real_logit(discriminator_params: Params, vectors: Latent) -> Array:
            return self.discriminator.bind({"params": discriminator_params})(vectors)[:, 0]

        # One gradient trains both networks, since each loss treats the other one as a constant.
        discriminator = params["discriminator"]
        adversarial = nn.softplus(-compute_real_logit(stop_gradient(discriminator), mapped))
        discrimination = nn.softplus(-compute_real_logit(discriminator, latent))
        discrimination += nn.softplus(compute_real_logit(discriminator, stop_gradient(mapped)))
        style = self.classifier.compute_loss(
            classifier_params, mapped, target, rng.fold_in(_CLASSIFIER)
        )
        content = 1 - jnp.vecdot(mapped, latent)
        terms = {
            "style": WeightedLoss.from_values(style, weight, config.style_weight),
            "content": WeightedLoss.from_values(content, weight, 1 - config.style_weight),
            "adversarial": WeightedLoss.from_values(adversarial, weight, config.adversarial_weight),
            "discriminator": WeightedLoss.from_values(discrimination, weight),
        }
        if not self.mapping.batch_norm:
            return terms, {}
        running = optax.incremental_update(moments._asdict(), params["moments"], 1 - _MOMENTUM)
        return terms, {"moments": running}
