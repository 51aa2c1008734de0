"""`TrainingTask`: the description of a trained stage, from which its step is built."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from sst_jax.config import Schedule
from sst_jax.data.batches import BatchSampler
from sst_jax.nn.classifier import Params
from sst_jax.training.parallel import BatchIndices


class WeightedLoss(NamedTuple):
    """One shard's contribution to a weighted mean over the global batch."""

    total: Array
    weight: Array
    coefficient: ArrayLike
    """The mean's multiplier in the total loss."""

    @classmethod
    def from_values(
        cls, values: Array, weights: Array, coefficient: ArrayLike = 1.0
    ) -> WeightedLoss:
        weights = weights.astype(jnp.float32)
        return cls((values * weights).sum(), weights.sum(), coefficient)


LossTerms = dict[str, WeightedLoss]
"""The terms of a loss. Each is logged under its key."""


class StepContext(NamedTuple):
    """The inputs of a loss other than its parameters and its batch."""

    step: Int[Array, ""]
    key: PRNGKeyArray
    """The same on every device. Derive noise from it with `PerExampleRng.for_examples`, so that
    the noise does not depend on how the batch is split."""
    frozen: Any
    """The result of `TrainingTask.frozen_fn`."""


ParamsFn = Callable[[], Params]


@dataclasses.dataclass(frozen=True)
class TrainingTask:
    """Weights are given as functions, so `jax.eval_shape` gets their shapes without creating them.

    Attributes:
        init_fn: Returns the initial parameters.
        loss_fn: `loss_fn(params, batch, context)` returns the `LossTerms` of a shard of a batch.
            With a hashable attribute `program_key`, a sweep traces it once for each key.
        dataset: The example indices and the length bucket of each step.
        collate_fn: Returns the batch for some `BatchIndices`: arrays with one row per index.
        schedule: The step count, the AdamW settings and the checkpoint interval.
        seed: The seed of `StepContext.key`.
        max_loss: A mean loss above this value stops training as diverged.
        frozen_fn: Returns arrays that the loss reads, which are neither trained nor checkpointed.
        micro_batches: Each device accumulates the gradient over this many parts of its shard.
        update_transform: Applied to the optimizer's updates.
        has_statistics: If true, `loss_fn` returns `(terms, statistics)`. The second is a dict that
            overwrites top-level entries of the parameters, such as batch norm's running moments.
        auxiliary_schedules: Top-level keys of the parameters that have an AdamW of their own, for
            the steps of `schedule`. They are checkpointed, but are not among the stage's weights.
        sample_fn: `sample_fn(params, batch, context)` returns a shard of a batch, with the same
            shapes, in which it has filled in samples. It has no gradient, and runs for the batches
            of `sample_interval` steps at once, with the parameters from before the first of them.
        steps_per_dispatch: How many steps the host hands to the devices at once. The default is 10,
            or 1 for a single process on a CPU, where a dispatch costs next to nothing.
    """

    init_fn: ParamsFn
    loss_fn: Callable[[Params, Any, StepContext], Any]
    dataset: BatchSampler
    collate_fn: Callable[[BatchIndices], Any]
    schedule: Schedule
    seed: int = 0
    max_loss: float = float("inf")
    frozen_fn: Callable[[], Any] = lambda: None
    micro_batches: int = 1
    update_transform: optax.GradientTransformation | None = None
    has_statistics: bool = False
    auxiliary_schedules: Mapping[str, Schedule] = dataclasses.field(default_factory=dict)
    sample_fn: Callable[[Params, Any, StepContext], Any] | None = None
    sample_interval: int = 25
    steps_per_dispatch: int | None = None

    @functools.cached_property
    def bucket_steps(self) -> dict[int, list[int]]:
        """The steps of each length bucket, among the first thousand, in bucket order."""
        steps: dict[int, list[int]] = {}
        for step in range(min(self.schedule.steps, 1000)):
            steps.setdefault(self.dataset[step][1], []).append(step)
        return dict(sorted(steps.items()))  # so that a program's branches do not depend on the seed
