"""A training task or a rewriting program with its arguments on the devices, ready to be timed."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from msgspec.structs import replace

from sst_jax.backend import get_backend
from sst_jax.bench.cases import Case
from sst_jax.bench.flops import count_flops, count_step_flops
from sst_jax.bench.inputs import BenchmarkInputs
from sst_jax.bench.rewriting import PROGRAMS, Program
from sst_jax.compilation import get_compiler_options
from sst_jax.config import Config
from sst_jax.data.tokens import PAD, Ids
from sst_jax.methods import get_method_name
from sst_jax.nn.linear import use_full_precision
from sst_jax.training import parallel
from sst_jax.training.prepare import TrainingSet
from sst_jax.training.runner import StepRunner
from sst_jax.training.state import init_train_state
from sst_jax.training.task import TrainingTask
from sst_jax.training.windows import get_window_length

_MAX_STEPS = 10**9


@dataclasses.dataclass(frozen=True)
class Workload:
    compile: Callable[[], list[Any]]
    """Returns the executables that `run` uses."""
    run: Callable[[int], object]
    """Makes that many calls, and waits for the last."""
    batches_per_call: int
    token_count: int
    padding: float
    count_flops: Callable[[], float | None]
    """For one batch, over all devices. It traces the function again."""


def run_calls(call: Callable[[], object], call_count: int) -> None:
    """Call `call` repeatedly and wait for the last result. An accelerator queues the calls."""
    for _ in range(call_count):
        result = call()
    jax.block_until_ready(result)


def run_windows(runner: StepRunner, window_length: int, window_count: int) -> None:
    """Run that many windows of steps, and wait for the last."""
    runner.run_steps(runner.step + window_count * window_length)
    runner.flush_metrics()


def list_task_options(config: Config) -> dict[str, set[str]]:
    """Return each training task and rewriting program, with the `Case` fields that it can vary."""
    tasks = BenchmarkInputs(config, Case("", 2, 4, "float32", 1, micro_batches=2)).tasks
    programs = list(PROGRAMS.get(get_method_name(config), {}))
    if config.is_paired:  # Its rewriter neither deletes nor has a second model.
        programs = [name for name in programs if name not in ("deletion", "score", "few-shot")]
    # A CPU rewrites in float32, as the latent methods do on any device.
    float32_programs = {"edit", "greedy"} if "edit" in programs else set()
    if get_backend() == "cpu":
        float32_programs = set(programs)
    return {
        name: {"precision", "devices", *["micro_batches"] * (task.micro_batches > 1)}
        for name, task in tasks.items()
    } | {name: set() if name in float32_programs else {"precision"} for name in programs}


@dataclasses.dataclass(frozen=True)
class RepeatedBatch:
    """Stands in for a `BatchSampler`, with the same `indices` at every step."""

    indices: Ids
    bucket: int = 0
    steps_per_epoch = 1

    @property
    def step_counts(self) -> dict[int, int]:
        return {self.bucket: 1}

    def __getitem__(self, step: int) -> tuple[Ids, int]:
        return self.indices, self.bucket


def make_endless_runner(task: TrainingTask, devices: parallel.Devices = None) -> StepRunner:
    """Return the runner of `train` on initial weights, with no last step and no checkpoints."""
    schedule = replace(task.schedule, steps=_MAX_STEPS, checkpoint_every=_MAX_STEPS)
    task = dataclasses.replace(task, schedule=schedule)
    return StepRunner(task, init_train_state(task), task.frozen_fn(), devices)


def make_repeating_runner(task: TrainingTask, inputs: BenchmarkInputs) -> StepRunner:
    """Return the runner of `train`, with the batch of `inputs` at every step."""
    dataset: Any = RepeatedBatch(inputs.rows)
    devices = jax.devices()[: inputs.case.devices]
    return make_endless_runner(dataclasses.replace(task, dataset=dataset), devices)


def _make_training_workload(task: TrainingTask, inputs: BenchmarkInputs) -> Workload:
    devices, runner = jax.devices()[: inputs.case.devices], make_repeating_runner(task, inputs)
    batch = task.collate_fn(parallel.make_batch_indices(inputs.rows, 0, devices))
    padding = inputs.padding
    if capacity := getattr(batch, "capacity", None):
        slot_count = (capacity.source + capacity.target) * len(devices) * task.micro_batches
        padding = 1 - int(np.sum(batch.source != PAD) + np.sum(batch.target != PAD)) / slot_count

    return Workload(
        compile=runner.compile_programs,
        run=partial(run_windows, runner, get_window_length(task)),
        batches_per_call=get_window_length(task),
        token_count=len(inputs.tokens.values),
        padding=padding,
        count_flops=lambda: len(devices) * count_step_flops(task, batch, len(devices)),
    )


def _count_program_flops(program: Program) -> float | None:
    if program.iteration_count is None:
        return None
    return count_flops(program.function, *program.arguments).get_total(program.iteration_count)


def make_workload(config: Config, case: Case, data: TrainingSet | None = None) -> Workload:
    inputs = BenchmarkInputs(config, case, data)
    if case.task in inputs.tasks:
        return _make_training_workload(inputs.tasks[case.task], inputs)
    program = PROGRAMS[get_method_name(config)][case.task](inputs)

    @jax.jit(compiler_options=get_compiler_options(has_gradient=False))
    def function(*arguments: Any) -> Any:
        with use_full_precision():  # as in `map_batches`
            return program.function(*arguments)

    arguments = jax.device_put(program.arguments)
    return Workload(
        compile=lambda: [function.lower(*arguments).compile()],
        run=partial(run_calls, partial(function, *arguments)),
        batches_per_call=1,
        token_count=len(inputs.tokens.values),
        padding=inputs.padding,
        count_flops=partial(_count_program_flops, program),
    )
