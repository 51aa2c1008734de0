"""The training tasks of the generator."""

import math
from functools import partial

from msgspec.structs import replace

from sst_jax.config import Schedule
from sst_jax.data.batches import BatchSampler, compute_repeat_counts
from sst_jax.data.tokens import Ragged
from sst_jax.methods.sst.config import SstConfig
from sst_jax.methods.sst.losses import SstLoss
from sst_jax.methods.sst.rewriter import build_generator
from sst_jax.methods.style_loss.config import NO_STYLE_LOSS, StyleLossConfig
from sst_jax.methods.style_loss.rollouts import Batch, Models
from sst_jax.methods.style_loss.tasks import add_style_loss, attach_models, make_rollout_batch
from sst_jax.methods.style_loss.terms import resolve_terms
from sst_jax.nn.language_model import LanguageModel
from sst_jax.training.classifier import init_classifier_params, make_classifier_module
from sst_jax.training.language_model import make_language_model_task
from sst_jax.training.pairs import DeletionPairCollator, init_generator_params, simulate_deletion
from sst_jax.training.parallel import BatchIndices
from sst_jax.training.prepare import TrainingSet
from sst_jax.training.task import ParamsFn, TrainingTask


def build_models(config: SstConfig, data: TrainingSet, style_loss: StyleLossConfig) -> Models:
    """Return the modules as they are trained, with a language model only if a term uses it."""
    generator = build_generator(config, data.vocab_size, len(data.styles))
    return attach_models(generator, config, data, style_loss, config.language_model)


def build_language_model(config: SstConfig, models: Models) -> LanguageModel | None:
    """Return the module to train, if the terms that `models` serve or the ranking use one."""
    if config.transfer.fluency_weight:
        return LanguageModel.for_generator(config.language_model.model, models.generator)
    return models.language_model


def make_generator_task(
    config: SstConfig,
    data: TrainingSet,
    sources: Ragged,
    init_fn: ParamsFn,
    classifier_fn: ParamsFn,
    schedule: Schedule,
    style_loss: StyleLossConfig,
    seed: int,
    language_model_fn: ParamsFn = lambda: None,
) -> TrainingTask:
    """Reconstruct the training sentences from `sources`, the tokens that deletion kept."""
    tokens, labels = data.train
    loss_fn = SstLoss(build_models(config, data, style_loss), style_loss, schedule.steps)
    # Otherwise a rare style would be the target of most of the style loss, with few sentences to
    # reconstruct.
    repeats = compute_repeat_counts(labels) if loss_fn.terms else None
    dataset = BatchSampler(tokens.lengths, schedule, config.length_buckets, seed, repeats)
    collate_pairs = DeletionPairCollator(sources, tokens, dataset, config.micro_batches)

    def collate(indices: BatchIndices) -> Batch:
        rows = indices.local
        return make_rollout_batch(loss_fn, *collate_pairs(indices), labels[rows], rows)

    task = TrainingTask(
        init_fn=init_fn,
        loss_fn=loss_fn,
        dataset=dataset,
        collate_fn=collate,
        schedule=schedule,
        seed=seed,
        max_loss=2 * math.log(data.vocab_size),
        frozen_fn=lambda: (
            loss_fn.make_frozen(classifier_fn(), language_model_fn()) if loss_fn.terms else None
        ),
        micro_batches=config.micro_batches,
    )
    return add_style_loss(task, loss_fn)


def make_tasks(config: SstConfig, data: TrainingSet) -> dict[str, TrainingTask]:
    """Return the tasks with random weights in place of the results of earlier stages."""
    tokens, seed = data.train.tokens, config.seed
    module = build_generator(config, data.vocab_size, len(data.styles))
    make_task = partial(
        make_generator_task,
        config,
        data,
        tokens.where(~simulate_deletion(tokens)),
        partial(init_generator_params, module, seed),
        partial(init_classifier_params, make_classifier_module(config, data), seed),
    )
    style_loss = config.style_loss
    if not resolve_terms(style_loss):
        style_loss = replace(style_loss, weight=1.0)
    tasks = {"reconstruction": make_task(config.reconstruction, NO_STYLE_LOSS, seed)}
    models = build_models(config, data, style_loss)
    if language_model := build_language_model(config, models):
        schedule = config.language_model.train
        tasks["language-model"] = make_language_model_task(config, data, language_model, schedule)
    if models.language_model:
        make_task = partial(make_task, language_model_fn=tasks["language-model"].init_fn)
    return tasks | {
        rollout: make_task(config.generator, replace(style_loss, rollout=rollout), seed)
        for rollout in ("teacher-forced", "sampled", "free-running")
    }
