"""Grouping of `transfer`'s input into batches of bounded size."""

import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator

_BATCH_ITEMS = 16_384
_BATCH_CHARACTERS = 2_000_000
_IDLE_TIMEOUT_SECONDS = 0.05
_BATCH_TIMEOUT_SECONDS = 0.5


def iter_batches[T](items: Iterable[T | None], get_length: Callable[[T], int]) -> Iterator[list[T]]:
    """Group `items`, so that the input can be of any size. None ends the current batch."""
    import jax  # Deferred, so that --help does not wait for it.

    device_count = jax.local_device_count()
    max_items, max_length = _BATCH_ITEMS * device_count, _BATCH_CHARACTERS * device_count
    batch, total_length = list[T](), 0
    for item in items:
        if item is not None:
            batch.append(item)
            total_length += get_length(item)
        if batch and (item is None or len(batch) == max_items or total_length > max_length):
            yield batch
            batch, total_length = [], 0
    if batch:
        yield batch


def read_in_background(lines: Iterator[str]) -> Iterator[str | None]:
    """Yield the lines of a pipe or terminal, and None whenever the writer pauses or lags."""
    pending: queue.Queue[str | Exception] = queue.Queue(_BATCH_ITEMS)

    def fill_queue() -> None:
        try:
            while True:
                pending.put(next(lines))
        except Exception as error:  # including StopIteration
            pending.put(error)

    threading.Thread(target=fill_queue, daemon=True).start()
    deadline = None
    while True:
        try:
            timeout = deadline and min(_IDLE_TIMEOUT_SECONDS, max(0.0, deadline - time.monotonic()))
            item = pending.get(timeout=timeout)
        except queue.Empty:
            yield None
            deadline = None
            continue
        if isinstance(item, StopIteration):
            return
        if isinstance(item, Exception):
            raise item
        deadline = deadline or time.monotonic() + _BATCH_TIMEOUT_SECONDS
        yield item
