"""The rows and sentences dropped while reading a corpus, with the reason for each."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple


class Origin(NamedTuple):
    """The name of a file or split, and the unit of its row numbers, such as "line" or "record"."""

    name: str
    unit: str = "line"

    def format_location(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"


class Dropped:
    """The numbers of dropped rows and the texts of dropped sentences, keyed by reason."""

    def __init__(self) -> None:
        self.rows: dict[tuple[str, Origin], array[int]] = defaultdict(partial(array, "q"))
        self.sentences: dict[str, list[str]] = defaultdict(list)

    def add_row(self, reason: str, origin: Origin, number: int) -> None:
        self.rows[reason, origin].append(number)

    def add_sentence(self, reason: str, text: str) -> None:
        self.sentences[reason].append(text)

    def iter_records(self) -> Iterator[dict[str, Any]]:
        for (reason, (name, unit)), numbers in self.rows.items():
            yield from ({"reason": reason, "source": name, unit: number} for number in numbers)
        for reason, texts in self.sentences.items():
            yield from ({"reason": reason, "text": text} for text in texts)
