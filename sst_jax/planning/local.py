"""Estimates for this machine, from a few real steps on random weights."""

import dataclasses
import functools
import math
import os
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import psutil

from sst_jax.backend import get_backend
from sst_jax.batching import THREAD_COUNT
from sst_jax.bench.timing import measure_matrix_peak, measure_seconds_per_call
from sst_jax.bench.workloads import RepeatedBatch, make_endless_runner, make_workload, run_windows
from sst_jax.config import Config
from sst_jax.data.batches import iter_sorted_batches
from sst_jax.planning.costs import compute_task_cost, count_parameters, make_abstract_task
from sst_jax.planning.inference import make_typical_batch
from sst_jax.planning.launches import count_mean_launches
from sst_jax.planning.results import StepEstimate
from sst_jax.runtime import release_freed_memory
from sst_jax.training import memory, windows
from sst_jax.training.prepare import TrainingSet
from sst_jax.training.task import TrainingTask

_REPEATS = 7
_MAX_STEP_SECONDS = 2.0
_PEAK_SHARE = 0.55
"""For a step that is too slow or too large to run. `bench` measures 50% to 67% on a CPU."""
_MAX_KEPT_BYTES = 2**30
_CPU_SAMPLE_INTERVAL = 4
_SAVED_BYTES_PER_PARAMETER = 24
"""While a checkpoint is written: a copy of the weights and Adam's moments, and Orbax's buffers."""


def _get_resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def _get_retained_bytes() -> int:
    release_freed_memory()
    return _get_resident_bytes()


def _count_rounds(program_count: int) -> int:
    """Return how many compilations run in sequence, with one on each core."""
    return math.ceil(program_count / (os.process_cpu_count() or 1))


def _restrict_task(task: TrainingTask, bucket: int) -> TrainingTask:
    """Return `task` with one batch of `bucket` at every step."""
    batch = task.dataset[task.bucket_steps[bucket][0]]
    dataset: Any = RepeatedBatch(*batch)
    interval = min(task.sample_interval, _CPU_SAMPLE_INTERVAL)
    return dataclasses.replace(task, dataset=dataset, sample_interval=interval)


class _Measurement(NamedTuple):
    init_seconds: float
    compile_seconds: float
    seconds_per_step: float
    executables: list[Any]
    program_bytes: int
    compiler_bytes: int
    """What compiling used and then freed."""
    retained_bytes: int
    """What the process gained by compiling."""
    resident_bytes: int
    """The larger of the process's sizes after compiling and after running."""


def _run_task(task: TrainingTask) -> _Measurement:
    started, runner = time.perf_counter(), make_endless_runner(task)
    init_seconds, initial_bytes = time.perf_counter() - started, _get_retained_bytes()
    started, executables = time.perf_counter(), runner.compile_programs()
    compile_seconds, compiling_bytes = time.perf_counter() - started, _get_resident_bytes()
    retained_bytes, length = _get_retained_bytes() - initial_bytes, windows.get_window_length(task)
    seconds = measure_seconds_per_call(functools.partial(run_windows, runner, length), _REPEATS)
    return _Measurement(
        init_seconds,
        compile_seconds,
        statistics.median(seconds) / length,
        executables,
        max(map(memory.get_program_bytes, executables)),
        max(0, compiling_bytes - initial_bytes - retained_bytes),
        max(0, retained_bytes),
        max(compiling_bytes, _get_resident_bytes()),
    )


class LocalMachine:
    """On a CPU, it times the largest bucket, and scales to the others by their arithmetic."""

    def __init__(self) -> None:
        self.name, self.devices = jax.devices()[0].device_kind, None
        self.device_count, self._is_cpu = jax.device_count(), get_backend() == "cpu"
        self._process_share = jax.local_device_count() if self._is_cpu else 1
        self.memory_limit = memory.get_memory_limit() * self._process_share
        self.note = "Times are estimates, from a few steps on this machine under its present load."
        self._seconds_per_sentence: dict[str, float] = {}
        self._skipped_bytes = 0.0
        """What the programs that `train` compiles, and that are skipped here, would retain."""
        self._rewriting_bytes = 0.0
        """The batches that a dev score runs at once, beside the training steps."""

    def start_task(self, _config: Config, task: TrainingTask) -> Callable[[], StepEstimate]:
        """Nothing runs in the background, which would distort the timings."""
        return functools.partial(self._estimate_task, task)

    def _estimate_task(self, task: TrainingTask) -> StepEstimate:
        """Run `task`, unless its largest step is too slow for that or does not fit."""
        abstract = make_abstract_task(task)
        cost, largest = compute_task_cost(abstract, None), memory.find_largest_bucket(task)
        saved_bytes = _SAVED_BYTES_PER_PARAMETER * count_parameters(abstract)
        rate = _PEAK_SHARE * measure_matrix_peak("float32") / self._process_share
        is_slow = self._is_cpu and cost.get_bucket_flops(largest) / rate > _MAX_STEP_SECONDS
        if is_slow or memory.bound_step_bytes(abstract) * self._process_share > self.memory_limit:
            started = time.perf_counter()
            memory_bytes = program_bytes = float(memory.measure_step_bytes(abstract))
            startup = _count_rounds(len(cost.training)) * (time.perf_counter() - started)
            if self._is_cpu:  # `fit` also holds the initial state on the host.
                memory_bytes = self._process_share * program_bytes + 1.5 * saved_bytes
                memory_bytes += _get_resident_bytes() + self._skipped_bytes
            if is_slow or memory_bytes > self.memory_limit:
                seconds = cost.mean_executed_flops / rate
                return StepEstimate(seconds, startup, program_bytes, memory_bytes, cost.mean_flops)
        if not self._is_cpu:
            run = _run_task(task)
            is_gpu = get_backend() == "gpu"
            return StepEstimate(
                run.seconds_per_step,
                run.init_seconds + run.compile_seconds,
                run.program_bytes,
                run.program_bytes,
                cost.mean_flops,
                count_mean_launches(task, cost, run.executables) if is_gpu else None,
            )
        run = _run_task(_restrict_task(task, largest))
        bucket_count, largest_flops = len(cost.training), cost.get_bucket_flops(largest)
        self._skipped_bytes += (bucket_count - 1) * run.retained_bytes
        # The heap does not shrink to one step's buffers. It keeps those of the other buckets,
        # which reuse what a concurrent compilation freed.
        other_share = sum(map(cost.get_bucket_flops, cost.training)) / largest_flops - 1
        kept_bytes = max(other_share * run.program_bytes, (bucket_count > 1) * run.compiler_bytes)
        extra_bytes = saved_bytes + self._skipped_bytes + self._rewriting_bytes
        return StepEstimate(
            run.seconds_per_step * cost.mean_executed_flops / largest_flops,
            run.init_seconds + _count_rounds(bucket_count) * run.compile_seconds,
            run.program_bytes,
            run.resident_bytes + min(kept_bytes, _MAX_KEPT_BYTES) + extra_bytes,
            cost.mean_flops,
        )

    def estimate_inference_seconds(
        self, config: Config, data: TrainingSet, name: str, sentence_count: float, repeats: int
    ) -> float:
        """The first estimate for the program `name` includes compiling it for each width."""
        compile_seconds = 0.0
        if name not in self._seconds_per_sentence:
            case, batch = make_typical_batch(name, config, data)
            workload = make_workload(config, case, batch)
            lengths = data.train.tokens.lengths[: math.ceil(sentence_count)]
            width_count = len({width for _, width in iter_sorted_batches(lengths, case.batch)})
            before, started = _get_retained_bytes(), time.perf_counter()
            program_bytes = max(map(memory.get_program_bytes, workload.compile()))
            self._rewriting_bytes = max(self._rewriting_bytes, THREAD_COUNT * program_bytes)
            compile_seconds = _count_rounds(width_count) * (time.perf_counter() - started)
            self._skipped_bytes += (width_count - 1) * max(0, _get_retained_bytes() - before)
            seconds = statistics.median(measure_seconds_per_call(workload.run, 3))
            device_count = self.device_count / self._process_share
            self._seconds_per_sentence[name] = seconds / case.batch / device_count
        return compile_seconds + repeats * sentence_count * self._seconds_per_sentence[name]
