"""Collating the batches of several consecutive steps, for one transfer to the devices."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from sst_jax.backend import get_backend
from sst_jax.training import parallel
from sst_jax.training.task import TrainingTask

_DEFAULT_LENGTH = 10


class Window(NamedTuple):
    steps: range
    signatures: list[Hashable]
    """For each step, the shapes of its batch."""
    stacks: dict[Hashable, Any]
    """For each signature, arrays of shape (devices, window length, rows, ...). The second index is
    the step's offset in `steps`; the batches at other signatures' offsets are zeros."""


def get_steps_per_dispatch(task: TrainingTask) -> int:
    is_local_cpu = get_backend() == "cpu" and jax.process_count() == 1
    return task.steps_per_dispatch or (1 if is_local_cpu else _DEFAULT_LENGTH)


def get_window_length(task: TrainingTask) -> int:
    return task.sample_interval if task.sample_fn else get_steps_per_dispatch(task)


def find_next_multiple(step: int, intervals: Iterable[int]) -> int:
    """Return the first step after `step` that one of `intervals` divides."""
    return min(step - step % interval + interval for interval in intervals)


def iter_window_steps(task: TrainingTask, first_step: int) -> Iterator[range]:
    """Windows end at every checkpoint, so that a resumed run samples with the same parameters."""
    intervals = get_window_length(task), task.schedule.checkpoint_every, task.schedule.steps
    while first_step < task.schedule.steps:
        end = find_next_multiple(first_step, intervals)
        yield range(first_step, end)
        first_step = end


def collate_step(task: TrainingTask, step: int, devices: parallel.Devices = None) -> Any:
    """Return the shards of the batch of `step` for this process's devices."""
    indices = parallel.make_batch_indices(*task.dataset[step], devices)
    return parallel.shard_batch(task.collate_fn(indices), devices)


def stack_batches(batches: list[Any], length: int) -> dict[Hashable, Any]:
    """Return `Window.stacks` for the sharded `batches`."""
    stacks: dict[Hashable, Any] = {}
    for offset, batch in enumerate(batches):
        if (signature := parallel.get_signature(batch)) not in stacks:
            stacks[signature] = jax.tree.map(
                lambda x: np.zeros((len(x), length, *x.shape[1:]), x.dtype), batch
            )
        for stack, shards in zip(*map(jax.tree.leaves, (stacks[signature], batch)), strict=True):
            stack[:, offset] = shards
    return stacks


def load_window(task: TrainingTask, steps: range, devices: parallel.Devices = None) -> Window:
    batches = [collate_step(task, step, devices) for step in steps]
    stacks = stack_batches(batches, get_window_length(task))
    on_devices = {key: parallel.put_shards(stack, devices) for key, stack in stacks.items()}
    return Window(steps, [parallel.get_signature(batch) for batch in batches], on_devices)
