"""The settings of the Stable Style Transformer."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from sst_jax.config import (
    Added,
    Config,
    Schedule,
    Settings,
    Share,
    TransformerConfig,
    Weight,
)
from sst_jax.errors import UserError
from sst_jax.methods.style_loss.config import LanguageModelConfig, StyleLossConfig


class DeletionConfig(Settings, frozen=True):
    """Deletion in training."""

    alpha: Share = 0.7
    """Stop once the source style's probability is below this."""
    beta: Share = 0.5
    """Keep at least this share of the words."""
    unit: Literal["word", "piece"] = "word"
    """What one round removes, in rewriting too."""


class TransferConfig(Settings, frozen=True):
    """Rewriting. `transfer` can override each of these."""

    alpha: Share = 0.7
    """Delete until the source style's probability is below this."""
    beta: Share = 0.5
    """Keep at least this share of the words."""
    beams: Annotated[int, Meta(ge=1, le=64)] = 4
    """Hypotheses in the beam search; 1 is greedy decoding, with no ranking."""
    style_weight: Weight = 2.0
    """In ranking the beams, the weight of the target style's log-probability."""
    margin_weight: Annotated[Weight, Added(0.0)] = 0.0
    """The weight of its log-odds, up to 6."""
    content_weight: Annotated[Weight, Added(0.0)] = 0.0
    """The weight of the n-gram overlap with the source."""
    fluency_weight: Annotated[Weight, Added(0.0)] = 0.0
    """The weight of a language model, which is trained only if this is above 0 in training."""
    partial_deletions: Annotated[int, Meta(ge=0, le=8), Added(0)] = 0
    """Also search from this many earlier states of the deletion loop, the whole sentence first."""


class SstConfig(Config, frozen=True, tag="sst"):
    """Train a Stable Style Transformer."""

    inherited_stage: ClassVar[str] = "generator"
    parent_methods: ClassVar[tuple[str, ...]] = ("sst",)
    extendable: ClassVar[tuple[str, ...]] = ("generator.steps", "generator.max_epochs")

    model: TransformerConfig = TransformerConfig()
    deletion: DeletionConfig = DeletionConfig()
    reconstruction: Schedule = Schedule(steps=7000, max_epochs=30.0, decay_share=0.0)
    """The generator's first stage, on the reconstruction loss alone."""
    generator: Schedule = Schedule(steps=2000, max_epochs=10.0, warmup_steps=20, decay_share=1.0)
    """Its second stage, on both losses."""
    generator_seed: Annotated[int, Meta(ge=0, lt=2**15)] = 0
    """Varies the batches and noise of that stage alone, so that repeats can share the first."""
    style_loss: StyleLossConfig = StyleLossConfig()
    language_model: Annotated[LanguageModelConfig, Added(LanguageModelConfig())] = (
        LanguageModelConfig()
    )
    transfer: TransferConfig = TransferConfig()

    def check_plugins(self) -> None:
        from sst_jax.methods.style_loss.terms import resolve_terms  # deferred: imports JAX

        resolve_terms(self.style_loss)

    def check_transfer(self, options: TransferConfig) -> None:
        if options.fluency_weight and not self.transfer.fluency_weight:
            raise UserError(
                f"fluency_weight is {options.fluency_weight}, but this model has no language model "
                "for ranking; train it with transfer.fluency_weight above 0"
            )
