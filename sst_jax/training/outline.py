"""A method's stages, described without running them, for `plan` and the memory check."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sst_jax.config import Config, Schedule
from sst_jax.nn.language_model import LanguageModel
from sst_jax.terminal import silence_messages
from sst_jax.training.classifier import make_classifier_task
from sst_jax.training.language_model import make_language_model_task
from sst_jax.training.loop import scale_schedule
from sst_jax.training.prepare import TokenizedCorpus, TrainingSet
from sst_jax.training.task import TrainingTask

SentenceCounts = Mapping[str, float]
"""How many sentences pass through each of the rewriting programs that `bench` times."""


class StageOutline(NamedTuple):
    name: str
    task: TrainingTask | None
    """With placeholders for the results of earlier stages. None if the stage trains nothing."""
    sentence_counts: SentenceCounts
    """For each dev score of a trained stage, and otherwise for the whole stage."""
    is_intermediate: bool = False
    """Whether the finished model lacks the weights of this trained stage."""

    def as_intermediate(self) -> StageOutline:
        return self._replace(is_intermediate=True)


OutlineFn = Callable[[Any, TokenizedCorpus], list[StageOutline]]
"""`outline_stages(config, data)`, of a method's module `outline`."""


def outline_training(
    name: str,
    data: TrainingSet,
    schedule: Schedule,
    task_fn: Callable[[Schedule], TrainingTask],
    dev_counts: SentenceCounts | None = None,
) -> StageOutline:
    """`task_fn` gets `schedule` as scaled to `data`."""
    with silence_messages():
        schedule = scale_schedule(schedule, data.train.tokens.lengths, name)
    return StageOutline(name, task_fn(schedule), dev_counts or {})


def outline_classifiers(config: Config, data: TrainingSet) -> list[StageOutline]:
    """Return the two stages of `train_classifiers`, which share one task."""
    stage = outline_training(
        "classifier",
        data,
        config.classifier.train,
        lambda schedule: make_classifier_task(config, data, schedule, config.seed),
    )
    return [stage, stage._replace(name="dev-classifier").as_intermediate()]


def outline_language_model(
    config: Config, data: TrainingSet, module: LanguageModel, schedule: Schedule
) -> StageOutline:
    task_fn = partial(make_language_model_task, config, data, module)
    return outline_training("language-model", data, schedule, task_fn)


def outline_deletion(name: str, data: TrainingSet) -> StageOutline:
    return StageOutline(name, None, {"deletion": len(data.train.labels)})


def resample_examples[Data: TrainingSet](data: Data, count: float) -> Data:
    """Return `data` with `count` of its training sentences, repeated if it has fewer."""
    rng, size = np.random.default_rng(0), len(data.train.labels)
    rows = np.resize(rng.choice(size, min(size, int(count)), replace=False), int(count))
    return dataclasses.replace(data, train=data.train.take(rows))
