"""`sst_jax.plan`: the stages of a run, with their estimated time and memory."""

import functools
import math
from collections.abc import Mapping
from pathlib import Path
from time import perf_counter
from typing import Any

from sst_jax import runtime
from sst_jax.backend import get_backend, use_backend
from sst_jax.config import Config
from sst_jax.configure import load_config, override
from sst_jax.errors import UserError
from sst_jax.methods import get_method, get_method_name
from sst_jax.planning.costs import count_parameters
from sst_jax.planning.gpus import GPUS
from sst_jax.planning.local import LocalMachine
from sst_jax.planning.named_gpu import NamedGpu
from sst_jax.planning.results import Plan, StagePlan, StepEstimate
from sst_jax.plugins import check_registered
from sst_jax.store.files import Location
from sst_jax.terminal import log_message
from sst_jax.trainer import tokenize_corpus
from sst_jax.training.memory import describe_remedy, measure_step_bytes
from sst_jax.training.outline import OutlineFn, StageOutline
from sst_jax.training.prepare import TokenizedCorpus
from sst_jax.training.task import TrainingTask

_MAX_GPU_COUNT = 1024
Target = LocalMachine | NamedGpu


def plan(
    config: Location | Config,
    overrides: Mapping[str, Any] | None = None,
    *,
    device: str | None = None,
    devices: int | None = None,
    **fields: Any,
) -> Plan:
    """Estimate what `train` would take with the same `config`, `overrides` and `fields`.

    `device` names a GPU that this machine need not have, and `devices` is how many of them; the
    default is this machine's own devices. Nothing is trained or saved.

    >>> result = plan("large", data="corpus/", device="h100", devices=8)  # doctest: +SKIP
    >>> result.estimated_minutes, result.fits_in_memory  # doctest: +SKIP
    """
    if not isinstance(config, Config):
        config = load_config(config if isinstance(config, str) else Path(config))
    config = override(config, {**(overrides or {}), **fields})
    check_registered(config)
    if (module := get_method(config).outline) is None:
        raise UserError(f"cannot plan {get_method_name(config)}: it has no module named outline")
    if device is not None and device.lower() not in GPUS:
        raise UserError(f"--device is {device!r}, and not one of: {', '.join(GPUS)}")
    if devices is not None and device is None:
        raise UserError("--devices needs --device; without it, plan uses this machine's devices")
    if devices is not None and not 1 <= devices <= _MAX_GPU_COUNT:
        raise UserError(f"--devices takes a number from 1 to {_MAX_GPU_COUNT}")
    runtime.keep_freed_memory()
    runtime.configure_jax()
    target = NamedGpu(GPUS[device.lower()], devices or 1) if device else LocalMachine()
    started = perf_counter()
    with tokenize_corpus(config) as data, runtime.use_compilation_cache(None):
        tokens = StagePlan("tokens", _to_minutes(perf_counter() - started))
        with use_backend("gpu" if device else get_backend()):
            return _plan_stages(config, data, module.outline_stages, target, tokens)


def _to_minutes(seconds: float) -> float:
    return round(seconds / 60, 3)


def _describe_stage(stage: StageOutline, step: StepEstimate, seconds: float) -> StagePlan:
    task: Any = stage.task
    return StagePlan(
        stage.name,
        _to_minutes(seconds + step.startup_seconds + task.schedule.steps * step.seconds_per_step),
        parameter_count=count_parameters(task),
        step_count=task.schedule.steps,
        batch_size=task.schedule.batch_size,
        memory_mb=round(step.memory_bytes / 1e6, 1),
        gflop_per_device=step.flops / 1e9,
        kernel_launch_count=None if step.launch_count is None else round(step.launch_count),
    )


def _plan_stages(
    config: Config, data: TokenizedCorpus, outline_fn: OutlineFn, target: Target, tokens: StagePlan
) -> Plan:
    outline = outline_fn(config, data)
    # Stages may share a task. All are started first, so that their programs compile concurrently.
    tasks = {id(s.task): s.task for s in outline if s.task and s.task.schedule.steps}
    log_message(f"Compiling the steps of {len(tasks)} stages for {target.name}")
    pending = {key: functools.cache(target.start_task(config, task)) for key, task in tasks.items()}
    stages, estimates = [tokens], {}
    for stage in outline:
        seconds = 0.0
        if stage.task is None or stage.task.schedule.steps:
            schedule = stage.task and stage.task.schedule
            repeats = math.ceil(schedule.steps / schedule.checkpoint_every) if schedule else 1
            for program, count in stage.sentence_counts.items():
                seconds += target.estimate_inference_seconds(config, data, program, count, repeats)
        if stage.task is None:
            stages.append(StagePlan(stage.name, _to_minutes(seconds)))
        else:
            is_shared = any(other.task is stage.task for other in outline[: len(stages) - 1])
            step = pending.get(id(stage.task), StepEstimate)()
            # The compilation cache then has its programs.
            estimates[stage.name] = step._replace(startup_seconds=0) if is_shared else step
            stages.append(_describe_stage(stage, estimates[stage.name], seconds))

    name, largest = max(estimates.items(), key=lambda item: item[1].memory_bytes)
    notes = [target.note]
    if not (fits := largest.memory_bytes <= target.memory_limit):

        def measure_bytes(task: TrainingTask) -> float:
            return measure_step_bytes(task, target.devices)

        limit = max(1, target.memory_limit * largest.program_bytes / largest.memory_bytes)
        arguments = lambda changed: outline_fn(changed, data), measure_bytes, largest.program_bytes
        notes.append(
            f"The {name} stage is too large; {describe_remedy(name, config, *arguments, limit)}."
        )
    kept = {stage.name for stage in outline if not stage.is_intermediate}
    return Plan(
        device=target.name,
        device_count=target.device_count,
        parameter_count=sum(s.parameter_count or 0 for s in stages if s.name in kept),
        estimated_minutes=round(sum(s.estimated_minutes for s in stages), 3),
        memory_mb=round(largest.memory_bytes / 1e6, 1),
        memory_limit_mb=round(target.memory_limit / 1e6, 1),
        fits_in_memory=fits,
        stages=stages,
        notes=notes,
    )
