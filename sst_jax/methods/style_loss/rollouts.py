"""The three rollouts, which decode the rewrites that the style loss's terms read."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sst_jax.data.tokens import END, PAD
from sst_jax.losses import Rollout
from sst_jax.methods.style_loss.config import StyleLossConfig
from sst_jax.nn.classifier import Classifier, Embedded, Tokens
from sst_jax.nn.generator import Generator, Samples, sample_soft_rollout, sample_tokens
from sst_jax.nn.language_model import LanguageModel
from sst_jax.nn.losses import cross_entropy
from sst_jax.nn.relaxations import embed_soft_tokens, sample_gumbel_softmax
from sst_jax.nn.rng import PerExampleRng, sample_other_style
from sst_jax.nn.transformer import Memory
from sst_jax.training.pairs import PackedCapacity

ENCODER_STREAM, DECODER_STREAM, _TARGET_STREAM, _SAMPLE_STREAM = range(4)


class Batch(NamedTuple):
    source: Tokens
    """The tokens that deletion kept."""
    target: Tokens
    """The whole sentence, with its end token."""
    style: Int[Array, " batch"]
    example: Int[Array, " batch"]
    style_loss_mask: Bool[Array, " batch"]
    """True for the first `style_loss.share` of the global batch."""
    capacity: PackedCapacity
    samples: Samples | None = None
    """For the sampled rollout. Each array has shape (batch, sample_count, length)."""


class Models(NamedTuple):
    """The modules that a style loss reads. `bind` takes the same tuple of their parameters."""

    generator: Generator
    classifier: Classifier
    language_model: LanguageModel | None = None

    def bind(self, *params: object) -> Models:
        pairs = zip(self, params, strict=True)
        return Models._make(module and module.bind({"params": tree}) for module, tree in pairs)  # type: ignore


class RolloutInputs(NamedTuple):
    """`sample_count` consecutive rows for each sentence that the style loss rewrites."""

    batch: Batch
    memory: Memory
    target_style: Int[Array, " batch"]
    rng: PerExampleRng


class _SoftTokens(NamedTuple):
    probs: Float[Array, "batch length vocab"]
    embedded: Embedded
    is_end: Bool[Array, "batch length"]


def _count_rewritten_rows(batch: Batch, config: StyleLossConfig) -> int:
    return math.ceil(config.share * len(batch.style))


def select_rollout_inputs(
    batch: Batch, memory: Memory, rng: PerExampleRng, style_count: int, config: StyleLossConfig
) -> RolloutInputs:
    """Take the first `config.share` of the rows, each with a random other style as its target."""
    row_count, count = _count_rewritten_rows(batch, config), config.sample_count
    target_style = sample_other_style(batch.style, style_count, rng.fold_in(_TARGET_STREAM))
    inputs = RolloutInputs(batch._replace(samples=None), memory, target_style, rng)
    inputs = jax.tree.map(lambda x: jnp.repeat(x[:row_count], count, axis=0), inputs)
    samples = jax.tree.map(lambda x: x[:row_count].reshape(-1, x.shape[-1]), batch.samples)
    rng = inputs.rng.fold_in(_SAMPLE_STREAM)
    if count > 1:
        rng = rng.fold_in(jnp.tile(jnp.arange(count), row_count))
    return inputs._replace(batch=inputs.batch._replace(samples=samples), rng=rng)


def sample_rewrites(
    generator: Generator, batch: Batch, rng: PerExampleRng, config: StyleLossConfig
) -> Batch:
    """Return `batch` with the `samples` of the step whose noise is `rng`."""
    row_count, length = _count_rewritten_rows(batch, config), batch.target.shape[1]
    source, encoder_rng = jax.tree.map(
        lambda x: x[:row_count], (batch.source, rng.fold_in(ENCODER_STREAM))
    )
    # Packed, since the dropout masks of the step's encoder are those of that layout.
    memory = generator.encode(source, encoder_rng, source.size)
    inputs = select_rollout_inputs(batch, memory, rng, generator.style_count, config)
    style = jax.nn.one_hot(inputs.target_style, generator.style_count)
    samples = sample_tokens(
        inputs.rng, generator, inputs.memory, style, length, relaxation=config.relaxation
    )
    padding = (0, len(batch.style) - row_count), (0, 0), (0, 0)
    return batch._replace(
        samples=jax.tree.map(lambda x: jnp.pad(x.reshape(row_count, -1, length), padding), samples)
    )


def _decode_soft_tokens(
    models: Models, inputs: RolloutInputs, temperature: ArrayLike, config: StyleLossConfig
) -> tuple[_SoftTokens, Tokens, Callable[[], Array]]:
    """Return the soft tokens, their ids, and a function that returns the logits for those ids."""
    (batch, memory, target_style, rng), generator = inputs, models.generator
    style, length = jax.nn.one_hot(target_style, generator.style_count), batch.target.shape[1]
    table, relaxation = models.classifier.get_embedding_table(), config.relaxation

    def embed_tokens(probs: Array) -> _SoftTokens:
        is_end = probs[..., END] >= probs.max(axis=-1)  # On a CPU, an argmax is far slower.
        return _SoftTokens(probs, embed_soft_tokens(probs, table), is_end)

    if config.rollout == "free-running":
        arguments = generator, memory, style, length, temperature
        soft = sample_soft_rollout(rng, *arguments, relaxation=relaxation, output_fn=embed_tokens)
        ids = soft.probs.argmax(axis=-1)
        # Not the loop's logits, whose gradient also flows through the earlier soft tokens.
        return soft, ids, lambda: generator.decode_teacher_forced(memory, style, ids)
    if batch.samples is None:
        logits = generator.decode_teacher_forced(memory, style, batch.target)
        probs = sample_gumbel_softmax(rng, logits, temperature, relaxation=relaxation)
        return embed_tokens(probs), probs.argmax(axis=-1), lambda: logits

    # The sample stays the rewrite even where the newer logits have another argmax, since the
    # later positions are conditioned on it.
    ids = batch.samples.token_ids
    logits = generator.decode_teacher_forced(memory, style, ids)
    probs = sample_gumbel_softmax(
        rng.split_positions(length),
        logits.reshape(ids.size, -1),
        temperature,
        relaxation=relaxation,
        token_ids=ids.ravel(),
    )
    return (
        embed_tokens(probs.reshape(logits.shape))._replace(is_end=ids == END),
        ids,
        lambda: logits,
    )


def make_rollout(
    models: Models, inputs: RolloutInputs, temperature: ArrayLike, config: StyleLossConfig
) -> Rollout:
    """Decode with the bound `models`, to the padded length of the source sentences."""
    soft, token_ids, compute_logits = _decode_soft_tokens(models, inputs, temperature, config)
    batch, classifier = inputs.batch, models.classifier
    # A padding row becomes an empty sentence, so that a term's mean over its mask is not 0 / 0.
    is_first = jnp.arange(batch.target.shape[1]) == 0
    source_tokens = jnp.where(is_first & (batch.target == PAD), END, batch.target)
    # Limited to the source's own length, so that the loss does not depend on padding.
    in_source, end_counts = source_tokens != PAD, jnp.cumsum(soft.is_end, axis=1)
    rewrite = soft.embedded * (in_source & (end_counts == 0))[..., None]
    return Rollout(
        source=batch.style,
        target=inputs.target_style,
        source_tokens=source_tokens,
        kept_tokens=batch.source,
        token_probs=soft.probs,
        token_ids=token_ids,
        mask=in_source & (end_counts == soft.is_end),
        logits=classifier.classify_embeddings(rewrite),
        rewrite=rewrite,
        original=classifier.get_embedding_table()[source_tokens],
        generator=models.generator,
        classifier=classifier,
        rng=inputs.rng,
        relaxation=config.relaxation,
        sample_count=config.sample_count,
        _compute_log_probs=lambda: -cross_entropy(compute_logits(), token_ids),
        _sample_log_probs=batch.samples and batch.samples.log_probs,
        _language_model=models.language_model,
    )
