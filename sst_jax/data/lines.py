"""Decoding of text files into lines. No other module decodes a user's file."""

import codecs
import importlib
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import BinaryIO

from sst_jax.errors import UserError

DEFAULT_ENCODING = "utf-8"
BYTE_ORDER_MARK = "\ufeff"
MAX_LINE_LENGTH = 1_000_000
"""In characters. A cell of a table has the same limit."""
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
_BINARY_SUFFIXES = (".zip", ".7z", ".rar", ".doc", ".docx", ".odt", ".pages", ".rtf", ".pdf")
_COMPRESSION_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "zstd"}
_LINE_BREAK = re.compile("\r\n?|\n")
_ENCODING_REMEDY = (
    "save the file as UTF-8 plain text, or name its encoding, "
    "as in --encoding cp1252 or --encoding utf-16"
)


def check_encoding(encoding: str) -> None:
    """Raise `UserError` unless `encoding` names a text codec."""
    try:
        "a".encode(encoding)
    except (LookupError, ValueError) as error:
        raise UserError(
            f"unknown encoding {encoding!r}; give one such as utf-8, cp1252, utf-16 or shift_jis"
        ) from error


def count_line_breaks(text: str) -> int:
    return len(_LINE_BREAK.findall(text))


def iter_lines(
    stream: BinaryIO,
    name: str,
    encoding: str = DEFAULT_ENCODING,
    *,
    verbatim: bool = False,
    max_length: int = MAX_LINE_LENGTH,
) -> Iterator[str]:
    """Yield the lines of `stream` as they arrive, including blank ones. The stream stays open.

    Only LF, CRLF and CR end a line. Line endings and a byte-order mark are removed unless
    `verbatim`. Bytes that are invalid in `encoding` raise a `UserError` that cites `name`.
    """
    check_encoding(encoding)
    text = io.TextIOWrapper(stream, encoding, newline="")
    line_number = 0
    try:
        for line_number, line in enumerate(iter(partial(text.readline, max_length + 3), ""), 1):
            if "\0" in line:  # Valid in most encodings, but only binary files and UTF-16 have it.
                raise UserError(f"{name}, line {line_number}: a NUL byte; {_ENCODING_REMEDY}")
            content = line.rstrip("\r\n")
            if line_number == 1:
                if line == BYTE_ORDER_MARK and not verbatim:
                    return
                content = content.removeprefix(BYTE_ORDER_MARK)
            if len(content) > max_length:
                raise UserError(
                    f"{name}, line {line_number}: longer than the limit of "
                    f"{max_length:,} characters"
                )
            yield line if verbatim else content
    except UnicodeDecodeError as error:
        # The wrapper decodes a block at a time, so the invalid byte can be several lines ahead.
        valid_prefix = error.object[: error.start].decode(error.encoding, "replace")
        line_number += 1 + count_line_breaks(valid_prefix)
        codec_name = codecs.lookup(encoding).name.upper()
        raise UserError(
            f"{name}, line {line_number}: invalid {codec_name}; {_ENCODING_REMEDY}"
        ) from error
    except UserError:
        raise
    except Exception as error:  # Each decompressor has its own exception classes.
        raise UserError(f"cannot read {name}: {error}") from error
    finally:
        if not stream.closed:
            text.detach()  # Otherwise the wrapper closes the caller's stream.


def get_compression(path: Path) -> ModuleType | None:
    """Return the standard library's module for the compression suffix of `path`, if any."""
    name = _COMPRESSION_MODULES.get(path.suffix.lower())
    return importlib.import_module(f"compression.{name}") if name else None


def strip_compression_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSION_MODULES else path


@contextmanager
def open_input(path: Path | str) -> Iterator[BinaryIO]:
    """Open a file for binary reading, and decompress it if its suffix says so."""
    path = Path(path)
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        raise UserError(f"{path} is a spreadsheet workbook; save it as CSV UTF-8")
    if path.suffix.lower() in _BINARY_SUFFIXES:
        raise UserError(f"{path} is not plain text; extract its text to a .txt or .csv file")
    compression = get_compression(path)
    try:
        # Unbuffered, so that closing a pipe does not wait for a thread that is blocked on it.
        stream = compression.open(path) if compression else path.open("rb", buffering=0)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    with stream:
        yield stream


def iter_file_lines(
    path: Path | str,
    encoding: str = DEFAULT_ENCODING,
    *,
    verbatim: bool = False,
    max_length: int = MAX_LINE_LENGTH,
) -> Iterator[str]:
    """Yield the lines of the file at `path`, by the rules of `iter_lines`."""
    with open_input(path) as stream:
        yield from iter_lines(stream, str(path), encoding, verbatim=verbatim, max_length=max_length)


def read_lines(path: Path | str, encoding: str = DEFAULT_ENCODING) -> list[str]:
    return list(iter_file_lines(path, encoding))
