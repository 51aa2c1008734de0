"""The table reader of every command: it reads some columns, or rewrites one of them."""

from functools import partial
from pathlib import Path

from sst_jax.data.lines import (
    DEFAULT_ENCODING,
    MAX_LINE_LENGTH,
    iter_file_lines,
    strip_compression_suffix,
)
from sst_jax.data.tables.delimited import DelimitedTable
from sst_jax.data.tables.header import CSV_DELIMITERS
from sst_jax.data.tables.json_lines import JsonTable
from sst_jax.data.tables.parquet import ParquetTable
from sst_jax.data.tables.table import LineSource, Table
from sst_jax.errors import UserError

_FORMATS = {
    ".csv": "CSV",
    ".tsv": "TSV",
    ".tab": "TSV",
    ".jsonl": "JSON",
    ".ndjson": "JSON",
    ".json": "JSON",
    ".parquet": "Parquet",
}
SUFFIXES = ".csv, .tsv, .jsonl, .json or .parquet"
_MAX_JSON_LINE_LENGTH = 1_000_000_000
"""In characters. A whole array is often on one line."""


def get_table_format(path: Path) -> str | None:
    """Return the table format that the suffix of `path` indicates, ignoring compression."""
    return _FORMATS.get(strip_compression_suffix(path).suffix.lower())


def make_text_table(read_lines: LineSource, name: str, table_format: str, unquoted: bool) -> Table:
    """Return the reader for the verbatim lines of a CSV, TSV or JSON table."""
    if table_format == "JSON":
        return JsonTable(read_lines, name)
    delimiters = CSV_DELIMITERS + "\t" if table_format == "CSV" else "\t" + CSV_DELIMITERS
    return DelimitedTable(read_lines, name, delimiters, unquoted)


def open_table(
    path: Path,
    encoding: str = DEFAULT_ENCODING,
    *,
    unquoted: bool = False,
    default_format: str | None = None,
) -> Table:
    """Return the reader for `path`. `default_format` applies if its suffix indicates no format."""
    table_format = get_table_format(path) or default_format
    if table_format is None:
        raise UserError(f"{path} is not a table: its name must end in {SUFFIXES}")
    if table_format == "Parquet":
        return ParquetTable(path)
    max_length = _MAX_JSON_LINE_LENGTH if table_format == "JSON" else MAX_LINE_LENGTH
    read_lines = partial(iter_file_lines, path, encoding, verbatim=True, max_length=max_length)
    return make_text_table(read_lines, str(path), table_format, unquoted)
