"""The settings of Emb2Emb."""

from typing import Annotated, ClassVar

from msgspec import Meta
from msgspec.structs import replace

from sst_jax.config import Schedule, Settings, Share, Size, Weight
from sst_jax.methods.latent.config import BottleneckConfig, LatentClassifierConfig, SearchConfig


class MappingConfig(Settings, frozen=True):
    """The OffsetNet and its discriminator."""

    hidden: Size = 512
    """The size of the mapping's hidden layer."""
    discriminator: tuple[Size, ...] = (300, 300)
    """The size of each of the discriminator's hidden layers."""
    style_weight: Share = 0.5
    """The style loss's share of the task loss. The rest is the cosine loss's."""
    adversarial_weight: Weight = 0.008
    """The discriminator's loss on mapped vectors, against the task loss."""
    train: Schedule = Schedule(steps=500, max_epochs=20.0, learning_rate=1e-3)


class Modifications(Settings, frozen=True):
    """Sun and Zhu's two changes."""

    batch_norm: bool = False
    """Batch norm before the mapping's activation."""
    classifier: bool = False
    """Twice the hidden layers in the latent classifier, and no dropout on its input."""


class Emb2EmbConfig(BottleneckConfig, frozen=True, tag="emb2emb"):
    """Train Emb2Emb: an autoencoder, then a classifier of its vectors, then a mapping."""

    extendable: ClassVar[tuple[str, ...]] = ("mapping.train.steps", "mapping.train.max_epochs")

    classifier_weight: Weight = 0.03
    """The autoencoder trains as FGIM's does, beside a classifier whose loss has this weight. At 0
    it sees no labels, as in the paper."""
    latent_classifier: LatentClassifierConfig = LatentClassifierConfig((512,), input_dropout=0.5)
    mapping: MappingConfig = MappingConfig()
    modified: Modifications = Modifications()
    repeat_seed: Annotated[int, Meta(ge=0, lt=2**15)] = 0
    """Varies the latent classifier and the mapping alone, so that repeats share an autoencoder."""
    transfer: SearchConfig = SearchConfig(strengths=(1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 7.0))

    @property
    def critic(self) -> LatentClassifierConfig:
        """The latent classifier, as `modified` has it."""
        given = self.latent_classifier
        if not self.modified.classifier:
            return given
        return replace(given, hidden=given.hidden * 2, input_dropout=0.0)
