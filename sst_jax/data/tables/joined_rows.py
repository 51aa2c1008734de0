"""Detection of rows that two stray quotation marks have joined into one valid, multi-line cell."""

import re
from collections.abc import Sequence

from sst_jax.data.tables.header import Header

IDENTIFIER = re.compile(r"(?=\D*\d)[\w.:/+-]{1,64}")
"""A number, date or id."""


def is_joined(
    cells: list[str], lines: list[str], header: Header, sample_rows: Sequence[Sequence[str]]
) -> bool:
    """Return whether each of the `lines` of one record is more likely a row of its own.

    `cells` are the record's parsed cells, and `sample_rows` those of other records.
    """
    column_count, delimiter = len(header.names), header.delimiter
    text_index = next(index for index, cell in enumerate(cells) if "\n" in cell or "\r" in cell)
    text = cells[text_index]
    if delimiter == "\t" and "\t" in text:  # Many TSV files quote nothing.
        return True
    if column_count < 2 or delimiter not in text or '"' in text:
        return False
    separator = f"{delimiter} " if header.is_spaced else delimiter
    rows = [line.rstrip("\r\n").split(separator) for line in lines if line.strip()]
    if any(len(row) < column_count for row in rows):
        return False
    ends_with_inch_mark = text[-1].isdecimal()
    has_number_separator = re.search(rf"\d[{delimiter}]\d", text)  # as in 1,000 or 1,50
    if text.count(delimiter) == 1 and has_number_separator and not ends_with_inch_mark:
        return False

    # The text may contain delimiters, so the columns after it are indexed from the end.
    other_indices = [*range(text_index), *range(text_index + 1 - column_count, 0)]
    # In prose a space follows the delimiter. A program that quotes other cells quotes correctly.
    fields = [row[index] for row in rows for index in (*other_indices, text_index)]
    if any(field.startswith(" ") for field in fields):
        return False
    if any('"' in row[index] for row in rows for index in other_indices):
        return False

    def matches_column(index: int) -> bool:
        values = {row[index] for row in rows}
        known = {row[index] for row in (*sample_rows, cells) if len(row) == column_count}
        return all(map(IDENTIFIER.fullmatch, values)) or (all(values) and values <= known)

    has_row_layout = not header.is_spaced and all(len(row) == column_count for row in rows)
    if has_row_layout and (len(rows) > 2 or ends_with_inch_mark):
        return True
    return any(map(matches_column, other_indices))
