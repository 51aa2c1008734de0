"""The settings of FGIM."""

from typing import Annotated, ClassVar

from msgspec import Meta

from sst_jax.config import Share, Weight
from sst_jax.methods.latent.config import BottleneckConfig, SearchConfig

BUDGETS = (
    "autoencoder.steps",
    "autoencoder.max_epochs",
    "latent_classifier.train.steps",
    "latent_classifier.train.max_epochs",
)
"""A run trains only one of the two: the classifier alone if the autoencoder is frozen."""


class DescentConfig(SearchConfig, frozen=True):
    """Rewriting. `transfer` can override each of these."""

    steps: Annotated[int, Meta(ge=1, le=1000)] = 5
    """Gradient steps, whose lengths add up to the strength."""
    decay: Share = 0.9
    """The length of each gradient step relative to the previous one."""


class FgimConfig(BottleneckConfig, frozen=True, tag="fgim"):
    """Train FGIM: an autoencoder and a classifier of its vectors, together."""

    extendable: ClassVar[tuple[str, ...]] = BUDGETS

    classifier_weight: Weight = 0.03
    """The latent classifier's loss, against the reconstruction loss of one token."""
    transfer: DescentConfig = DescentConfig(strengths=(0.2, 0.3, 0.4, 0.6, 0.8, 1.0, 1.25, 1.5))
