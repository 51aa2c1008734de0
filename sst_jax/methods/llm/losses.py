"""An adapter's loss: the cross-entropy of each pair's rewrite, and the terms of the style loss."""

import dataclasses
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax.numpy as jnp

from sst_jax.data.tokens import END, PAD, SPECIALS
from sst_jax.methods.llm.generator import PromptedGenerator
from sst_jax.methods.llm.template import Template
from sst_jax.methods.style_loss import rollouts
from sst_jax.methods.style_loss.loss import Frozen, StyleLossFn
from sst_jax.nn.classifier import Params, Tokens
from sst_jax.nn.llama import Llama
from sst_jax.nn.losses import cross_entropy
from sst_jax.nn.packing import Packing, make_layout
from sst_jax.nn.rng import PerExampleRng
from sst_jax.pretrained.lora import make_lora_collection
from sst_jax.training.pairs import PackedCapacity
from sst_jax.training.task import LossTerms, StepContext, WeightedLoss


class AdapterBatch(NamedTuple):
    """Token ids are the language model's plus `SPECIALS`, so that `PAD` and `END` are distinct."""

    source: Tokens
    """The prompt and the rewrite."""
    target: Tokens
    """The rewrite and `END`: the labels of the last positions of `source`."""
    capacity: PackedCapacity
    sentences: rollouts.Batch | None
    """Those that the style loss rewrites, in the run's vocabulary."""


def compute_supervised_loss(llama: Llama, batch: AdapterBatch, stop_id: int) -> WeightedLoss:
    """Return -log p(rewrite | prompt) per token. Only the rewrite's positions get logits."""
    source, target, capacity, _ = batch
    mask, has_label = source != PAD, target != PAD
    layout = make_layout(mask, capacity.source)
    embedded = llama.embed_tokens(jnp.maximum(layout.pack(source) - SPECIALS, 0))
    hidden = layout.unpack(llama.stack(embedded, mask.astype(int), layout=layout))
    first_position = (mask.sum(axis=1) - has_label.sum(axis=1))[:, None]
    is_output = mask & (jnp.arange(mask.shape[1]) >= first_position)
    logits = llama.compute_logits(Packing.from_mask(is_output, capacity.target).pack(hidden))
    labels = Packing.from_mask(has_label, capacity.target).pack(target)
    label_ids = jnp.where(labels == END, stop_id, jnp.maximum(labels - SPECIALS, 0))
    return WeightedLoss.from_values(cross_entropy(logits, label_ids), labels != PAD)


@dataclasses.dataclass(frozen=True)
class AdapterLoss(StyleLossFn):
    """`Frozen.generator` holds the weights of `module`, and the result of `map_token_ids`."""

    module: Llama
    template: Template

    @property
    def program_key(self) -> Hashable:
        return super().program_key, self.module, self.template

    def bind_generator(self, params: Params, frozen: Frozen) -> Any:
        weights, token_ids = frozen.generator
        variables = {"params": weights, "lora": make_lora_collection(self.module, params)}
        return PromptedGenerator(self.module.bind(variables), self.template, token_ids)

    def __call__(self, params: Params, batch: AdapterBatch, context: StepContext) -> LossTerms:
        generator, sentences = self.bind_generator(params, context.frozen), batch.sentences
        supervised = compute_supervised_loss(generator.llama, batch, self.template.stop_id)
        if sentences is None:
            return {"loss": supervised}
        rng = PerExampleRng.for_examples(context.key, sentences.example)
        inputs = rollouts.select_rollout_inputs(
            sentences, generator.encode(sentences.source), rng, generator.style_count, self.config
        )
        return {"reconstruction": supervised, **self.compute_terms(params, inputs, context)}

    def sample_rewrites(self, params: Params, batch: Any, context: StepContext) -> Any:
        return batch._replace(sentences=super().sample_rewrites(params, batch.sentences, context))
