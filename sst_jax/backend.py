"""The backend that programs are traced for. Branch on this, and not on `jax.default_backend()`,
so that `sst_jax.plan` can build a GPU's programs on a machine that has none."""

import functools
from contextlib import AbstractContextManager
from pathlib import Path

import jax

# Unlike a ContextVar, it is part of the key of JAX's tracing caches.
_target = jax.make_user_context(default_value=None)


def get_backend() -> str:
    """Return "cpu", "gpu" or "tpu"."""
    return _target.value or jax.default_backend()


@functools.cache
def _lacks_bfloat16_instructions() -> bool:
    path = Path("/proc/cpuinfo")
    return path.exists() and "bf16" not in path.read_text()


def emulates_bfloat16() -> bool:
    """Whether the backend is a CPU on which a bfloat16 product is slower than a float32 one."""
    return get_backend() == "cpu" and _lacks_bfloat16_instructions()


def use_backend(backend: str) -> AbstractContextManager[None]:
    """Make `get_backend` return `backend` in this thread."""
    return _target(backend)
