"""The settings that the latent-editing methods share."""

from typing import Annotated, ClassVar

from msgspec import Meta

from sst_jax.config import (
    Config,
    Positive,
    Rate,
    Schedule,
    Settings,
    Share,
    Size,
    TransformerConfig,
    Weight,
)


class LatentConfig(Settings, frozen=True):
    """The vector, and the noise that the autoencoder learns to undo."""

    size: Size = 512
    """The dimension of the vector, whose norm is always 1."""
    blur: Weight = 0.3
    """The length of the random vector that is added to it."""
    drop: Rate = 0.1
    """The share of the encoder's tokens that are left out."""
    replace: Rate = 0.1
    """The share that are replaced by tokens drawn from the corpus."""
    insert: Share = 0.3
    """The share of sentences that gain such a token."""
    restyle: Rate = 0.5
    """With a classifier, the share of sentences that instead get another style's words, and then
    have their vector moved back towards their own style. It teaches the decoder to obey edits."""
    push: Weight = 0.6
    """How far those vectors are moved: this far on average, or twice as far between styles."""


class LatentClassifierConfig(Settings, frozen=True):
    """The classifier of latent vectors."""

    hidden: tuple[Size, ...] = (100, 50)
    """The size of each hidden layer."""
    input_dropout: Rate = 0.0
    """Dropout on the vector."""
    blur: Weight = 1.0
    """The length of the random vector that is added to it in training."""
    train: Schedule = Schedule(steps=600, max_epochs=20.0, learning_rate=2e-3)
    """Its stage on a frozen autoencoder."""


class SearchConfig(Settings, frozen=True):
    """Rewriting. `transfer` can override each of these."""

    strength: Weight = 0.0
    """How far to move the vector. 0 takes the smallest of `strengths` that flips the style."""
    strengths: Annotated[tuple[Positive, ...], Meta(min_length=1, max_length=32)] = (1.0,)
    """The strengths to try if `strength` is 0."""
    confidence: Share = 0.7
    """A rewrite has flipped once the target is its likeliest style, and this likely against the
    source."""
    beams: Annotated[int, Meta(ge=1, le=64)] = 1
    """Hypotheses in the beam search; 1 is greedy decoding."""


class EditingConfig(Config, frozen=True):
    """With `init_from`, the autoencoder is that run's, frozen, whatever its settings here."""

    inherited_stage: ClassVar[str] = "autoencoder"
    freezes_parent: ClassVar[bool] = True

    latent: LatentConfig = LatentConfig()
    autoencoder: Schedule = Schedule(steps=3500, max_epochs=60.0, checkpoint_every=2000)
    latent_classifier: LatentClassifierConfig = LatentClassifierConfig()


class BottleneckConfig(EditingConfig, frozen=True):
    """For an autoencoder that is trained from scratch."""

    parent_methods: ClassVar[tuple[str, ...]] = ("fgim", "emb2emb")

    model: TransformerConfig = TransformerConfig()
