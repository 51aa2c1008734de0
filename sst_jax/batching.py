"""Running compiled functions over any number of sentences, in batches, on threads and devices."""

import collections
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from sst_jax.backend import get_backend, use_backend
from sst_jax.compilation import IS_SMALL_INPUT
from sst_jax.data.batches import LARGE_SENTENCE_COUNT, SMALL_SENTENCE_COUNT, iter_sorted_batches
from sst_jax.data.tokens import BoolArray, Ids, Ragged
from sst_jax.nn.deletion import Deletion, delete, word_numbers
from sst_jax.nn.linear import use_full_precision
from sst_jax.nn.scorers import Scorer

THREAD_COUNT = min(16, 2 * (os.cpu_count() or 1))
_SMALL_MODEL_PARAMETER_COUNT = 8_000_000


def scale_row_count(on_cpu: int) -> int:
    """A CPU is fastest on what fits its cache; an accelerator needs more to be kept busy."""
    return on_cpu if get_backend() == "cpu" else 8 * on_cpu


def get_deletion_row_count() -> int:
    return scale_row_count(64)


def map_batches[Weights, Result](
    function: Callable[[Weights, Ids, int], Result],
    weights: Weights,
    lengths: Ids,
    rows_on_cpu: int,
    ties: Ids | None = None,
) -> Iterator[tuple[Ids, Result]]:
    """Yield `rows` and `function(weights, rows, width)` for length-sorted batches, in any order.

    A large input is spread round-robin over this process's devices, each of which compiles. Several
    batches run at once: the steps of a loop are too small to share between cores, and on an
    accelerator one batch is prepared while another runs.
    """
    cost = 1 + sum(map(np.size, jax.tree.leaves(weights))) // _SMALL_MODEL_PARAMETER_COUNT
    devices = jax.local_devices()[: None if cost * len(lengths) > LARGE_SENTENCE_COUNT else 1]
    copies = [jax.device_put(weights, device) for device in devices]

    backend = get_backend()
    # With a large model, even a few sentences take longer to run than to compile.
    is_small = len(lengths) <= SMALL_SENTENCE_COUNT and cost <= 2

    def run_batch(batch: tuple[int, Ids, int]) -> tuple[Ids, Result]:
        device, rows, width = batch
        with use_backend(backend), use_full_precision(), IS_SMALL_INPUT.set(is_small):
            return rows, jax.device_get(function(copies[device], rows, width))

    programs = collections.defaultdict(list)
    max_rows, thread_count = scale_row_count(rows_on_cpu), THREAD_COUNT
    if get_backend() != "cpu":
        lengths = lengths + -lengths % 8  # Padding costs less than compiling another width.
        thread_count = 1
        if cost == 1 and len(lengths) > LARGE_SENTENCE_COUNT:  # A small model waits for launches.
            max_rows *= 4
    batches = iter_sorted_batches(lengths, max_rows, ties, cost)
    for index, (rows, width) in enumerate(batches):
        programs[index % len(devices), width].append((index % len(devices), rows, width))
    # One batch of each program goes first, so that no two threads compile the same one.
    first = [batches[0] for batches in programs.values()]
    rest = itertools.zip_longest(*(batches[1:] for batches in programs.values()))
    with ThreadPoolExecutor(max(THREAD_COUNT, len(devices))) as pool:
        yield from pool.map(run_batch, first)
    with ThreadPoolExecutor(max(thread_count, 2 * len(devices))) as pool:
        yield from pool.map(run_batch, filter(None, itertools.chain.from_iterable(rest)))


def concatenate_in_order(batches: Iterable[tuple[Ids, Any]]) -> NDArray[Any]:
    """The results of `map_batches`, which are arrays of one shape, by sentence."""
    rows, results = (np.concatenate(parts) for parts in zip(*batches, strict=True))
    return results[np.argsort(rows)[np.count_nonzero(rows < 0) :]]


def collect_rows(
    batches: Iterable[tuple[Ids, Any]], lengths: Ids, dtype: type[np.generic]
) -> Ragged:
    """The results of `map_batches`, which are padded matrices, as rows of the given lengths."""
    results = Ragged.from_lengths(np.zeros(lengths.sum(), dtype), lengths)
    for rows, matrix in batches:
        results.write(rows, matrix)
    return results


def map_sentences[Weights](
    function: Callable[[Weights, Any], jax.Array], weights: Weights, sentences: Ragged
) -> NDArray[Any]:
    """`function(weights, tokens)` for one or more sentences."""

    def run_batch(weights: Weights, rows: Ids, width: int) -> jax.Array:
        return function(weights, sentences.pad(rows, width))

    return concatenate_in_order(map_batches(run_batch, weights, sentences.lengths, 128))


@jax.jit
def _compute_logits(scorer: Scorer, tokens: jax.Array) -> jax.Array:
    return scorer.compute_logits(tokens)


def classify(scorer: Scorer, sentences: Ragged) -> NDArray[np.float32]:
    """The style logits of one or more sentences."""
    return map_sentences(_compute_logits, scorer, sentences)


def run_deletion(
    scorer: Scorer,
    sentences: Ragged,
    styles: Ids,
    starts_word: BoolArray,
    alpha: float,
    beta: float,
) -> tuple[Ragged, Ragged]:
    """The `rounds` and the `log_odds` of each sentence's `Deletion`."""

    def run_batch(scorer: Scorer, rows: Ids, width: int) -> Deletion:
        tokens = sentences.pad(rows, width)
        words = word_numbers(tokens, starts_word)
        return delete(scorer, tokens, words, styles[rows], alpha, beta, get_deletion_row_count())

    rounds, log_odds = sentences.zeros_like(np.int16), sentences.zeros_like(np.float32)
    for rows, deletion in map_batches(run_batch, scorer, sentences.lengths, 1024):
        rounds.write(rows, deletion.rounds)
        log_odds.write(rows, deletion.log_odds)
    return rounds, log_odds
