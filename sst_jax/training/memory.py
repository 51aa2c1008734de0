"""Checking that the steps of all stages fit in memory, before the first one runs."""

import math
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import psutil
from msgspec.structs import replace

from sst_jax.compilation import get_compiler_options
from sst_jax.config import Config
from sst_jax.errors import UserError
from sst_jax.terminal import log_message
from sst_jax.training import parallel, programs, windows
from sst_jax.training.outline import OutlineFn, resample_examples
from sst_jax.training.prepare import TokenizedCorpus
from sst_jax.training.task import TrainingTask

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_MAX_SENTENCE_COUNT = 2**19
_MAX_MICRO_BATCHES = 1024


def get_memory_limit() -> float:
    """Return the bytes that one device can use. Simulated CPU devices share the host's."""
    if statistics := jax.local_devices()[0].memory_stats():
        return statistics["bytes_limit"]
    total = psutil.virtual_memory().total
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdecimal():
        total = min(total, int(limit))
    return (total + psutil.swap_memory().total) / jax.local_device_count()


def get_program_bytes(executable: Any) -> int:
    """Return the arguments, results and temporary buffers of a compiled program, on one device."""
    memory = executable.memory_analysis()
    io_bytes = memory.argument_size_in_bytes + memory.output_size_in_bytes
    return io_bytes - memory.alias_size_in_bytes + memory.temp_size_in_bytes


def find_largest_bucket(task: TrainingTask) -> int:
    """Return the length bucket whose batch has the most tokens, with its padding."""
    dataset = task.dataset
    return max(
        sorted(task.bucket_steps, reverse=True),
        key=lambda bucket: dataset.widths[bucket] * dataset.batch_sizes[bucket],
    )


class StepCall(NamedTuple):
    function: Callable[..., Any]
    shapes: tuple[Any, ...]
    updates_state: bool


def list_largest_calls(
    task: TrainingTask, devices: parallel.Devices, shard_count: int | None = None
) -> list[StepCall]:
    """Return the training and any sampling call, on `shard_count` shards of the largest bucket."""
    bucket, has_loop = find_largest_bucket(task), windows.get_steps_per_dispatch(task) > 1
    shards = windows.collate_step(task, task.bucket_steps[bucket][0], devices)
    batch = jax.tree.map(lambda x: x[:shard_count], shards)
    sample_step_count = programs.get_sample_step_count(task, bucket)
    training, sampling = programs.get_argument_shapes(task, batch, sample_step_count)
    calls = [StepCall(partial(programs.run_training_steps, task, has_loop), training, True)]
    if task.sample_fn:
        calls.append(StepCall(partial(programs.sample_steps, task), sampling, False))
    return calls


def measure_step_bytes(task: TrainingTask, devices: parallel.Devices = None) -> int:
    """Compile one device's part of the largest step. No other process has to take part."""
    device = (devices or jax.local_devices())[0]
    return max(
        get_program_bytes(
            parallel.jit_one_shard(function, device, (0,) if updates_state else ())
            .lower(*shapes)
            .compile(get_compiler_options(has_gradient=updates_state))
        )
        for function, shapes, updates_state in list_largest_calls(task, devices, shard_count=1)
    )


def bound_step_bytes(task: TrainingTask) -> float:
    """Overestimate a step's memory, from the shapes of its weights and batches alone."""
    leaves = jax.tree.leaves(jax.eval_shape(lambda: (task.init_fn(), task.frozen_fn())))
    # A token's activations at a matrix are about as many as its longer side.
    matrices = [leaf for leaf in leaves if leaf.ndim > 1 and leaf.size]
    activation_count = sum(leaf.size / min(leaf.shape[-2:]) for leaf in matrices)
    bucket = find_largest_bucket(task)
    width, shard_count = task.dataset.widths[bucket] + 1, jax.device_count() * task.micro_batches
    token_count = width * math.ceil(task.dataset.batch_sizes[bucket] / shard_count)
    # Attention, and a rollout's saved caches, grow with the width.
    return (
        32 * sum(leaf.size for leaf in leaves) + (12 + width / 2) * activation_count * token_count
    )


def describe_remedy(
    name: str,
    config: Config,
    outline_fn: Callable[[Config], list[Any]],
    measure_fn: Callable[[TrainingTask], float],
    required_bytes: float,
    limit: float,
) -> str:
    """Return how to make stage `name` fit in `limit` bytes, which `measure_fn` confirms."""
    count = config.micro_batches
    while True:
        # Memory falls at most in proportion, so no smaller power of two can fit.
        count = 2 ** math.ceil(math.log2(count * required_bytes / limit))
        changed = replace(config, micro_batches=min(count, _MAX_MICRO_BATCHES))
        task = next(stage.task for stage in outline_fn(changed) if stage.name == name)
        if task.micro_batches == 1:
            return "--micro-batches does not apply to it; lower its batch size"
        previous_bytes, required_bytes = required_bytes, measure_fn(task)
        if required_bytes <= limit:
            return f"it fits with --micro-batches {task.micro_batches}"
        if required_bytes > 0.98 * previous_bytes:
            return "no --micro-batches is enough; use a smaller model"


def check_memory(
    config: Config, data: TokenizedCorpus, outline_fn: OutlineFn, finished: Collection[str]
) -> None:
    """Raise `UserError` if a stage that is not `finished` would not fit on this process's devices.

    Only a stage whose bound exceeds the limit is compiled.
    """
    if len(data.train.labels) > _MAX_SENTENCE_COUNT:  # An outline holds copies of the corpus.
        data = resample_examples(data, _MAX_SENTENCE_COUNT)
    try:
        outline = outline_fn(config, data)
    except UserError, OSError:
        return  # A resumed run may have lost its parent or BART. A stage that needs one says so.
    stages_by_task = {
        id(stage.task): stage
        for stage in reversed(outline)
        if stage.task and stage.task.schedule.steps and stage.name not in finished
    }
    limit, required = get_memory_limit(), {}
    for name, task, *_ in reversed(stages_by_task.values()):
        if task and bound_step_bytes(task) > limit:
            log_message(f"{name}: compiling its largest step, to check that it fits in memory")
            required[name] = measure_step_bytes(task)
    if max(required.values(), default=0) > limit:
        name = max(required, key=required.__getitem__)
        remedy = describe_remedy(
            name, config, lambda x: outline_fn(x, data), measure_step_bytes, required[name], limit
        )
        raise UserError(
            f"a step of the {name} stage needs {required[name] / 1e6:,.0f} MB, and a device has "
            f"{limit / 1e6:,.0f} MB; {remedy}"
        )
