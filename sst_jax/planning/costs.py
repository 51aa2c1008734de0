"""The arithmetic of a task's steps in each length bucket, from traced programs."""

import collections
import dataclasses
import itertools
import math
from typing import Any, NamedTuple

import jax
import optax

from sst_jax.bench.flops import count_jaxpr_flops, count_jaxpr_operations, trace_step
from sst_jax.training import parallel, programs, windows
from sst_jax.training.state import MAIN, split_groups
from sst_jax.training.task import TrainingTask


class ProgramCost(NamedTuple):
    """One program in one bucket, on one device."""

    calls_per_step: float
    """Averaged over the steps of all buckets."""
    flops: float
    """For one step."""
    steps_per_call: int
    """For a sampling program, including those that only pad a call."""
    operation_count: float
    """The primitives that a call runs. Kernel launches are roughly proportional to them."""


@dataclasses.dataclass(frozen=True)
class TaskCost:
    training: dict[int, ProgramCost]
    sampling: dict[int, ProgramCost]
    """By bucket, as `training` is; empty for a task that does not sample."""

    def get_bucket_flops(self, bucket: int) -> float:
        return sum(costs[bucket].flops for costs in (self.training, self.sampling) if costs)

    @property
    def mean_flops(self) -> float:
        """For one step, with its share of sampling."""
        return sum(
            self.training[bucket].calls_per_step * cost.flops
            for bucket, cost in (*self.training.items(), *self.sampling.items())
        )

    @property
    def mean_executed_flops(self) -> float:
        """Like `mean_flops`, but with the steps that only pad a sampling call."""
        costs = *self.training.values(), *self.sampling.values()
        return sum(cost.calls_per_step * cost.steps_per_call * cost.flops for cost in costs)


def make_abstract_task(task: TrainingTask) -> TrainingTask:
    """Return `task` with zeros for weights, so that their initializers are traced only once."""
    params, frozen = jax.eval_shape(lambda: (task.init_fn(), task.frozen_fn()))
    return dataclasses.replace(
        task,
        init_fn=lambda: optax.tree.zeros_like(params),
        frozen_fn=lambda: optax.tree.zeros_like(frozen),
    )


def count_parameters(task: TrainingTask) -> int:
    """Return the size of the weights that the stage saves."""
    params = split_groups(task, jax.eval_shape(task.init_fn))[MAIN]
    return sum(leaf.size for leaf in jax.tree.leaves(params))


def get_max_trip_count(task: TrainingTask, bucket: int) -> int:
    """Return the trip count to assume for a decoder loop that ends with its longest row."""
    return task.dataset.widths[bucket] + 1


def _count_sampling_calls(task: TrainingTask, steps: list[int], steps_per_call: int) -> int:
    """Return the calls that sample for `steps`, which are those of one bucket."""
    ends = [window.stop for window in itertools.islice(windows.iter_window_steps(task, 0), 1000)]
    counts = collections.Counter(next(end for end in ends if step < end) for step in steps)
    return sum(math.ceil(count / steps_per_call) for count in counts.values())


def compute_task_cost(task: TrainingTask, devices: parallel.Devices) -> TaskCost:
    bucket_steps, cost = task.bucket_steps, TaskCost({}, {})
    step_count = sum(map(len, bucket_steps.values()))

    def count_work(jaxpr: Any, bucket: int) -> tuple[float, float]:
        counts = count_jaxpr_flops(jaxpr), count_jaxpr_operations(jaxpr)
        flops, operations = (x.get_total(get_max_trip_count(task, bucket)) for x in counts)
        return flops, operations

    for bucket, steps in bucket_steps.items():
        indices = parallel.make_batch_indices(*task.dataset[steps[0]], devices)
        training, *sampling = trace_step(task, task.collate_fn(indices), indices.device_count)
        share, (flops, operations) = len(steps) / step_count, count_work(training, bucket)
        cost.training[bucket] = ProgramCost(share, flops, 1, operations)
        for jaxpr in sampling:
            size = programs.get_sample_step_count(task, bucket)
            flops, operations = count_work(jaxpr, bucket)
            calls_per_step = _count_sampling_calls(task, steps, size) / step_count
            cost.sampling[bucket] = ProgramCost(calls_per_step, flops, size, operations)
    return cost
