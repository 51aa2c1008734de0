"""Compile a step of `large` for 8 H100s with no GPU, and print its launches and the CPU time."""

import os
from typing import Literal

import tyro

from sst_jax import runtime
from sst_jax.backend import use_backend
from sst_jax.bench.cases import Case
from sst_jax.bench.inputs import BenchmarkInputs
from sst_jax.configure import load_config, override
from sst_jax.planning.costs import compute_task_cost, make_abstract_task
from sst_jax.planning.gpus import GPUS
from sst_jax.planning.launches import count_mean_launches
from sst_jax.planning.named_gpu import NamedGpu, make_largest_programs
from sst_jax.runtime import use_compilation_cache


def get_cpu_seconds() -> float:
    """Includes the child processes, such as ptxas."""
    return sum(os.times()[:4])


def main(name: Literal["reconstruction", "teacher-forced", "sampled", "free-running"]) -> None:
    runtime.configure_jax()
    devices, executables = NamedGpu(GPUS["h100"], 8).devices, []
    case = Case(name, 1024, 32, "bfloat16", len(devices))
    with use_backend("gpu"), use_compilation_cache(None):
        sizes = {f"{stage}.batch_size": case.batch for stage in ("reconstruction", "generator")}
        inputs = BenchmarkInputs(override(load_config("large"), sizes), case)
        task = make_abstract_task(inputs.tasks[name])
        for program, shapes, options in make_largest_programs(task, devices):
            started = get_cpu_seconds()
            executables.append(program.lower(*shapes).compile(options))
            title = "sampler" if executables[1:] else "step"
            print(f"{title}: {get_cpu_seconds() - started:.0f} s to trace and compile")
        cost = compute_task_cost(task, devices)
        launch_count = count_mean_launches(task, cost, executables)
    print(f"{launch_count:,.0f} launches and {cost.mean_flops / 1e9:,.0f} GFLOP a step and device")


if __name__ == "__main__":
    tyro.cli(main, config=(tyro.conf.PositionalRequiredArgs,))
