"""Recognition of a table whose file name does not indicate one, such as Excel's `.txt` export."""

import contextlib
import csv
import re
from collections.abc import Sequence

from sst_jax.data.lines import BYTE_ORDER_MARK
from sst_jax.data.tables.columns import Column
from sst_jax.data.tables.header import CSV_DELIMITERS, HEADER_SEARCH_LINES, make_csv_reader
from sst_jax.data.tables.joined_rows import IDENTIFIER

_TEXT_COLUMN = Column("text", "")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
# Word processors put a tab after a list marker, and transcripts after a speaker's name.
_INDENT_OR_LIST_MARKER = re.compile(r"\s*(?:(?:\(?\w{1,3}[.)]|[^\w\s]|\w[\w. ]{0,30}:)\t)?")
_COLUMN_NAME = re.compile(r'(?:"[^"]*"|\w[^.!?]{0,60})?')
_SHORT_NAME = r"[A-Za-z]\w*+(?:[ -]\w++){0,2}"
_CSV_HEADER = re.compile(rf"(?:{_SHORT_NAME})?(?:(?P<delimiter>[,;|]){_SHORT_NAME})+")
_GROUPED_NUMBER = re.compile(r"(?<![^\s$€£])\d{1,3}(?:,\d{3})+(?= )")


def detect_header_format(head: Sequence[str]) -> str | None:
    """Return the table format of a file whose first lines, `head`, start with column names."""
    start = "\n".join(head[:3]).removeprefix(BYTE_ORDER_MARK).lstrip("\r\n")
    if _JSON_START.match(start):
        return "JSON"
    first_line = next(iter(start.splitlines()), "")
    rows = [line for line in head[:HEADER_SEARCH_LINES] if line.strip()][1:]
    for delimiter in "\t" + CSV_DELIMITERS:
        cells = first_line.split(delimiter)
        if (
            len(cells) > 1
            and (not rows or any(delimiter in row for row in rows))
            and all(map(_COLUMN_NAME.fullmatch, cells))
            and _TEXT_COLUMN.find_indices([cell.strip('"') for cell in cells])
        ):
            return "TSV" if delimiter == "\t" else "CSV"
    return None


def _count_numbered_rows(lines: Sequence[str], delimiter: str) -> int:
    """Return how many rows have the cell count of the first, and a number or id in one column."""
    rows: list[list[str]] = []
    with contextlib.suppress(csv.Error):
        rows.extend(make_csv_reader(lines, delimiter, unquoted=False))
    # In prose a space follows the delimiter, and a Markdown table's rows start with it.
    rows = [
        row
        for row in rows
        if len(row) == len(rows[0]) > 1
        and not any(cell.startswith(" ") for cell in row)
        and (row[0] or delimiter != "|")
        and any(" " in cell for cell in row)
    ]
    columns = zip(*rows, strict=True)
    return max((sum(map(bool, map(IDENTIFIER.fullmatch, cells))) for cells in columns), default=0)


def detect_table_format(head: Sequence[str]) -> str | None:
    """Like `detect_header_format`, but also recognize rows by their delimiters alone."""
    if table_format := detect_header_format(head):
        return table_format
    stripped = (line.removeprefix(BYTE_ORDER_MARK).rstrip() for line in head[:HEADER_SEARCH_LINES])
    lines = [line for line in stripped if line]

    def is_majority(line_count: int) -> bool:
        return line_count > max(1, len(lines) / 2)

    if is_majority(sum("\t" in _INDENT_OR_LIST_MARKER.sub("", line, 1) for line in lines)):
        return "TSV"
    # Prose has commas too, so CSV also needs a header or a column of numbers.
    lines = [_GROUPED_NUMBER.sub("0", line) for line in lines]
    if lines and (header := _CSV_HEADER.fullmatch(lines[0].replace('"', ""))):
        unspaced_delimiter = re.compile(rf"[{header['delimiter']}](?! )")
        if is_majority(sum(bool(unspaced_delimiter.search(line)) for line in lines)):
            return "CSV"
    row_count = max(_count_numbered_rows(lines, delimiter) for delimiter in CSV_DELIMITERS)
    return "CSV" if row_count >= max(2, len(lines) / 2) else None
