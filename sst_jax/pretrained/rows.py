"""Pack sentences into fixed-width rows, to minimize both padding and recompilation."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

WIDTH = 128
_QUERIES_PER_SLOT = 8


class Rows(NamedTuple):
    """One row, or a stack of them. Zeros are padding."""

    tokens: Any
    positions: Any
    start: Any
    end: Any
    """The slots in the range [`start`, `end`) attend to this slot."""
    query_slots: Any
    """For each token of each sentence, the index of the slot whose output is read for it."""
    query_tokens: Any
    query_sentences: Any
    """The 1-based sentence index of each query."""

    @classmethod
    def create_empty(cls, width: int) -> "Rows":
        sizes = [width] * 4 + [_QUERIES_PER_SLOT * width] * 3
        return cls(*(np.zeros(size, np.int32) for size in sizes))

    @classmethod
    def stack(cls, rows: Iterable["Rows"]) -> "Rows":
        return cls(*map(np.stack, zip(*rows, strict=True)))


def _get_common_prefix_length(a: Sequence[int], b: Sequence[int]) -> int:
    return sum(itertools.takewhile(bool, (x == y for x, y in zip(a, b, strict=False))))


def pack_rows(
    sentences: Sequence[Sequence[int]], order: Iterable[int], width: int, causal: bool
) -> Iterator[Rows]:
    """Yield rows that contain `sentences`, in the order of the indices `order`.

    With `causal`, a slot predicts the next token, so the last token needs no slot, and a sentence
    reuses the slots of its common prefix with the previous sentence. Rewrites of one source have
    long common prefixes, so in sorted order a row is a prefix tree.
    """
    row, slot_count, query_count = Rows.create_empty(width), 0, 0
    path: list[int] = []
    for index in order:
        sentence = sentences[index]
        inputs, targets = (sentence[:-1], sentence[1:]) if causal else (sentence, sentence)
        prefix_length = (
            _get_common_prefix_length(inputs, row.tokens[path].tolist()) if causal else 0
        )
        if slot_count + len(inputs) - prefix_length > width or query_count + len(targets) > len(
            row.query_slots
        ):
            yield row
            row, slot_count, query_count, prefix_length = Rows.create_empty(width), 0, 0, 0
        new_slots = range(slot_count, slot_count + len(inputs) - prefix_length)
        path, query_slice = (
            [*path[:prefix_length], *new_slots],
            slice(query_count, query_count + len(targets)),
        )
        row.tokens[new_slots], row.positions[new_slots] = (
            inputs[prefix_length:],
            range(prefix_length, len(inputs)),
        )
        row.start[new_slots], row.end[path] = new_slots if causal else slot_count, new_slots.stop
        row.query_slots[query_slice], row.query_tokens[query_slice] = path, targets
        row.query_sentences[query_slice] = index + 1
        slot_count, query_count = new_slots.stop, query_slice.stop
    if query_count:
        yield row


def iter_batches(
    sentences: Sequence[Sequence[int]], causal: bool, slot_count: int
) -> Iterator[Rows]:
    """Yield batches of `slot_count` slots. A sentence longer than `WIDTH` gets a wider row."""

    def get_row_width(index: int) -> int:
        return max(WIDTH, 1 << (len(sentences[index]) - 1).bit_length())

    order = sorted(range(len(sentences)), key=lambda n: (get_row_width(n), sentences[n]))
    for width, indices in itertools.groupby(order, get_row_width):
        rows, row_count = pack_rows(sentences, indices, width, causal), max(1, slot_count // width)
        while stack := list(itertools.islice(rows, row_count)):
            yield Rows.stack([*stack, *[Rows.create_empty(width)] * (row_count - len(stack))])
