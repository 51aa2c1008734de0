"""The denoising loss of an autoencoder, and the loss of a classifier of its vectors."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sst_jax.data.tokens import PAD, SPECIALS
from sst_jax.methods.latent.config import LatentClassifierConfig, LatentConfig
from sst_jax.methods.latent.stored import merge_params
from sst_jax.nn.autoencoder import Autoencoder, Latent, normalize_vectors
from sst_jax.nn.classifier import Params, Tokens
from sst_jax.nn.deletion import compute_log_odds
from sst_jax.nn.losses import cross_entropy
from sst_jax.nn.mlp import Mlp
from sst_jax.nn.rng import PerExampleRng, sample_other_style
from sst_jax.training.pairs import PackedCapacity, compute_reconstruction_loss
from sst_jax.training.task import LossTerms, StepContext, WeightedLoss

_ACTIONS, _REPLACEMENTS, _INSERTION, _ENCODER, _NOISE, _DECODER, _CLASSIFIER = range(7)
_RESTYLED, _OTHER_STYLE, _MARKERS, _SHIFT = range(7, 11)


class Batch(NamedTuple):
    source: Tokens
    """The tokens that the decoder reads in addition to the latent vector."""
    target: Tokens
    """The whole sentence, with its end token."""
    style: Int[Array, " batch"]
    weight: Float[Array, " batch"]
    example: Int[Array, " batch"]
    capacity: PackedCapacity


def corrupt_tokens(
    sentence: Tokens, pool: Int[Array, " tokens"], config: LatentConfig, rng: PerExampleRng
) -> Tokens:
    """Remove the end token, drop and replace random tokens, and insert at most one from `pool`."""
    length, is_text = sentence.shape[1], sentence >= SPECIALS
    action, positions = rng.fold_in(_ACTIONS).uniform(length), jnp.arange(length)
    pool_indices = (rng.fold_in(_REPLACEMENTS).uniform(length) * len(pool)).astype(jnp.int32)
    replacements = pool[pool_indices % len(pool)]
    tokens = jnp.where(is_text & (action < 1 - config.replace), sentence, replacements)
    # The inserted token takes the end token's slot, and sorting then moves it to its position.
    insert_sample, position_sample = rng.fold_in(_INSERTION).uniform(2).T[..., None]
    inserted = (sentence != PAD) & ~is_text & (insert_sample < config.insert)
    insert_position = position_sample * (is_text.sum(axis=1, keepdims=True) + 1) - 1
    kept = (is_text & (action > config.drop)) | inserted
    sort_keys = jnp.where(kept, jnp.where(inserted, insert_position, positions), length)
    return jnp.take_along_axis(jnp.where(kept, tokens, PAD), jnp.argsort(sort_keys, axis=1), axis=1)


def add_latent_noise(latent: Latent, norm: float, rng: PerExampleRng) -> Latent:
    """Add a random vector of length `norm`, and normalize the sum."""
    if not norm:
        return latent
    return normalize_vectors(latent + norm * normalize_vectors(rng.uniform(latent.shape[-1]) - 0.5))


@dataclasses.dataclass(frozen=True)
class LatentClassifier:
    config: LatentClassifierConfig
    style_count: int

    @property
    def module(self) -> Mlp:
        return Mlp(self.config.hidden, self.style_count, self.config.input_dropout)

    def compute_logits(self, params: Params, latent: Latent) -> Array:
        return self.module.bind({"params": params})(latent)

    def compute_ascent_direction(self, params: Params, latent: Latent, style: Array) -> Latent:
        """Return the normalized gradient of the log-odds of `style` with respect to `latent`.

        The cross-entropy's gradient is parallel to it, but vanishes before the text changes.
        """
        return normalize_vectors(
            jax.grad(lambda z: compute_log_odds(self.compute_logits(params, z), style).sum())(
                latent
            )
        )

    def compute_loss(
        self, params: Params, latent: Latent, style: Array, rng: PerExampleRng
    ) -> Array:
        latent = add_latent_noise(latent, self.config.blur, rng.fold_in(_NOISE))
        return cross_entropy(self.module.bind({"params": params})(latent, rng), style)


@dataclasses.dataclass(frozen=True)
class AutoencoderLoss:
    """The autoencoder's `loss_fn`. With a `classifier`, it is Sun and Zhu's equation 2."""

    module: Autoencoder
    config: LatentConfig
    classifier: LatentClassifier | None
    classifier_weight: float

    def __call__(self, params: Params, batch: Batch, context: StepContext) -> LossTerms:
        (frozen, pool, markers), config = context.frozen, self.config
        autoencoder = self.module.bind({"params": merge_params(frozen, params["autoencoder"])})
        rng = PerExampleRng.for_examples(context.key, batch.example)
        corrupted, weight, terms = corrupt_tokens(batch.target, pool, config, rng), batch.weight, {}
        if markers is not None:
            restyled = rng.fold_in(_RESTYLED).uniform(1) < config.restyle
            other = sample_other_style(
                batch.style, len(markers.salience), rng.fold_in(_OTHER_STYLE)
            )
            swapped = markers.swap_markers(batch.target, batch.style, other, rng.fold_in(_MARKERS))
            corrupted, weight = jnp.where(restyled, swapped, corrupted), weight * ~restyled[:, 0]
        latent = autoencoder.encode_latent(corrupted, rng.fold_in(_ENCODER), batch.capacity.target)
        decoder_latent = latent
        if markers is not None:
            centres = params["centres"] * latent.shape[-1] ** -0.5
            distances = jnp.square(centres[batch.style] - jax.lax.stop_gradient(latent)).sum(axis=1)
            terms["centres"] = WeightedLoss.from_values(distances, weight, 0.1)
            centre_offset = centres[batch.style] - centres[other]
            shift = self._sample_shift(params, latent, centre_offset, batch, rng.fold_in(_SHIFT))
            # With a gradient, the encoder would reserve the shift's direction as a side channel.
            shifted = jax.lax.stop_gradient(normalize_vectors(latent + shift))
            decoder_latent = jnp.where(restyled, shifted, latent)
        if self.classifier is not None:
            losses = self.classifier.compute_loss(
                params["classifier"], latent, batch.style, rng.fold_in(_CLASSIFIER)
            )
            terms["classification"] = WeightedLoss.from_values(
                losses, weight, self.classifier_weight
            )
        decoder_latent = add_latent_noise(decoder_latent, config.blur, rng.fold_in(_NOISE))
        memory = autoencoder.build_memory(decoder_latent, batch.source, batch.capacity.source)
        terms["reconstruction"] = compute_reconstruction_loss(
            autoencoder, memory, decoder_latent, batch.target, rng.fold_in(_DECODER), batch.capacity
        )
        return terms

    def _sample_shift(
        self,
        params: Params,
        latent: Latent,
        centre_offset: Latent,
        batch: Batch,
        rng: PerExampleRng,
    ) -> Latent:
        """Return a shift towards `batch.style`, along the classifier's gradient or `centre_offset`.

        Trained on the first alone, the decoder would not respond to any other classifier's edits.
        """
        assert self.classifier is not None
        choice, norm = rng.uniform(2).T[..., None]
        ascent = self.classifier.compute_ascent_direction(params["classifier"], latent, batch.style)
        # The second is longer: only a vector outside the data's range is recognizable as shifted.
        shift = jnp.where(
            choice < 0.35, (0.5 + norm) * ascent, (1.5 + norm) * normalize_vectors(centre_offset)
        )
        return self.config.push * shift
