"""Process-wide settings that make JAX faster."""

import ctypes
import functools
import math
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import platformdirs

from sst_jax.compilation_cache import clean_cache

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_MAX_CACHE_BYTES = 2**30
_RELEASE_INTERVAL_SECONDS = 0.5
_NVIDIA_DEVICES = "nvidia0", "nvidiactl", "dxg"


def _has_nvidia_gpu() -> bool:
    return any(Path("/dev", name).exists() for name in _NVIDIA_DEVICES)


def _expects_accelerator() -> bool:
    """Decide without starting JAX's backend, which would start threads."""
    has_plugin = find_spec("libtpu") or (_has_nvidia_gpu() and find_spec("jax_plugins"))
    return bool(has_plugin) and os.environ.get("JAX_PLATFORMS") != "cpu"


def keep_freed_memory() -> None:
    """Make glibc keep freed buffers. Returning them to the kernel causes page faults that cost a
    fifth of a training step on a CPU. An accelerator's host threads would only contend."""
    if platform.libc_ver()[0] == "glibc" and not _expects_accelerator():
        for option, value in (_M_TRIM_THRESHOLD, 2**30), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1):
            ctypes.CDLL(None).mallopt(option, value)


def release_freed_memory() -> None:
    """Return the memory that `keep_freed_memory` retained to the operating system."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def release_memory_periodically() -> Iterator[None]:
    """Bound the resident memory of a long call on a CPU.

    Each matrix product allocates an aligned buffer, and glibc 2.36 reuses few of them: the heap
    grew by 10 GB in one call of a 1.7B model.
    """
    is_done = threading.Event()

    def release_until_done() -> None:
        while not _expects_accelerator() and not is_done.wait(_RELEASE_INTERVAL_SECONDS):
            release_freed_memory()

    threading.Thread(target=release_until_done, daemon=True).start()
    try:
        yield
    finally:
        is_done.set()


@functools.cache
def configure_jax() -> None:
    """Cache compiled programs and share the devices. JAX's own variables take precedence."""
    import jax

    # JAX would reserve 75% of a GPU at start, and a second process could then fail.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Without a GPU, the CUDA plugin that `plan` compiles with would print a failed library check.
    if not _has_nvidia_gpu():
        os.environ.setdefault("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1")
    # Work from several threads then runs side by side, and not through one queue.
    if "JAX_CPU_ENABLE_ASYNC_DISPATCH" not in os.environ:
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    own_directory = platformdirs.user_cache_dir("sst-jax")
    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", own_directory)
    if directory := jax.config.jax_compilation_cache_dir:
        # Another directory may hold the programs of other projects.
        is_limited = directory == own_directory and jax.config.jax_compilation_cache_max_size == -1
        clean_cache(Path(directory), _MAX_CACHE_BYTES if is_limited else math.inf)
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@contextmanager
def use_compilation_cache(directory: str | None) -> Iterator[None]:
    """Keep JAX's persistent cache in `directory` for the block. None disables the cache."""
    import jax
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    def configure_cache(is_enabled: bool, cache_directory: str | None) -> None:
        jax.config.update("jax_enable_compilation_cache", is_enabled)
        jax.config.update("jax_compilation_cache_dir", cache_directory)
        reset_cache()  # JAX reads the flags only once.

    configure_jax()  # It runs once, so the end of the block must not undo it.
    previous = jax.config.jax_enable_compilation_cache, jax.config.jax_compilation_cache_dir
    configure_cache(directory is not None, directory)
    try:
        yield
    finally:
        configure_cache(*previous)
