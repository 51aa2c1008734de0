"""Scaled dot-product attention, in the form that suits the backend."""

from functools import partial, reduce
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from sst_jax.backend import get_backend
from sst_jax.nn.linear import batched_matmul

Hidden = Float[Array, "batch length width"]
Mask = Bool[Array, "#batch #queries keys"]

GPU_IMPLEMENTATION: Literal["xla", "cudnn"] = "xla"
"""cuDNN needs an Ampere GPU or later, and applies only to bfloat16 heads of a supported size."""
_LENGTH_MULTIPLE = 8


class KeyValues(NamedTuple):
    keys: Float[Array, "batch heads length size"]
    values: Float[Array, "batch heads length size"]


def make_attention_mask(
    queries: Int[Array, "batch queries"], keys: Int[Array, "batch keys"], causal: bool = False
) -> Mask:
    """From segment ids: a token attends within its segment. Segment 0 is padding."""
    mask = queries[:, :, None] == keys[:, None, :]
    return jnp.tril(mask) if causal else mask


def split_heads(x: Array, heads: int) -> Float[Array, "batch heads length size"]:
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def attend(queries: Hidden, source: KeyValues, mask: Mask) -> Hidden:
    """softmax(QK^T / sqrt(d)) V, without a copy of `source`. A fully masked query gives zeros."""
    batch, heads, _, size = source.keys.shape
    # Beams of one sentence share its memory, and act as additional queries.
    q = split_heads(queries.reshape(batch, -1, heads * size), heads) * size**-0.5
    # Transposing a single query avoids a copy of the cache in each decoding step.
    keys = source.keys
    scores = batched_matmul(keys, q.mT).mT if q.shape[2] == 1 else batched_matmul(q, keys.mT)
    scores = scores.astype(jnp.float32)
    mask = mask[:, None]
    weights = jnp.where(mask, jax.nn.softmax(jnp.where(mask, scores, -1e30)), 0).astype(q.dtype)
    output = batched_matmul(weights, source.values)
    return output.swapaxes(1, 2).reshape(queries.shape)


class _PartialAttention(NamedTuple):
    """Attention to some of the keys, with weights exp(score - shift)."""

    numerator: Array
    denominator: Array
    shift: Array


def _attend_partially(
    q: Float[Array, "batch heads queries size"], source: KeyValues, mask: Mask
) -> _PartialAttention:
    batch, heads, _, size = q.shape
    if len(source.keys) < batch:  # One product for each head, and not for each head and row.
        shared = _attend_partially(q.swapaxes(0, 1).reshape(1, heads, -1, size), source, mask)
        return jax.tree.map(
            lambda x: x.reshape(heads, batch, -1, x.shape[-1]).swapaxes(0, 1), shared
        )
    einsum = partial(jnp.einsum, preferred_element_type=jnp.float32)
    scores = einsum("bhqd,bhkd->bhqk", q, source.keys) * size**-0.5
    scores = jnp.where(mask[:, None], scores, -1e30)
    shift = jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True))
    weights = jnp.exp(scores - shift)
    output = einsum("bhqk,bhkd->bhqd", weights.astype(q.dtype), source.values)
    return _PartialAttention(output, weights.sum(axis=-1, keepdims=True), shift)


def attend_grouped(queries: Hidden, *sources: tuple[KeyValues, Mask]) -> Hidden:
    """`attend` to the concatenation of `sources`, where several query heads share each key head.

    A source with one row is shared by all rows of `queries`, without a copy, and then has one
    mask for all queries. The softmaxes are merged, since concatenating would transpose the scores.
    """
    _, heads, _, size = sources[0][0].keys.shape
    batch, length, width = queries.shape
    group_size = width // heads // size
    q = queries.reshape(batch, length, heads, -1).swapaxes(1, 2).reshape(batch, heads, -1, size)
    parts = [
        _attend_partially(q, source, mask.repeat(group_size if mask.shape[1] > 1 else 1, axis=1))
        for source, mask in sources
    ]
    shift = reduce(jnp.maximum, (part.shift for part in parts))
    numerator, denominator = (
        reduce(jnp.add, (part[index] * jnp.exp(part.shift - shift) for part in parts))
        for index in (0, 1)
    )
    output = (numerator / denominator).astype(q.dtype).reshape(batch, heads, length, -1)
    return output.swapaxes(1, 2).reshape(queries.shape)


def apply_rotary_positions(
    x: Hidden, positions: Int[Array, "#batch length"], head_size: int, base: float
) -> Hidden:
    """Rotate features i and i + head_size / 2 of each head by position / base^(2i / head_size)."""
    frequencies = base ** -(np.arange(0, head_size, 2, dtype=np.float32) / head_size)
    angles = positions[..., None, None] * frequencies
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second = jnp.split(x.reshape(*x.shape[:2], -1, head_size), 2, axis=-1)
    rotated = jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
    return rotated.astype(x.dtype).reshape(x.shape)


def _pad_lengths(x: Array, *axes: int) -> Array:
    padding = [(0, -size % _LENGTH_MULTIPLE * (axis in axes)) for axis, size in enumerate(x.shape)]
    return jnp.pad(x, padding)


def attend_all_positions(queries: Hidden, source: KeyValues, mask: Mask) -> Hidden:
    """`attend` for whole sequences, as opposed to a decoding step."""
    if get_backend() == "cpu":
        return attend(queries, source, mask)
    batch, heads, key_count, size = source.keys.shape
    q = queries.reshape(batch, -1, heads, size)
    query_count = q.shape[1]
    # Aligned once here, or XLA would pad the operands of each product in a kernel of its own.
    q, keys, values = (_pad_lengths(x, 1) for x in (q, *(x.swapaxes(1, 2) for x in source)))
    mask = _pad_lengths(jnp.broadcast_to(mask, (batch, query_count, key_count)), 1, 2)
    is_empty = ~mask.any(axis=-1, keepdims=True)
    can_use_cudnn = q.dtype == jnp.bfloat16 and size % 8 == 0 and size <= 128
    implementation = GPU_IMPLEMENTATION if can_use_cudnn and get_backend() == "gpu" else "xla"
    output = jax.nn.dot_product_attention(
        q, keys, values, mask=(mask | is_empty)[:, None], implementation=implementation
    )
    return jnp.where(is_empty[..., None], 0, output)[:, :query_count].reshape(queries.shape)
