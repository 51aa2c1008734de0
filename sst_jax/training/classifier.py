"""The stage that trains a style classifier."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import NDArray

from sst_jax import cluster
from sst_jax.batching import classify
from sst_jax.classifiers import build_classifier
from sst_jax.config import Config, Schedule
from sst_jax.data.batches import BatchSampler
from sst_jax.data.tokens import Ids
from sst_jax.errors import UserError
from sst_jax.nn.classifier import Classifier, Params, Tokens
from sst_jax.nn.losses import cross_entropy
from sst_jax.nn.rng import PerExampleRng
from sst_jax.nn.scorers import Scorer, make_scorer
from sst_jax.store.record import Stage
from sst_jax.store.run import Run
from sst_jax.store.weights import load_weights
from sst_jax.terminal import log_message
from sst_jax.training.loop import DevResult, fit, scale_schedule
from sst_jax.training.parallel import BatchIndices
from sst_jax.training.prepare import Examples, TokenizedCorpus, TrainingSet
from sst_jax.training.probes import probe_classifier
from sst_jax.training.specs import make_training_spec
from sst_jax.training.step import get_compute_dtype, init_params
from sst_jax.training.task import LossTerms, StepContext, TrainingTask, WeightedLoss
from sst_jax.training.warm_start import NO_WARM_START, WarmStart


class LabeledBatch(NamedTuple):
    tokens: Tokens
    style: Int[Array, " batch"]
    weight: Float[Array, " batch"]
    example: Int[Array, " batch"]


def make_classifier_module(config: Config, data: TrainingSet) -> Classifier:
    dtype = get_compute_dtype(config.precision)
    return build_classifier(config.classifier, data.vocab_size, len(data.styles), dtype)


def init_classifier_params(module: Classifier, seed: int) -> Params:
    return init_params(module, seed, np.ones((1, 1), np.int32))


def compute_class_weights(labels: Ids) -> NDArray[np.float32]:
    """Give each style equal total weight, so that a probability near chance means "no style"."""
    return (len(labels) / np.bincount(labels)).astype(np.float32)


def make_labeled_dataset(
    config: Config, examples: Examples, schedule: Schedule, seed: int
) -> tuple[BatchSampler, Callable[[BatchIndices], LabeledBatch]]:
    """Return the `dataset` and the `collate_fn` of a task on sentences and their styles."""
    tokens, labels = examples
    # These steps are so cheap that further buckets would cost more to compile than they save.
    dataset = BatchSampler(tokens.lengths, schedule, min(2, config.length_buckets), seed)
    class_weights = compute_class_weights(labels)

    def collate(indices: BatchIndices) -> LabeledBatch:
        rows, style = indices.local, labels[indices.local]
        padded = tokens.pad(rows, dataset.widths[indices.bucket])
        return LabeledBatch(padded, style, class_weights[style] * (rows >= 0), rows)  # type: ignore[arg-type]

    return dataset, collate


def make_classifier_task(
    config: Config, data: TrainingSet, schedule: Schedule, seed: int
) -> TrainingTask:
    module = make_classifier_module(config, data)

    def compute_loss(params: Params, batch: LabeledBatch, context: StepContext) -> LossTerms:
        rng = PerExampleRng.for_examples(context.key, batch.example)
        logits = module.apply({"params": params}, batch.tokens, rng)
        return {"loss": WeightedLoss.from_values(cross_entropy(logits, batch.style), batch.weight)}

    compute_loss.program_key = module  # type: ignore[attr-defined]
    dataset, collate = make_labeled_dataset(config, data.train, schedule, seed)
    return TrainingTask(
        init_fn=partial(init_classifier_params, module, seed),
        loss_fn=compute_loss,
        dataset=dataset,
        collate_fn=collate,
        schedule=schedule,
        seed=seed,
        max_loss=5 * math.log(len(data.styles)),
    )


def compute_balanced_accuracy(logits: NDArray[np.float32], labels: Ids) -> float:
    """Return the mean recall over the styles."""
    return float(
        np.mean(np.bincount(labels, logits.argmax(axis=1) == labels) / np.bincount(labels))
    )


def _compute_dev_accuracy(module: Classifier, params: Params, dev: Examples) -> float:
    return compute_balanced_accuracy(classify(make_scorer(module, params), dev.tokens), dev.labels)


def _run_classifier_stage(
    run: Run,
    name: str,
    config: Config,
    data: TokenizedCorpus,
    seed: int,
    is_required: bool = True,
    warm_start: WarmStart = NO_WARM_START,
) -> Stage:
    module = make_classifier_module(config, data)

    def score_params(params: Params) -> DevResult:
        return DevResult({"score": 100 * _compute_dev_accuracy(module, params, data.dev)})

    def build_stage(directory: Path) -> None:
        schedule = scale_schedule(config.classifier.train, data.train.tokens.lengths, name)
        task = warm_start.apply(make_classifier_task(config, data, schedule, seed))
        fit(task, score_params, run.directory, directory)
        cluster.run_on_primary(lambda: check_accuracy(directory))

    def check_accuracy(directory: Path) -> None:
        accuracy = _compute_dev_accuracy(module, load_weights(directory), data.dev)
        chance = 1 / len(data.styles)
        standard_error = chance * math.sqrt(
            (chance * (1 - chance) / np.bincount(data.dev.labels)).sum()
        )
        if accuracy <= chance + np.clip(3 * standard_error, 0.03, 0.1):
            problem = (
                f"the styles can't be told apart: the classifier gets {accuracy:.0%} of the dev "
                f"sentences right, and guessing gets {chance:.0%}"
            )
            if is_required:
                raise UserError(problem)
            log_message(f"{problem}. To rewrite, give one sentence at a time, with --from STYLE")

    probe = probe_classifier(config.classifier, len(data.styles))
    spec = make_training_spec(config, ["classifier"], ["tokens"], {"seed": seed}, probe)
    return run.run_stage(name, warm_start.extend_spec(spec), build_stage)


def train_paired_classifier(
    run: Run, config: Config, data: TokenizedCorpus, warm_start: WarmStart = NO_WARM_START
) -> Scorer:
    """Train the classifier of a method that learns from pairs, and so can do with a weak one."""
    stage = _run_classifier_stage(run, "classifier", config, data, config.seed, False, warm_start)
    return make_scorer(make_classifier_module(config, data), load_weights(stage.directory))


class TrainedClassifier(NamedTuple):
    params: Params
    scorer: Scorer


def train_classifiers(
    run: Run, config: Config, data: TokenizedCorpus
) -> tuple[TrainedClassifier, TrainedClassifier]:
    """Train the method's classifier, and a second one that is used only for dev scores."""

    def train_classifier(name: str, seed: int) -> TrainedClassifier:
        stage = _run_classifier_stage(run, name, config, data, seed)
        params = load_weights(stage.directory)
        return TrainedClassifier(params, make_scorer(make_classifier_module(config, data), params))

    # A seed that no run can have, so that another run's classifier is never the second one.
    return train_classifier("classifier", config.seed), train_classifier(
        "dev-classifier", config.seed + 2**31
    )
