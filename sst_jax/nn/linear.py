"""Matrix products, with custom gradients in the form that suits the backend."""

import math
import os
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from sst_jax.backend import emulates_bfloat16, get_backend

_BLOCK_WIDTH_PER_CORE = 64


def use_full_precision() -> AbstractContextManager[None]:
    """Make float32 products that this thread traces exact, as they are on a CPU.

    By default a GPU rounds their operands to TF32, and a TPU to bfloat16. A precision that the
    user has set in JAX takes precedence.
    """
    if get_backend() == "cpu" or jax.config.jax_default_matmul_precision:
        return nullcontext()
    return jax.default_matmul_precision("highest")


def _materialize(x: Array) -> Array:
    """Keeps XLA from folding a transpose into a product. Flat, so that x has to be row-major."""
    return jax.lax.optimization_barrier(x.ravel()).reshape(x.shape)


def _compute_weight_gradient(a: Array, g: Array) -> Array:
    """a^T g, the gradient of `a @ b` for b."""
    if get_backend() != "cpu":
        return a.mT @ g
    # XLA's fast CPU kernel takes no transposed left operand, and its other one is 1.3 to 5 times
    # slower. So transpose the smaller operand explicitly.
    if a.shape[-1] <= g.shape[-1]:
        return _materialize(_materialize(a.mT) @ g)
    return _materialize(_materialize(g.mT) @ a).mT


@jax.custom_vjp
def batched_matmul(a: Float[Array, "*batch n k"], b: Float[Array, "*batch k m"]) -> Array:
    """`a @ b`, where both have the same batch axes."""
    return a @ b


batched_matmul.defvjp(
    lambda a, b: (a @ b, (a, b)), lambda ab, g: (g @ ab[1].mT, _compute_weight_gradient(ab[0], g))
)


class GradientTap(NamedTuple):
    """Defers a matrix's gradient until after a loop that uses the matrix at every step.

    A step's own gradient would be a thin product and a pass over the whole matrix. Instead a step
    returns the product's two factors as its tap's cotangent, and one product covers all steps.
    """

    inputs: Float[Array, "*steps rows k"]
    outputs: Float[Array, "*steps rows m"]


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def make_taps(matrix: Float[Array, "k m"], step_count: int, row_count: int) -> GradientTap:
    """One tap for each step of a scan, to be passed to exactly one `matmul` with `matrix`."""
    return GradientTap(
        *(jnp.zeros((step_count, row_count, size), matrix.dtype) for size in matrix.shape)
    )


make_taps.defvjp(
    lambda matrix, steps, rows: (make_taps(matrix, steps, rows), None),
    lambda _steps, _rows, _, factors: (
        _compute_weight_gradient(*(x.reshape(-1, x.shape[-1]) for x in factors)),
    ),
)


@jax.custom_vjp
def _matmul_with_tap(x: Array, matrix: Array, _tap: GradientTap) -> Array:
    return x @ matrix


_matmul_with_tap.defvjp(
    lambda x, matrix, _: (x @ matrix, (x, matrix)),
    lambda saved, g: (g @ saved[1].T, None, GradientTap(saved[0], g)),
)


def matmul(
    x: Float[Array, "... k"], matrix: Float[Array, "k m"], tap: GradientTap | None = None
) -> Float[Array, "... m"]:
    rows = x.reshape(-1, x.shape[-1])
    if tap is None:
        return batched_matmul(rows, matrix).reshape(*x.shape[:-1], -1)
    return _matmul_with_tap(rows, jax.lax.stop_gradient(matrix), tap).reshape(*x.shape[:-1], -1)


def _multiply_in_blocks(x: Float[Array, "n k"], matrix: Array, axis: int) -> Float[Array, "n m"]:
    """Convert a block at a time to float32, so that it is still in the cache for its product."""
    size = matrix.shape[axis]
    width = math.gcd(size, _BLOCK_WIDTH_PER_CORE << (os.process_cpu_count() or 1).bit_length() - 1)
    x, subscripts = x.astype(jnp.float32), "nk,km->nm" if axis else "nk,mk->nm"

    def write_block(index: Array, output: Array) -> Array:
        block = jax.lax.dynamic_slice_in_dim(matrix, index * width, width, axis)
        product = jnp.einsum(subscripts, x, block.astype(jnp.float32))
        return jax.lax.dynamic_update_slice_in_dim(output, product, index * width, 1)

    # Not zeros, which XLA would allocate for all layers at the start, and then copy.
    output = jnp.broadcast_to(x[:, :1], (len(x), size))
    return jax.lax.fori_loop(0, size // width, write_block, output)


def multiply_weights(
    x: Float[Array, "... k"], matrix: Array, axis: int, result_dtype: DTypeLike
) -> Float[Array, "... m"]:
    """`x @ matrix` for a large matrix, whose `axis` has size m. On a CPU the result is float32."""
    matrix = matrix.astype(x.dtype)
    if x.dtype == jnp.bfloat16 and emulates_bfloat16() and matrix.shape[axis] % 32 == 0:
        rows = x.reshape(-1, x.shape[-1])
        return _multiply_in_blocks(rows, matrix, axis).reshape(*x.shape[:-1], -1)
    # With a float32 result, a CPU multiplies by a bfloat16 matrix without converting it.
    result_dtype = jnp.float32 if get_backend() == "cpu" else result_dtype
    subscripts = "...k,km->...m" if axis else "...k,mk->...m"
    return jnp.einsum(subscripts, x, matrix, preferred_element_type=result_dtype)


def sum_rows(x: Float[Array, "... m"]) -> Float[Array, " m"]:
    """In float32, as one library product. XLA would compile and launch two reductions."""
    rows = x.reshape(-1, x.shape[-1])
    # With one row of ones XLA would use a reduction again. Without the barrier it would merge
    # all such products, and copy their operands into one.
    ones, rows = jax.lax.optimization_barrier((jnp.ones((8, len(rows)), x.dtype), rows))
    return jnp.matmul(ones, rows, preferred_element_type=jnp.float32)[0]


@jax.custom_vjp
def _apply_affine(x: Float[Array, "n k"], kernel: Float[Array, "k m"], bias: Array) -> Array:
    """`x @ kernel + bias` in the dtype of `x`. The parameters' gradients keep their own."""
    return (x @ kernel.astype(x.dtype) + bias).astype(x.dtype)


def _compute_affine_gradients(saved: tuple[Array, ...], g: Array) -> tuple[Array, Array, Array]:
    x, kernel, bias = saved
    g = jax.lax.optimization_barrier(g)
    kernel_gradient = jnp.matmul(x.T, g, preferred_element_type=jnp.float32).astype(kernel.dtype)
    return g @ kernel.astype(x.dtype).T, kernel_gradient, sum_rows(g).astype(bias.dtype)


_apply_affine.defvjp(lambda *inputs: (_apply_affine(*inputs), inputs), _compute_affine_gradients)


class Dense(nn.Module):
    """`flax.linen.Dense`, on `matmul`. It takes its tap, if any, from the collection "taps".

    If the collection "lora" has `down` and `up` for this module, `x @ down @ up` is added.
    """

    features: int
    dtype: DTypeLike = jnp.float32
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (x.shape[-1], self.features))
        x = x.astype(self.dtype)
        output = self._apply_kernel(x, kernel)
        if self.has_variable("lora", "down"):
            adapter = self.variables["lora"]
            reduced = matmul(x.astype(jnp.float32), adapter["down"])
            output += matmul(reduced, adapter["up"]).astype(self.dtype)
        return output

    @nn.nowrap
    def _apply_kernel(self, x: Array, kernel: Array) -> Array:
        if not self.use_bias:
            # On an accelerator, a float32 result would make the backward product float32 too.
            return multiply_weights(x, kernel, 1, self.dtype).astype(self.dtype)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        tap: GradientTap | None = self.get_variable("taps", "kernel")
        if tap is None and get_backend() != "cpu":
            rows = x.reshape(-1, x.shape[-1])
            return _apply_affine(rows, kernel, bias).reshape(*x.shape[:-1], -1)
        return matmul(x, kernel.astype(self.dtype), tap) + bias.astype(self.dtype)
