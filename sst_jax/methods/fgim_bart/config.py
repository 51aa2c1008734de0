"""The settings of FGIM on BART."""

from typing import ClassVar, Literal

from sst_jax.config import Count, Schedule, Settings, Share, Size, TokenizerConfig, Weight
from sst_jax.methods.fgim.config import BUDGETS, DescentConfig
from sst_jax.methods.latent.config import EditingConfig, LatentClassifierConfig, LatentConfig


class BartConfig(Settings, frozen=True):
    """The pretrained model, and how much of it is tuned. Its encoder never is."""

    name: str = "facebook/bart-base"
    """A BART on the Hugging Face Hub, or a directory."""
    combine: Literal["addition", "gating"] = "addition"
    """Whether the vector is added to the encoder's states, or gates them."""
    tuned_layers: Count = 2
    """The last decoder layers, tuned whole. Of the others, only norms and biases are."""
    rate_share: Share = 0.05
    """The learning rate of pretrained matrices, as a share of the schedule's."""


class GapsConfig(Settings, frozen=True):
    """The style words that are hidden from the decoder in training, so that it needs the vector."""

    alpha: Share = 0.6
    """Hide words until the source style's probability is below this."""
    beta: Share = 0.6
    """Show at least this share of the words; 1 hides none, as in the paper."""


class GappedDescentConfig(DescentConfig, frozen=True):
    """Rewriting. `transfer` can override each of these."""

    alpha: Share = 0.45
    """Hide words until the source style's probability is below this."""
    beta: Share = 0.5
    """Show at least this share of the words."""


class FgimBartConfig(EditingConfig, frozen=True, tag="fgim-bart"):
    """Train FGIM on a pretrained BART."""

    extendable: ClassVar[tuple[str, ...]] = BUDGETS
    parent_methods: ClassVar[tuple[str, ...]] = ("fgim-bart",)
    names_pretrained: ClassVar[str] = "bart.name"

    length_buckets: Size = 2
    """Padded lengths to batch by. More waste less on padding, and compile for longer."""
    dev_sentences: Size = 128
    """How many dev sentences are rewritten for each dev score."""
    tokenizer: TokenizerConfig = TokenizerConfig(vocab_size=10_000)
    latent: LatentConfig = LatentConfig(
        size=16, blur=0.3, drop=0.0, replace=0.0, insert=0.0, restyle=0.0
    )
    autoencoder: Schedule = Schedule(
        steps=600, max_epochs=5.0, batch_size=32, learning_rate=2e-3, warmup_steps=30
    )
    latent_classifier: LatentClassifierConfig = LatentClassifierConfig(blur=0.3)
    bart: BartConfig = BartConfig()
    gaps: GapsConfig = GapsConfig()
    classifier_weight: Weight = 1.0
    """The latent classifier's loss, against the reconstruction loss of one token."""
    transfer: GappedDescentConfig = GappedDescentConfig(strengths=(1.5, 3.0))
