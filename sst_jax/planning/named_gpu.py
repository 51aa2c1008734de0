"""Estimates for a GPU that this machine lacks, from XLA's GPU compiler and a cost model."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
from jax.experimental import topologies

from sst_jax.bench.flops import count_jaxpr_flops, count_jaxpr_operations, trace_program
from sst_jax.bench.inputs import BenchmarkInputs
from sst_jax.bench.rewriting import PROGRAMS
from sst_jax.config import Config
from sst_jax.errors import UserError
from sst_jax.methods import get_method_name
from sst_jax.planning.costs import (
    compute_task_cost,
    count_parameters,
    make_abstract_task,
)
from sst_jax.planning.gpus import Gpu, format_target_config
from sst_jax.planning.inference import make_typical_batch
from sst_jax.planning.launches import count_launches, count_mean_launches
from sst_jax.planning.results import StepEstimate
from sst_jax.training.memory import get_program_bytes, list_largest_calls
from sst_jax.training.parallel import Devices, Program
from sst_jax.training.prepare import TrainingSet
from sst_jax.training.task import TrainingTask

_LAUNCH_SECONDS = 2e-6
_COMPILE_SECONDS = 0.03
"""For each kernel, on one core, tracing included."""
_PEAK_SHARE = 0.4
"""The assumed rate of a step's products, which also pays for its elementwise work."""
_OPERATIONS_PER_LAUNCH = 8
"""For the rewriting programs, which are traced but not compiled."""
_MEMORY_SHARE = 0.75
"""JAX's default limit."""
_INSTALL_HINT = "on Linux, install it in the clone with: pip install '.[plan]'"


def make_gpu_devices(gpu: Gpu, count: int) -> list[Any]:
    """Return devices that can be compiled for, but not run."""
    try:
        return topologies.get_topology_desc(
            "any", "cuda", target_config=format_target_config(gpu), topology=f"1x1x{count}"
        ).devices
    except (NotImplementedError, RuntimeError) as error:
        raise UserError(
            f"--device needs XLA's GPU compiler, which JAX could not load; {_INSTALL_HINT}"
        ) from error


def make_largest_programs(task: TrainingTask, devices: Devices) -> list[tuple[Any, Any, Any]]:
    """Return the training and any sampling program, with the largest shapes and XLA's options."""
    calls = []
    for function, shapes, updates_state in list_largest_calls(task, devices):
        program = Program(function, devices, updates_state=updates_state)
        calls.append((program, shapes, program.options))
    return calls


def _compile_program(lowered: Any, options: dict[str, Any]) -> Any:
    try:
        return lowered.compile(options)
    except jax.errors.JaxRuntimeError as error:
        if "ptxas" in str(error) or "libdevice" in str(error):
            raise UserError(f"--device needs NVIDIA's ptxas; {_INSTALL_HINT}") from error
        raise


class NamedGpu:
    """Call its methods under `use_backend("gpu")`."""

    def __init__(self, gpu: Gpu, count: int) -> None:
        self.name, self.devices = gpu.description, make_gpu_devices(gpu, count)
        self.device_count, self.memory_limit = count, _MEMORY_SHARE * gpu.memory_bytes
        self.note = (
            f"Times are estimates from a model, not measurements: {_PEAK_SHARE:.0%} of the "
            f"published peak, plus {_LAUNCH_SECONDS * 1e6:.0f} microseconds a launch."
        )
        self._gpu = gpu
        self._pool = ThreadPoolExecutor(os.process_cpu_count())

    def _estimate_seconds(self, flops: float, launch_count: float, precision: str) -> float:
        peak = self._gpu.float32_flops if precision == "float32" else self._gpu.bfloat16_flops
        return flops / (_PEAK_SHARE * peak) + launch_count * _LAUNCH_SECONDS

    def start_task(self, config: Config, task: TrainingTask) -> Callable[[], StepEstimate]:
        """Compile the largest bucket in the background. The result waits for the compiler."""
        task = make_abstract_task(task)
        futures = [
            self._pool.submit(_compile_program, program.lower(*shapes), options)
            for program, shapes, options in make_largest_programs(task, self.devices)
        ]

        def finish() -> StepEstimate:
            cost = compute_task_cost(task, self.devices)
            executables = [future.result() for future in futures]
            kernel_count = sum(count_launches(program.as_text()) for program in executables)
            launch_count = count_mean_launches(task, cost, executables)
            # A ring all-reduce sends nearly twice the float32 gradient from each device.
            sent_bytes = 8 * count_parameters(task) * (1 - 1 / self.device_count)
            work = cost.mean_executed_flops, launch_count, config.precision
            program_bytes = max(map(get_program_bytes, executables))
            return StepEstimate(
                self._estimate_seconds(*work) + sent_bytes / self._gpu.link_bandwidth,
                len(cost.training) * kernel_count * _COMPILE_SECONDS,
                program_bytes,
                program_bytes,
                cost.mean_flops,
                launch_count,
            )

        return finish

    def estimate_inference_seconds(
        self, config: Config, data: TrainingSet, name: str, sentence_count: float, repeats: int
    ) -> float:
        case, batch = make_typical_batch(name, config, data)
        inputs, trip_counts = BenchmarkInputs(config, case, batch), []

        def run_program() -> Any:
            """The weights are created inside the trace, so that they stay abstract."""
            program = PROGRAMS[get_method_name(config)][name](inputs)
            trip_counts.append(program.iteration_count)
            return jax.jit(program.function)(*program.arguments)

        jaxpr = trace_program(run_program)
        trip_count = case.length if trip_counts[0] is None else trip_counts[0]
        flops = count_jaxpr_flops(jaxpr).get_total(trip_count)
        launch_count = count_jaxpr_operations(jaxpr).get_total(trip_count) / _OPERATIONS_PER_LAUNCH
        batch_count = repeats * sentence_count / case.batch / self.device_count
        return batch_count * self._estimate_seconds(flops, launch_count, case.precision)
