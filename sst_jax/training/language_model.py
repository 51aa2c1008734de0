"""The training task of a language model of each style."""

from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sst_jax import cluster
from sst_jax.config import Config, Schedule
from sst_jax.data.tokens import PAD
from sst_jax.nn.classifier import Params
from sst_jax.nn.language_model import LanguageModel, SingleStackModel
from sst_jax.nn.rng import PerExampleRng
from sst_jax.store.weights import RATES, save_weights
from sst_jax.training.prepare import TrainingSet
from sst_jax.training.seq2seq import Batch, make_seq2seq_task
from sst_jax.training.step import init_params
from sst_jax.training.task import TrainingTask, WeightedLoss


def save_token_rates(directory: Path, data: TrainingSet) -> NDArray[np.float32]:
    rates = data.compute_token_rates()
    cluster.run_on_primary(lambda: save_weights(directory, {"rates": rates}, RATES))
    return rates


def init_stack_params(module: SingleStackModel, seed: int) -> Params:
    return init_params(module, seed, np.ones((1, 1), np.int32), np.zeros(1, np.int32))


def _compute_loss(
    module: LanguageModel, params: Params, batch: Batch, rng: PerExampleRng
) -> WeightedLoss:
    losses = module.bind({"params": params})(batch.target, batch.style, rng, batch.capacity.target)
    return WeightedLoss.from_values(losses, batch.target != PAD)


def make_language_model_task(
    config: Config, data: TrainingSet, module: LanguageModel, schedule: Schedule
) -> TrainingTask:
    init_fn = partial(init_stack_params, module, config.seed)
    examples = data.train.tokens.make_empty_rows(), *data.train
    return make_seq2seq_task(config, module, _compute_loss, init_fn, examples, schedule)
