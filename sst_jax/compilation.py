"""XLA's options. They apply to one program, and not to the user's others."""

import functools
import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import get_opaque_trace_state
from jax.typing import DTypeLike

from sst_jax.backend import get_backend
from sst_jax.config import Precision

_INFERENCE_OPTIONS = {
    # The command types that go into CUDA graphs. With WHILE, a loop does not wait for the host.
    "xla_gpu_enable_command_buffer": (
        "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,CONDITIONAL,WHILE"
    ),
    # cuBLAS's kernels are already compiled, and it selects one by its own heuristics.
    "xla_gpu_enable_triton_gemm": False,
    "xla_gpu_autotune_level": 0,
}
_TRAINING_OPTIONS = {
    # Its tile search is repeated for every layer, and would double the compile time.
    "xla_disable_hlo_passes": "triton-softmax-rewriter",
    # Merging the products of two decoder passes copies their operands.
    "xla_gpu_dot_merger_threshold_mb": 0,
}
# They save a quarter of the compile time, which is most of a first call on a few sentences.
_SMALL_INPUT_CPU_OPTIONS = {
    "xla_backend_optimization_level": 1,
    "xla_llvm_disable_expensive_passes": True,
}
IS_SMALL_INPUT = ContextVar("is_small_input", default=False)


def get_compiler_options(*, has_gradient: bool) -> dict[str, Any]:
    """Return `compiler_options` for `jax.jit` or `Lowered.compile`.

    An option that `XLA_FLAGS` sets is omitted, since it would override the user's value.
    """
    options: dict[str, Any] = {}
    if get_backend() == "gpu":
        options = _INFERENCE_OPTIONS | (_TRAINING_OPTIONS if has_gradient else {})
    elif get_backend() == "cpu" and IS_SMALL_INPUT.get():
        is_optimized = not jax.config.read("jax_disable_most_optimizations")
        options = _SMALL_INPUT_CPU_OPTIONS if is_optimized else {}
    user_flags = {flag.partition("=")[0] for flag in os.environ.get("XLA_FLAGS", "").split()}
    return {name: value for name, value in options.items() if f"--{name}" not in user_flags}


def get_inference_dtype(precision: Precision) -> DTypeLike:
    """Return the dtype of activations in deletion and rewriting."""
    return jnp.float32 if precision == "float32" or get_backend() == "cpu" else jnp.bfloat16


def jit_inference[R](
    *static_argnames: str, donate_argnames: Sequence[str] = ()
) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """`jax.jit`, with the backend's options unless the call is part of a larger program."""

    def decorate(function: Callable[..., R]) -> Callable[..., R]:
        @functools.cache
        def make_jitted(options: Sequence[tuple[str, Any]]) -> Callable[..., R]:
            return jax.jit(
                function,
                static_argnames=static_argnames,
                donate_argnames=donate_argnames,
                compiler_options=dict(options),
            )

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> R:
            options = get_compiler_options(has_gradient=False)
            if options and _is_tracing():  # JAX rejects options on a nested call.
                options = {}
            return make_jitted(tuple(options.items()))(*args, **kwargs)

        return call

    return decorate


def _is_tracing() -> bool:
    current = get_opaque_trace_state()
    with jax.ensure_compile_time_eval():
        return current != get_opaque_trace_state()
