"""Adding the style loss to a training task."""

import dataclasses
import math
import zlib
from functools import partial
from typing import Any

import jax
import numpy as np
from msgspec.structs import replace

from sst_jax.config import Config
from sst_jax.data.tokens import Ids
from sst_jax.methods.style_loss.config import LanguageModelConfig, StyleLossConfig
from sst_jax.methods.style_loss.loss import StyleLossFn
from sst_jax.methods.style_loss.probe import init_term_params
from sst_jax.methods.style_loss.rollouts import Batch, Models
from sst_jax.methods.style_loss.terms import Term, resolve_terms
from sst_jax.nn.classifier import Params
from sst_jax.nn.generator import Generator, Samples
from sst_jax.nn.language_model import LanguageModel
from sst_jax.training.classifier import make_classifier_module
from sst_jax.training.pairs import PackedCapacity
from sst_jax.training.prepare import TrainingSet
from sst_jax.training.step import get_compute_dtype
from sst_jax.training.task import TrainingTask


def attach_models(
    generator: Generator,
    config: Config,
    data: TrainingSet,
    style_loss: StyleLossConfig,
    language_model_config: LanguageModelConfig,
) -> Models:
    """Return `generator` with the classifier, and with a language model if a term uses one."""
    numeric: dict[str, Any] = {"dtype": get_compute_dtype(config.precision), "remat": config.remat}
    generator, language_model = generator.clone(**numeric), None
    if any(term.definition.uses_language_model for term in resolve_terms(style_loss)):
        language_model = LanguageModel.for_generator(language_model_config.model, generator)
    return Models(generator, make_classifier_module(config, data), language_model)


def _is_sampled(loss_fn: StyleLossFn) -> bool:
    return loss_fn.config.rollout == "sampled" and bool(loss_fn.terms)


def make_rollout_batch(
    loss_fn: StyleLossFn, source: Ids, target: Ids, capacity: PackedCapacity, styles: Ids, rows: Ids
) -> Batch:
    """`rows` are the dataset indices, with -1 for padding. Any samples are zeros."""
    config, samples = loss_fn.config, None
    style_loss_mask = (np.arange(len(rows)) < config.share * len(rows)) & (rows >= 0)
    if _is_sampled(loss_fn):
        shape = len(rows), config.sample_count, target.shape[1]
        samples = Samples(np.zeros(shape, np.int32), np.zeros(shape, np.float32))  # type: ignore[arg-type]
    return Batch(source, target, styles, rows, style_loss_mask, capacity, samples)  # type: ignore[arg-type]


def add_style_loss(task: TrainingTask, loss_fn: StyleLossFn) -> TrainingTask:
    """Return `task` with the terms' own parameters, and the sampler of a sampled rollout."""
    config, init_fn = loss_fn.config, task.init_fn

    def init_own_params(term: Term) -> Params:
        key = jax.random.fold_in(jax.random.key(task.seed), zlib.crc32(term.name.encode()))
        return init_term_params(term, loss_fn.models, config, key)

    terms = loss_fn.terms
    initializers = {term.params_key: jax.jit(partial(init_own_params, term)) for term in terms}
    auxiliary_schedules = {
        term.params_key: replace(task.schedule, learning_rate=term.config.learning_rate)
        for term in terms
        if initializers[term.params_key].eval_shape()
    }
    return dataclasses.replace(
        task,
        init_fn=lambda: init_fn() | {key: initializers[key]() for key in auxiliary_schedules},
        # Any other term's scale is unknown, so only a value that is not finite is a divergence.
        max_loss=task.max_loss + (math.inf if config.terms else 20 * config.weight),
        auxiliary_schedules=auxiliary_schedules,
        sample_fn=loss_fn.sample_rewrites if _is_sampled(loss_fn) else None,
        sample_interval=config.sample_interval,
    )
