"""The training task of an adapter."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sst_jax.config import Schedule, TransformerConfig
from sst_jax.data.batches import BatchSampler
from sst_jax.data.tokens import SPECIALS, Ids, Ragged
from sst_jax.methods.llm.config import LlmConfig
from sst_jax.methods.llm.losses import AdapterBatch, AdapterLoss
from sst_jax.methods.llm.template import Template
from sst_jax.methods.style_loss.config import NO_STYLE_LOSS, StyleLossConfig
from sst_jax.methods.style_loss.rollouts import Models
from sst_jax.methods.style_loss.tasks import add_style_loss, attach_models, make_rollout_batch
from sst_jax.nn.classifier import Params
from sst_jax.nn.generator import EXTRA_TOKENS, Generator
from sst_jax.nn.llama import Llama
from sst_jax.pretrained.llama import PretrainedLlama, compute_param_shapes, load_llama
from sst_jax.pretrained.lora import init_adapter
from sst_jax.training.classifier import compute_class_weights, init_classifier_params
from sst_jax.training.language_model import make_language_model_task
from sst_jax.training.pairs import PairCollator
from sst_jax.training.parallel import BatchIndices
from sst_jax.training.prepare import Examples, TrainingSet
from sst_jax.training.step import get_compute_dtype
from sst_jax.training.task import ParamsFn, TrainingTask


class Pairs(NamedTuple):
    """Sentences and their rewrites, in the language model's token ids."""

    sources: list[list[int]]
    rewrites: list[list[int]]
    target_styles: Ids


class FrozenWeights(NamedTuple):
    base: Params
    token_ids: Ids | None = None
    """The result of `map_token_ids`. Only the style loss reads this and the later fields."""
    classifier: Params = None
    language_model: Params = None


def build_models(
    config: LlmConfig, data: TrainingSet, module: Llama, style_loss: StyleLossConfig
) -> Models:
    """The generator is a small stand-in for `module`, on which terms are probed and initialized."""
    sizes = TransformerConfig(module.config.width, heads=1, feed_forward=1)
    max_length = config.tokenizer.max_tokens + EXTRA_TOKENS
    generator = Generator(sizes, data.vocab_size, max_length, style_count=len(data.styles))
    return attach_models(generator, config, data, style_loss, config.language_model)


def _sample_sentences(data: TrainingSet, example_lengths: Ids, seed: int) -> Examples:
    """Return a corpus sentence for each example, with the styles balanced.

    Their lengths are in the same order as `example_lengths`, so that they share its buckets.
    """
    weights = compute_class_weights(data.train.labels)[data.train.labels].astype(np.float64)
    rng = np.random.default_rng(seed)
    rows = rng.choice(len(weights), len(example_lengths), p=weights / weights.sum())
    rows = rows[np.argsort(data.train.tokens.lengths[rows], kind="stable")]
    return data.train.take(rows[np.argsort(np.argsort(example_lengths, kind="stable"))])


def make_adapter_task(
    config: LlmConfig,
    data: TrainingSet,
    model: PretrainedLlama,
    pairs: Pairs,
    schedule: Schedule,
    style_loss: StyleLossConfig,
    seed: int,
    init_fn: ParamsFn,
    weights_fn: Callable[[], FrozenWeights],
) -> TrainingTask:
    """Learn `pairs`, with the terms of `style_loss` on rewrites of the sentences of `data`."""
    template = Template.from_styles(model.tokenizer, data.styles)
    module = model.module.clone(dtype=get_compute_dtype(config.precision), remat=config.remat)
    models = build_models(config, data, module, style_loss)
    loss_fn = AdapterLoss(models, style_loss, schedule.steps, module, template)
    joined = [
        [*template.prefix, *source, *template.suffixes[style], *rewrite]
        for source, rewrite, style in zip(*pairs, strict=True)
    ]
    sequences, rewrites = (
        Ragged(ids.values + SPECIALS, ids.bounds)
        for ids in map(Ragged.from_rows, (joined, pairs.rewrites))
    )
    dataset = BatchSampler(sequences.lengths, schedule, config.length_buckets, seed)
    collate_pairs = PairCollator(sequences, rewrites, dataset, config.micro_batches)
    # Not `seed`, so that the repeats of a sweep have the same shapes and share their programs.
    sentences, labels = _sample_sentences(data, sequences.lengths, config.seed)
    collate_sentences = PairCollator(sentences, sentences, dataset, config.micro_batches)

    def collate(indices: BatchIndices) -> AdapterBatch:
        (source, target, capacity), rows, batch = collate_pairs(indices), indices.local, None
        if loss_fn.terms:
            tokens = collate_sentences(indices)[:2]
            batch = make_rollout_batch(loss_fn, *tokens, capacity, labels[rows], rows)
        return AdapterBatch(source, target, capacity, batch)  # type: ignore[arg-type]

    def make_frozen() -> object:
        base, token_ids, *others = weights_fn()
        base = jax.tree.map(lambda x: x.astype(module.dtype), base)  # Once, and not at every step.
        return loss_fn.make_frozen(*others)._replace(generator=(base, token_ids))

    task = TrainingTask(
        init_fn=init_fn,
        loss_fn=loss_fn,
        dataset=dataset,
        collate_fn=collate,
        schedule=schedule,
        seed=seed,
        max_loss=2 * math.log(module.vocab_size),
        frozen_fn=make_frozen,
        micro_batches=config.micro_batches,
    )
    return add_style_loss(task, loss_fn)


def make_placeholder_weights(module: Llama) -> Params:
    return jax.tree.map(lambda x: jnp.full(x.shape, 0.01, x.dtype), compute_param_shapes(module))


def make_tasks(config: LlmConfig, data: TrainingSet) -> dict[str, TrainingTask]:
    """Return the tasks with placeholders for all weights. Each sentence is its own rewrite."""
    model, (tokens, labels) = load_llama(config.pretrained, has_weights=False), data.train
    module, token_ids = model.module, np.arange(data.vocab_size) % model.module.vocab_size
    sentences = Ragged(token_ids[tokens.values], tokens.bounds).tolist()
    models, tasks = build_models(config, data, module, config.style_loss), dict[str, TrainingTask]()

    def make_weights() -> FrozenWeights:
        classifier = init_classifier_params(models.classifier, config.seed)
        language_model = tasks["language-model"].init_fn() if "language-model" in tasks else None
        return FrozenWeights(
            make_placeholder_weights(module), token_ids, classifier, language_model
        )

    make_task = partial(
        make_adapter_task,
        config,
        data,
        model,
        Pairs(sentences, sentences, labels),
        seed=config.seed,
        init_fn=partial(init_adapter, module, config.rank, config.seed),
        weights_fn=make_weights,
    )
    if config.is_paired:
        return {"adapter": make_task(config.adapter, NO_STYLE_LOSS)}
    if language_model := models.language_model:
        schedule = config.language_model.train
        tasks["language-model"] = make_language_model_task(config, data, language_model, schedule)
    tasks["supervised"] = make_task(config.supervised, NO_STYLE_LOSS)
    return tasks | {"adapter": make_task(config.adapter, config.style_loss)}
