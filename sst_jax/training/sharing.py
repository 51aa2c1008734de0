"""Sharing traced and compiled programs between the runs of one process, as in a sweep."""

import contextvars
import dataclasses
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

import jax
from msgspec.structs import replace

from sst_jax import runtime
from sst_jax.training.state import get_schedules
from sst_jax.training.task import TrainingTask

_MAX_PROGRAM_COUNT = 24
"""Executables take memory. One that is evicted is traced again, and loaded from JAX's cache."""
_HOST_FIELDS = "init_fn", "dataset", "collate_fn", "seed", "max_loss", "frozen_fn"
_programs = contextvars.ContextVar[dict[Hashable, Any] | None]("programs", default=None)


@contextmanager
def _ensure_compilation_cache() -> Iterator[None]:
    """If JAX's persistent cache is disabled, enable one that lasts as long as the block."""
    runtime.configure_jax()
    if jax.config.jax_enable_compilation_cache and jax.config.jax_compilation_cache_dir:
        yield
        return
    with TemporaryDirectory(prefix="sst-jax-") as path, runtime.use_compilation_cache(path):
        yield


@contextmanager
def share_programs() -> Iterator[None]:
    """Compile each distinct program once in the block, and trace equal training steps once.

    Traces are kept only for the block, since the globals of a user's loss may change afterwards.
    """
    with _programs.set({}), _ensure_compilation_cache():
        yield


def _get_task_key(task: TrainingTask) -> Hashable:
    """Return all that a program reads of `task`, other than through its arguments."""
    fields = {
        field.name: getattr(task, field.name)
        for field in dataclasses.fields(task)
        if field.name not in (*_HOST_FIELDS, "schedule", "auxiliary_schedules")
    }
    fields["loss_fn"] = task.loss_fn.program_key  # type: ignore[attr-defined]
    # A bound method is compared by the identity of its object.
    if getattr(task.sample_fn, "__self__", None) is task.loss_fn:
        fields["sample_fn"] = task.sample_fn.__func__  # type: ignore[union-attr]
    schedules = ((name, replace(s, learning_rate=1.0)) for name, s in get_schedules(task).items())
    return *fields.values(), *schedules


def get_shared_program(
    make_program: Callable[..., Any], task: TrainingTask, *arguments: Hashable
) -> Any:
    """Return `make_program(task, *arguments)`, or inside `share_programs` an equivalent program.

    A task takes part if its `loss_fn` has a `program_key`, which is equal for equal traces.
    """
    if (programs := _programs.get()) is None or not hasattr(task.loss_fn, "program_key"):
        return make_program(task, *arguments)
    key = make_program, _get_task_key(task), arguments
    if (program := programs.pop(key, None)) is None:
        # The program must not keep the run's corpus and weights in memory.
        host_fields: dict[str, Any] = dict.fromkeys(_HOST_FIELDS)
        program = make_program(dataclasses.replace(task, **host_fields), *arguments)
    programs[key] = program
    if len(programs) > _MAX_PROGRAM_COUNT:
        del programs[next(iter(programs))]
    return program
