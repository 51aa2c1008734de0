"""JSON Lines files and JSON arrays: one object for each row, whose keys are the columns."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

from sst_jax.data.dropped import Origin
from sst_jax.data.lines import BYTE_ORDER_MARK, count_line_breaks
from sst_jax.data.tables.columns import Column, find_column_names, normalize_name
from sst_jax.data.tables.table import CellTransform, LineSource, Row
from sst_jax.errors import UserError

_KEY_SEARCH_RECORDS = 100
_KEY = re.compile(r'\s*[{,]\s*("(?:[^"\\]|\\.)*")\s*:\s*')
_ARRAY_START = re.compile(rf"[\s{BYTE_ORDER_MARK}]*\[\s*")
_ARRAY_SEPARATOR = re.compile(r"\s*,\s*")
_ARRAY_END = re.compile(r"\s*\]\s*")
_DECODER = json.JSONDecoder()


class _Record(NamedTuple):
    line_number: int
    text: str
    """Verbatim, with the punctuation that precedes it in an array."""
    values: dict[str, Any]


def encode_json_line(record: dict[str, Any]) -> bytes:
    # Python's escape for a lone surrogate is also JSON's.
    return (json.dumps(record, ensure_ascii=False) + "\n").encode(errors="backslashreplace")


def _resolve_key(values: dict[str, Any], key: str) -> str:
    """Return this record's spelling of `key`, which may differ from the other records'."""
    if key in values:
        return key
    normalized = normalize_name(key)
    return next((name for name in values if normalize_name(name) == normalized), key)


def _replace_value(text: str, key: str, value: str) -> str:
    """Replace one value in the object `text`. Serializing it again would round long numbers."""
    spans, end = {}, text.index("{")
    while name := _KEY.match(text, end):
        end = _DECODER.raw_decode(text, name.end())[1]
        spans[json.loads(name[1])] = name.end(), end
    start, end = spans[key]
    return text[:start] + json.dumps(value, ensure_ascii=text[start:end].isascii()) + text[end:]


class JsonTable:
    """A `Table` for JSON Lines, or for a JSON array of objects."""

    def __init__(self, read_lines: LineSource, name: str) -> None:
        self.origin, self._read_lines = Origin(name), read_lines

    def _make_error(self, line_number: int, error: Exception) -> UserError:
        return UserError(
            f"{self.origin.format_location(line_number)}: {getattr(error, 'msg', error)}; the file "
            "must have one whole JSON object on each line, or be one array of objects"
        )

    def _parse_lines(self, lines: Iterator[str]) -> Iterator[_Record]:
        for line_number, text in enumerate(lines, 1):
            try:
                content = text.removeprefix(BYTE_ORDER_MARK).strip() or "{}"
                values, end = _DECODER.raw_decode(content)
                if end < len(content):
                    raise ValueError("Extra data")
                if not isinstance(values, dict):
                    raise ValueError(f"found a {type(values).__name__}")
            except (ValueError, RecursionError) as error:
                raise self._make_error(line_number, error) from error
            yield _Record(line_number, text, values)

    def _parse_array(self, text: str) -> Iterator[_Record]:
        """Yield the array's objects, and then its closing bracket as a record of line 0."""
        line_number, previous_start, end = 1, 0, 0
        try:
            while not _ARRAY_END.fullmatch(text, end):
                separator = (_ARRAY_SEPARATOR if end else _ARRAY_START).match(text, end)
                if not separator:
                    raise json.JSONDecodeError("Expecting ',' or the array's end", text, end)
                start = separator.end()
                if not end and _ARRAY_END.fullmatch(text, start):
                    break
                line_number += count_line_breaks(text[previous_start:start])
                values, object_end = _DECODER.raw_decode(text, start)
                if not isinstance(values, dict):
                    raise ValueError(f"found a {type(values).__name__}")
                yield _Record(line_number, text[end:object_end], values)
                previous_start, end = start, object_end
        except (ValueError, RecursionError) as error:
            if isinstance(error, json.JSONDecodeError):
                line_number = 1 + count_line_breaks(text[: error.pos])
            raise self._make_error(line_number, error) from error
        yield _Record(0, text[end:], {})

    def _parse_records(self) -> Iterator[_Record]:
        lines, head = self._read_lines(), []
        for line in lines:
            head.append(line)
            if line.removeprefix(BYTE_ORDER_MARK).strip():
                break
        lines = itertools.chain(head, lines)
        if head and _ARRAY_START.match(head[-1]):
            return self._parse_array("".join(lines))
        return self._parse_lines(lines)

    def _open(self, columns: Sequence[Column]) -> tuple[list[str], Iterator[_Record]]:
        records = self._parse_records()
        head = list(itertools.islice(records, _KEY_SEARCH_RECORDS))
        names = list({key: None for record in head for key in record.values})
        return find_column_names(names, columns, self.origin.name), itertools.chain(head, records)

    def iter_rows(self, columns: Sequence[Column]) -> Iterator[Row]:
        keys, records = self._open(columns)
        for line_number, _, values in records:
            if values:
                yield line_number, [values.get(_resolve_key(values, key)) for key in keys]
            elif line_number:
                yield line_number, "blank"

    def rewrite(self, column: Column, transform: CellTransform, output: BinaryIO) -> None:
        (key,), records = self._open([column])
        records, read_ahead = itertools.tee(records)
        new_values = transform(
            (line_number, values.get(_resolve_key(values, key)))
            for line_number, _, values in read_ahead
        )
        for value, (_, text, values) in zip(new_values, records, strict=True):
            if value is not None:
                text = _replace_value(text, _resolve_key(values, key), value)
            output.write(text.encode(errors="backslashreplace"))
