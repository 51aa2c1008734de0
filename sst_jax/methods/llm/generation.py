"""Running a language model on many inputs that follow one prompt."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike, NDArray

from sst_jax.backend import emulates_bfloat16, get_backend
from sst_jax.batching import scale_row_count
from sst_jax.compilation import jit_inference
from sst_jax.config import Precision
from sst_jax.data.tokens import Ids, Ragged
from sst_jax.nn.classifier import Params
from sst_jax.nn.continuous_batching import Queue, advance_queue
from sst_jax.nn.decoding import DecoderState
from sst_jax.nn.llama import Llama
from sst_jax.nn.transformer import Cache, Memory
from sst_jax.pretrained.llama import PretrainedLlama
from sst_jax.runtime import release_memory_periodically

_LENGTH_MULTIPLE = 64
_QUEUE_SIZE = 2048
_MAX_CPU_CACHE_BYTES = 3 * 2**28
_MAX_CONVERTED_PARAMETER_COUNT = 500_000_000
_STEPS_PER_CALL = 2
"""On a CPU. Ctrl-C takes effect between calls, and the batch can shrink."""
_TAIL_ROW_COUNT = 16


class Completions(NamedTuple):
    tokens: list[list[int]]
    """Each output, with its stop token if it reached one."""
    label_logits: NDArray[np.float32]


def set_inference_dtype(model: PretrainedLlama, precision: Precision) -> PretrainedLlama:
    """`auto` is bfloat16, or float32 on a CPU where that is faster and the model is small."""
    is_small = sum(x.size for x in jax.tree.leaves(model.params)) <= _MAX_CONVERTED_PARAMETER_COUNT
    use_float32 = (
        emulates_bfloat16() and is_small if precision == "auto" else precision == "float32"
    )
    dtype = jnp.float32 if use_float32 else jnp.bfloat16
    params = jax.tree.map(lambda x: x.astype(dtype), model.params)
    return model._replace(module=model.module.clone(dtype=dtype), params=params)


def round_length(length: int) -> int:
    return length + -length % _LENGTH_MULTIPLE


@jit_inference("module")
def _encode_prefix(module: Llama, variables: Params, tokens: Array, token_count: Array) -> Memory:
    return module.bind(variables).encode_prefix(tokens, token_count)


@release_memory_periodically()
def encode_prompt(model: PretrainedLlama, tokens: Sequence[int]) -> Memory:
    """Return the keys and values of a prompt, which all rows then share."""
    padded = np.pad(np.array(tokens, np.int32), (0, round_length(len(tokens)) - len(tokens)))
    return jax.block_until_ready(_encode_prefix(model.module, model.variables, padded, len(tokens)))


@jit_inference("module", "row_count", "length")
def _init_cache(module: Llama, variables: Params, row_count: int, length: int) -> Cache:
    return module.bind(variables).init_cache(row_count, length)


@jit_inference("module", "tokens_per_step", donate_argnames=["cache"])
def advance_batch(
    module: Llama,
    variables: Params,
    prompt: Memory,
    cache: Cache,
    queue: Queue,
    tokens_per_step: int,
) -> tuple[Cache, Queue]:
    def step_fn(state: DecoderState, tokens: Array) -> tuple[Array, DecoderState]:
        logits, cache = module.apply(variables, tokens, *state, method="extend")
        return logits, state._replace(cache=cache)

    return advance_queue(step_fn, DecoderState(cache, prompt), queue, tokens_per_step)


def _select_tokens_per_step(row_count: int) -> int:
    """A small step is limited by reading the weights, so drafted tokens cost little. A large one is
    limited by arithmetic, which a rejected draft would waste."""
    return int(np.clip(scale_row_count(64) // row_count, 2, 8))


def _select_row_count(prompt: Memory, request_count: int, length: int) -> int:
    """Return one of a few sizes, since each is compiled."""
    token_bytes = sum(x.nbytes for x in jax.tree.leaves(prompt.layers)) // prompt.segments.size
    max_rows = min(
        scale_row_count(128), scale_row_count(_MAX_CPU_CACHE_BYTES) // token_bytes // length
    )
    row_count = 1
    while row_count < min(request_count, max_rows, scale_row_count(request_count) / 4):
        row_count = min(4 * row_count, max_rows)
    return row_count


def start_batch(
    model: PretrainedLlama,
    prompt: Memory,
    inputs: Ragged,
    max_lengths: Ids,
    biases: NDArray[np.float32],
    label_ids: Sequence[int] = (0, 0),
) -> tuple[Cache, Queue, int]:
    """Return the last three arguments of `advance_batch`, for at most `_QUEUE_SIZE` requests."""
    rows, length = (
        np.resize(np.arange(len(inputs)), _QUEUE_SIZE),
        round_length(int(max_lengths.max())),
    )
    row_count = _select_row_count(prompt, len(inputs), length)
    arrays: Any = (
        inputs.pad(rows, length),
        *(x[rows] for x in (inputs.lengths, inputs.lengths, max_lengths, biases)),
        np.zeros((_QUEUE_SIZE, len(label_ids)), np.float32),
        np.array(label_ids, np.int32),
        model.tokenizer.ends_line,
        np.int32(len(inputs)),
        np.arange(row_count, dtype=np.int32),
        np.int32(scale_row_count(_STEPS_PER_CALL)),
    )
    return (
        _init_cache(model.module, model.variables, row_count, length),
        Queue(*arrays),
        _select_tokens_per_step(row_count),
    )


@jax.jit
def _drop_idle_rows(cache: Cache, queue: Queue) -> tuple[Cache, Queue]:
    """At least one idle row must remain, since the highest index marks the end of the queue."""
    rows = jnp.argsort(queue.assigned)[:_TAIL_ROW_COUNT]
    return jax.tree.map(lambda x: x[rows], cache), queue._replace(assigned=queue.assigned[rows])


@release_memory_periodically()
def complete(
    model: PretrainedLlama,
    prompt: Memory,
    inputs: Sequence[Sequence[int]],
    max_new_tokens: ArrayLike,
    source_bias: ArrayLike = 0.0,
    label_ids: Sequence[int] = (0, 0),
) -> Completions:
    """Continue each of the nonempty `inputs` greedily, up to a line break or `max_new_tokens`."""
    ragged = Ragged.from_rows(inputs)
    lengths = ragged.lengths
    max_lengths = (lengths + np.asarray(max_new_tokens)).astype(np.int32)
    biases = np.broadcast_to(np.asarray(source_bias, np.float32), len(inputs))
    outputs: list[list[int]] = [[] for _ in inputs]
    label_logits = np.zeros((len(inputs), len(label_ids)), np.float32)
    # The longest go first, so that the rows finish at about the same step.
    order = np.argsort(-max_lengths, kind="stable")
    for start in range(0, len(order), _QUEUE_SIZE):
        indices = order[start : start + _QUEUE_SIZE]
        requests = ragged.take(indices), max_lengths[indices], biases[indices]
        cache, queue, tokens_per_step = start_batch(model, prompt, *requests, label_ids)
        step_count = queue.steps_left
        while active_count := np.count_nonzero(np.asarray(queue.assigned) < len(indices)):
            if active_count < _TAIL_ROW_COUNT < len(queue.assigned) and get_backend() == "cpu":
                cache, queue = _drop_idle_rows(cache, queue)
                tokens_per_step = _select_tokens_per_step(_TAIL_ROW_COUNT)
            state = cache, queue._replace(steps_left=step_count), tokens_per_step
            cache, queue = advance_batch(model.module, model.variables, prompt, *state)
        queue = jax.device_get(queue)
        label_logits[indices] = queue.label_logits[: len(indices)]
        for index, tokens, end in zip(indices, queue.tokens, queue.lengths, strict=False):
            outputs[index] = tokens[lengths[index] : end].tolist()
    return Completions(outputs, label_logits)


def get_new_token_limit(input_ids: Sequence[int]) -> int:
    return len(input_ids) * 3 // 2 + 8


def complete_lines(
    model: PretrainedLlama, prompt: Memory, inputs: Sequence[Sequence[int]], source_bias: ArrayLike
) -> list[str]:
    """Return the rest of each input's line, which is empty if it did not end within its limit."""
    limits, tokenizer = [get_new_token_limit(ids) for ids in inputs], model.tokenizer
    outputs = complete(model, prompt, inputs, limits, source_bias).tokens
    return [
        (text + "\n").splitlines()[0].strip() if tokenizer.ends_line[ids[-1]] else ""
        for ids, text in zip(outputs, tokenizer.decode(outputs), strict=True)
    ]
