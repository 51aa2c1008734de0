"""The settings of the style loss."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from sst_jax.config import (
    Added,
    Count,
    Positive,
    Schedule,
    Settings,
    Size,
    TransformerConfig,
    Weight,
    flatten,
)


class TermConfig(Settings, frozen=True):
    """The settings that every table in `style_loss.terms` has."""

    weight: Weight
    """Against the reconstruction loss of one token; 0 turns the term off."""
    start_step: Count = 0
    """The weight is 0 before this step of the stage."""
    warmup_steps: Count = 0
    """Steps over which it then rises from 0."""
    final_scale: Weight = 1.0
    """It is multiplied by a factor that goes linearly from 1 to this at the last step."""
    learning_rate: Positive = 3e-3
    """For the term's own parameters, if it has any."""


class StyleLossConfig(Settings, frozen=True):
    """The losses on rewrites, in the last trained stage."""

    weight: Weight = 0.1
    """Of `objective`, against the reconstruction loss of one token; 0 turns it off."""
    objective: str = "cross-entropy"
    """cross-entropy, or a registered loss. Add others with --style-loss.terms.NAME.weight."""
    share: Annotated[float, Meta(gt=0, le=1)] = 0.25
    """The share of each batch that is rewritten for it."""
    sample_count: Annotated[int, Meta(ge=1, le=64), Added(1)] = 1
    """Rewrites of each of those sentences."""
    relaxation: Literal["gumbel", "straight-through", "reinmax", "softmax"] = "gumbel"
    """Gumbel-softmax samples; one-hot samples with their gradient or ReinMax's; plain softmax."""
    rollout: Literal["free-running", "teacher-forced", "sampled"] = "free-running"
    """The decoder reads its own soft tokens, the source sentence, or tokens sampled earlier."""
    sample_interval: Annotated[Size, Added(25)] = 25
    """The sampled rollout samples the rewrites of this many steps in one decoding loop."""
    first_temperature: Positive = 1.0
    """The softmax temperature at the stage's first step."""
    last_temperature: Positive = 0.5
    """The temperature at its last step, reached geometrically."""
    terms: Annotated[dict[str, dict[str, Any]], Added({})] = field(default_factory=dict)
    """The `TermConfig` and the own settings of each loss that is added to `objective`."""

    def __hash__(self) -> int:
        return hash(
            frozenset(x for x in flatten(self).items() if not isinstance(x[1], list | tuple))
        )


class LanguageModelConfig(Settings, frozen=True):
    """The language model of each style. It is trained only if a term or the ranking uses it."""

    model: TransformerConfig = TransformerConfig()
    """It has no encoder."""
    train: Schedule = Schedule(steps=5000, max_epochs=8.0, weight_decay=0.1)


NO_STYLE_LOSS = StyleLossConfig(weight=0.0)
