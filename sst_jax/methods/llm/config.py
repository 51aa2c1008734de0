"""The settings of the model `llm`, and of training an adapter for it."""

from typing import Annotated, ClassVar

from msgspec import Meta
from msgspec.structs import replace

from sst_jax.config import Config, Schedule, Settings, Share, Size, TokenizerConfig
from sst_jax.errors import UserError
from sst_jax.methods.style_loss.config import LanguageModelConfig, StyleLossConfig

_Attempts = Annotated[int, Meta(ge=1, le=4)]
_TUNING = Schedule(
    steps=700,
    max_epochs=1.0,
    batch_size=16,
    learning_rate=1.5e-3,
    warmup_steps=20,
    decay_share=0.8,
    checkpoint_every=100,
)
_STYLE_LOSS = StyleLossConfig(rollout="sampled", sample_interval=20)


class TransferConfig(Settings, frozen=True):
    """Settings for rewriting."""

    attempts: _Attempts = 3
    """The most proposals for a sentence; one that is rejected, such as a copy, gets another."""


class RewritesConfig(Settings, frozen=True):
    """The pairs that a language model writes from an unpaired corpus, and their filter."""

    sentences: Size = 2000
    """How many training sentences to rewrite."""
    pretrained: str = ""
    """The model that rewrites them, if it is not the one that is adapted."""
    attempts: _Attempts = 2
    """The most proposals for a sentence."""
    min_probability: Share = 0.8
    """The classifier's probability of its style that each side of a pair needs."""
    min_overlap: Share = 0.5
    """The share of a pair's tokens that both sides must have, in the same order."""


class LlmConfig(Config, frozen=True, tag="llm"):
    """Train a LoRA adapter for a pretrained language model."""

    extendable: ClassVar[tuple[str, ...]] = ("adapter.steps", "adapter.max_epochs")
    names_pretrained: ClassVar[str] = "pretrained"
    loads_pretrained: ClassVar[bool] = True
    training_model_fields: ClassVar[tuple[str, ...]] = ("rewrites.pretrained",)
    targets_field: ClassVar[str] = "targets"

    dev_sentences: Size = 64
    """How many dev sentences are rewritten for each dev score."""
    tokenizer: TokenizerConfig = TokenizerConfig(vocab_size=16_000, max_tokens=64)
    pretrained: str = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
    """A Llama-architecture model: a hub name, NAME@REVISION, or a directory."""
    rank: Annotated[int, Meta(ge=1, le=1024)] = 8
    """The rank of the adapter of each linear layer."""
    targets: tuple[str, ...] = ()
    """For a paired corpus, the styles that the adapter learns to write; by default, all."""
    rewrites: RewritesConfig = RewritesConfig()
    supervised: Schedule = replace(_TUNING, steps=150, decay_share=0.0, checkpoint_every=75)
    """For an unpaired corpus, a first stage on `rewrites` alone, so that rollouts are rewrites."""
    adapter: Schedule = _TUNING
    """The last stage: on the corpus's pairs, or on `rewrites` and the style loss."""
    adapter_seed: Annotated[int, Meta(ge=0, lt=2**15)] = 0
    """Varies those two stages alone, so that repeats can share the classifiers and `rewrites`."""
    style_loss: StyleLossConfig = _STYLE_LOSS
    language_model: LanguageModelConfig = LanguageModelConfig()
    transfer: TransferConfig = TransferConfig()

    def check_plugins(self) -> None:
        from sst_jax.methods.style_loss.terms import resolve_terms  # deferred: imports JAX

        terms = resolve_terms(self.style_loss)
        if self.is_paired and terms and self.style_loss != _STYLE_LOSS:
            raise UserError(
                "style_loss applies only to an unpaired corpus, since an adapter learns from a "
                "paired one's references; remove those settings"
            )
        if self.targets and not self.is_paired:
            raise UserError("targets applies only to a paired corpus; remove it")
        for term in terms:
            if term.name == "content" and term.static_arguments.get("reference") == "kept":
                raise UserError(
                    f"{term.setting}.reference is 'kept', but llm deletes no tokens; use 'source'"
                )
