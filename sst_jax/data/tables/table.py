"""The interface of every table format, and the conversion of cells to text."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO, Protocol

from sst_jax.data.dropped import Origin
from sst_jax.data.labels import MISSING
from sst_jax.data.tables.columns import Column
from sst_jax.errors import UserError

type Row = tuple[int, Sequence[Any] | str]
"""A row's number, and its cells in the requested columns or the reason that it was skipped."""
type CellTransform = Callable[[Iterable[tuple[int, Any]]], Iterator[str | None]]
"""Maps numbered cells to the new text of each, or None to keep it. It may read ahead."""
type LineSource = Callable[[], Iterator[str]]
"""Returns the verbatim lines of a file."""

_NOT_PROSE = re.compile(
    "|".join(map(re.escape, sorted(MISSING)))
    + r"|[<(\[]?(?:none|nil|null|nat|n[./]?a\.?|undefined|unknown|missing|blank|empty)[>)\]]?"
    + r"|true|false|-?inf(?:inity)?|(?:grand |sub)?total:?"
    + r"|#[\w/]+[!?]"  # a spreadsheet error, such as #DIV/0!
    + r'|=(?:[\w.]+\(|"|\$?[a-z]+\$?\d).*',  # a formula
    re.IGNORECASE | re.DOTALL,
)


class Table(Protocol):
    origin: Origin

    def iter_rows(self, columns: Sequence[Column]) -> Iterator[Row]: ...

    def rewrite(self, column: Column, transform: CellTransform, output: BinaryIO) -> None:
        """Write the table to `output` in its own format, with `transform` applied to `column`."""


def format_cell(cell: Any, origin: Origin, number: int) -> str:
    """Return `cell` as text, which is empty for a null value."""
    if isinstance(cell, str):
        return cell
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, bytes):
        return cell.decode(errors="surrogateescape")
    if isinstance(cell, list | dict):
        raise UserError(
            f"{origin.format_location(number)}: expected one value, but found {cell!r:.60}"
        )
    return str(cell)


def get_prose(cell: Any, origin: Origin, number: int) -> str:
    """Return the text of `cell`, or "" if it is a number, a missing-value marker or a formula."""
    text = format_cell(cell, origin, number)
    return text if isinstance(cell, str | bytes) and not _NOT_PROSE.fullmatch(text.strip()) else ""
