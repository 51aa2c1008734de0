"""Timing repeated calls of a compiled workload."""

import dataclasses
import functools
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp

from sst_jax.bench.cases import Case, Result
from sst_jax.bench.workloads import Workload, run_calls
from sst_jax.nn.linear import use_full_precision
from sst_jax.training.memory import get_program_bytes

_SECONDS_PER_REPEAT = 0.3


def measure_seconds_per_call(run: Callable[[int], object], repeats: int) -> list[float]:
    def time_calls(call_count: int) -> float:
        started = time.perf_counter()
        run(call_count)
        return (time.perf_counter() - started) / call_count

    time_calls(1)
    call_count = math.ceil(_SECONDS_PER_REPEAT / time_calls(1))
    return [time_calls(call_count) for _ in range(repeats)]


@functools.cache
def measure_matrix_peak(precision: str) -> float:
    """Return the highest FLOP/s of one large matrix product on one device."""
    size = 1024 if jax.default_backend() == "cpu" else 8192
    matrix, multiply = (
        jax.random.normal(jax.random.key(0), (size, size), precision),
        jax.jit(jnp.matmul),
    )
    run = functools.partial(run_calls, lambda: multiply(matrix, matrix))
    with use_full_precision():  # TF32's rate is not the peak of a float32 step.
        return 2 * size**3 / min(measure_seconds_per_call(run, 5))


def measure_case(workload: Workload, case: Case, repeats: int, profile: Path | None) -> Result:
    started = time.perf_counter()
    executables = workload.compile()
    compile_seconds = time.perf_counter() - started

    seconds = measure_seconds_per_call(workload.run, repeats)
    seconds = [call_seconds / workload.batches_per_call for call_seconds in seconds]
    if profile:  # separate from the timing, which the profiler would slow
        with jax.profiler.trace(profile / "-".join(map(str, dataclasses.astuple(case)))):
            workload.run(3)

    median_seconds = statistics.median(seconds)
    simulated = jax.default_backend() == "cpu" and case.devices > 1
    peak = (1 if simulated else case.devices) * measure_matrix_peak(case.precision)
    flops = workload.count_flops()
    return Result(
        **dataclasses.asdict(case),
        device=jax.devices()[0].device_kind,
        simulated=simulated,
        sentences_per_second=case.batch / median_seconds,
        slowest=case.batch / max(seconds),
        fastest=case.batch / min(seconds),
        tokens_per_second=workload.token_count / median_seconds,
        share_of_peak=flops and flops / median_seconds / peak,
        peak_gflops=peak / 1e9,
        padding=workload.padding,
        memory_mb=max(map(get_program_bytes, executables)) / 1e6,
        compile_seconds=compile_seconds,
    )
