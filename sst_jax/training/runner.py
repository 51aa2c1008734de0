"""Dispatching a task's steps to the devices."""

import collections
import itertools
import os
import time
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from sst_jax.runtime import release_freed_memory
from sst_jax.training import parallel, programs, windows
from sst_jax.training.sharing import get_shared_program
from sst_jax.training.state import TrainState, flatten_state, unflatten_state
from sst_jax.training.step import Metrics
from sst_jax.training.task import TrainingTask

# The host prepares the next dispatch while the devices run these. A longer queue can deadlock the
# all-reduce of simulated CPU devices.
_DISPATCHES_IN_FLIGHT = 2


def _prefetch_windows(
    task: TrainingTask, first_step: int, devices: parallel.Devices
) -> Iterator[windows.Window]:
    """Yield each window while a thread collates the next and copies it to the devices."""
    # The thread ends when `pool` is collected. A `with` would fail to join it at interpreter exit.
    pool = ThreadPoolExecutor(1, "prefetch")
    pending = (
        pool.submit(windows.load_window, task, steps, devices)
        for steps in windows.iter_window_steps(task, first_step)
    )
    for current, _ in itertools.pairwise(itertools.chain(pending, [None])):
        yield current.result()  # type: ignore[union-attr]


class StepRunner:
    """Holds the state on the devices, and accumulates the steps' metrics and durations."""

    def __init__(
        self, task: TrainingTask, state: TrainState, frozen: Any, devices: parallel.Devices = None
    ) -> None:
        self.step = int(state.step)
        """How many steps have been dispatched."""
        self._task, self._max_steps = task, windows.get_steps_per_dispatch(task)
        devices, has_loop = devices and tuple(devices), self._max_steps > 1
        self._train = get_shared_program(programs.make_training_program, task, has_loop, devices)
        self._sample: Any = task.sample_fn and get_shared_program(
            programs.make_sampling_program, task, devices
        )
        self._state, self._constants = parallel.replicate(
            (flatten_state(task, state), programs.Constants.from_task(task, frozen)), devices
        )
        local_count = len(devices or jax.devices()) // jax.process_count()
        self._stop_requests = [
            parallel.put_shards(np.full(local_count, flag, np.int32), devices) for flag in (0, 1)
        ]

        # One program has a branch for the usual shapes of each bucket. A batch with other shapes
        # is rare, and gets a program of its own.
        self._bucket_stacks: dict[Hashable, Any] = {}
        """One stack for each bucket, which is passed to a branch that a window does not use."""
        self._sample_step_counts: dict[Hashable, int] = {}
        for bucket, steps in task.bucket_steps.items():
            window = windows.load_window(task, range(steps[0], steps[0] + 1), devices)
            self._bucket_stacks |= window.stacks
            count = programs.get_sample_step_count(task, bucket)
            self._sample_step_counts[window.signatures[0]] = count

        self._windows = _prefetch_windows(task, self.step, devices)
        self._window = windows.Window(range(0), [], {})
        self._metrics: list[Metrics] = []
        self._stop_flags = collections.deque[Array](maxlen=_DISPATCHES_IN_FLIGHT)
        self._compiled: set[tuple[Hashable, ...]] = set()
        self._flushed_step, self._timed_steps, self._seconds = self.step, 0, 0.0
        self._seconds_per_step = 0.0

    def _get_branches(self, signature: Hashable) -> tuple[Hashable, ...]:
        """Return the signatures of the program that runs a batch with `signature`."""
        is_shared = self._max_steps > 1 and signature in self._bucket_stacks
        return tuple(self._bucket_stacks) if is_shared else (signature,)

    def _make_training_arguments(
        self, branches: tuple[Hashable, ...], offsets: range, stop_requested: bool
    ) -> tuple[Any, ...]:
        stacks = self._bucket_stacks | self._window.stacks
        indices = np.full(windows.get_window_length(self._task), -1, np.int32)
        indices[offsets] = [branches.index(self._window.signatures[i]) for i in offsets]
        stop_flags = self._stop_requests[stop_requested]
        shards = tuple(stacks[signature] for signature in branches), stop_flags
        return self._state, self._constants, shards, indices

    def _make_sampling_arguments(self, signature: Hashable, offsets: Any) -> tuple[Any, ...]:
        offsets = np.resize(offsets, self._sample_step_counts.get(signature, 1))
        indices = np.array([offsets, self._window.steps.start + offsets], np.int32)
        stack = (self._bucket_stacks | self._window.stacks)[signature]
        return self._state.params, self._constants, stack, indices

    def compile_programs(self) -> list[Any]:
        """Compile all programs concurrently, and return them. `run_steps` reuses them."""
        calls = [
            (self._train, self._make_training_arguments(branches, range(0), False))
            for branches in dict.fromkeys(map(self._get_branches, self._bucket_stacks))
        ]
        if self._task.sample_fn:
            calls += [
                (self._sample, self._make_sampling_arguments(signature, 0))
                for signature in self._bucket_stacks
            ]
        # More compilations than cores would only add up their memory.
        with ThreadPoolExecutor(os.process_cpu_count()) as pool:
            futures = [
                pool.submit(call.prepare_compilation(*arguments)) for call, arguments in calls
            ]
            return [future.result() for future in futures]

    def _start_window(self) -> None:
        self._window = window = next(self._windows)
        for signature in window.stacks if self._task.sample_fn else ():
            offsets = [i for i, other in enumerate(window.signatures) if other == signature]
            count = self._sample_step_counts.get(signature, 1)
            for part in itertools.batched(offsets, count, strict=False):
                arguments = self._make_sampling_arguments(signature, part)
                window.stacks[signature] = self._sample(*arguments)

    def _dispatch(self, last_step: int, stop_requested: bool) -> None:
        started = time.perf_counter()
        if self.step not in self._window.steps:
            self._start_window()
        steps, signatures, _ = self._window
        start, end = self.step - steps.start, min(last_step, steps.stop) - steps.start
        branches = self._get_branches(signatures[start])
        runnable = signatures[start : min(end, start + self._max_steps)]
        count = len([*itertools.takewhile(branches.__contains__, runnable)])
        if is_first_call := branches not in self._compiled:
            release_freed_memory()  # Earlier buffers had other sizes.
        self._state, (metrics, stop_flag) = self._train(
            *self._make_training_arguments(branches, range(start, start + count), stop_requested)
        )
        self.step += count
        self._metrics.append(metrics)
        self._stop_flags.append(stop_flag)
        self._stop_flags[0].block_until_ready()
        if is_first_call:
            self._compiled.add(branches)
            release_freed_memory()  # the compiler's
        else:
            self._timed_steps += count
            self._seconds += time.perf_counter() - started

    def run_steps(self, last_step: int, is_stop_requested: Callable[[], bool] = bool) -> bool:
        """Advance `step` to `last_step`, or return True as soon as training should stop.

        The request is all-reduced inside the program, so all processes stop after the same step.
        """
        while self.step < last_step:
            self._dispatch(last_step, is_stop_requested())
            # Samples are not checkpointed, so a window that has them runs to its end.
            can_stop = self._task.sample_fn is None or self.step == self._window.steps.stop
            if can_stop and np.asarray(self._stop_flags[0]).any():
                return True
        return False

    def flush_metrics(self) -> tuple[dict[str, float], float]:
        """Return the metrics and the seconds per step, averaged since the previous call."""
        started = time.perf_counter()
        sums, self._metrics = jax.device_get(self._metrics), []
        if self._timed_steps:
            seconds = self._seconds + time.perf_counter() - started
            self._seconds_per_step = seconds / self._timed_steps
        step_count, self._flushed_step = self.step - self._flushed_step, self.step
        self._timed_steps, self._seconds = 0, 0.0
        means = {name: float(sum(part[name] for part in sums)) / step_count for name in sums[0]}
        return means, self._seconds_per_step

    def copy_state_to_host(self) -> TrainState:
        """A view would be overwritten by the next step."""
        return unflatten_state(jax.tree.map(np.array, jax.device_get(self._state)))
