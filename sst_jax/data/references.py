"""Human reference rewrites of a test file, in the two layouts that the public corpora use."""

import io
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from sst_jax.data.errata import correct_errata
from sst_jax.data.lines import iter_lines, open_input
from sst_jax.errors import UserError


def align_trailing_blanks(lines: list[str], test: Sequence[str]) -> list[str]:
    """Add or remove blank lines at the end of `lines`, if that gives it the length of `test`."""
    if any(line.strip() for line in (*lines[len(test) :], *test[len(lines) :])):
        return lines
    return lines[: len(test)] + [""] * (len(test) - len(lines))


def read_aligned(paths: Sequence[Path], test: list[str], encoding: str) -> list[list[str]]:
    """Read one file per annotator, line-aligned with `test`. Blank lines are skipped."""
    reference_files = [align_trailing_blanks(_read_lines(path, encoding), test) for path in paths]
    for path, lines in zip(paths, reference_files, strict=True):
        if len(lines) != len(test):
            raise UserError(f"{path} has {len(lines)} lines, but its test file has {len(test)}")
    return [
        [line.strip() for line in row if line.strip()] for row in zip(*reference_files, strict=True)
    ]


def read_pairs(path: Path, test: list[str], encoding: str) -> list[list[str]]:
    """Read source<TAB>rewrite rows and join them to `test` by source, in any row order."""
    rewrites: dict[str, list[str]] = {_normalize_source(text): [] for text in test}
    for number, line in enumerate(_read_lines(path, encoding), 1):
        fields = line.strip().split("\t")
        if fields == [""]:
            continue
        if len(fields) == 3 and fields[2].isdecimal():
            fields.pop()  # the captions corpus adds the number of the target style
        if len(fields) != 2 or not fields[1].strip():
            raise UserError(f"{path}, line {number}: expected a source, a tab and a rewrite")
        source, rewrite = map(_unquote, fields)
        if _normalize_source(fields[0]) in rewrites:
            source = fields[0]
        if _normalize_source(source) not in rewrites:
            raise UserError(f"{path}, line {number}: the source {source!r} is not in the test file")
        rewrites[_normalize_source(source)].append(rewrite.strip())

    for number, text in enumerate(test, 1):
        if text and not rewrites[_normalize_source(text)]:
            raise UserError(f"{path} has no rewrite of line {number} of its test file: {text!r}")
    return [list(rewrites[_normalize_source(text)]) for text in test]


def _read_lines(path: Path, encoding: str) -> list[str]:
    with open_input(path) as stream:
        content = stream.read()
    if (corrected := correct_errata(content)) != content:
        content, encoding = corrected, "utf-8"
    return list(iter_lines(io.BytesIO(content), str(path), encoding))


def _unquote(field: str) -> str:
    """Remove the CSV quoting that a spreadsheet adds to a cell."""
    match = re.fullmatch(r'"((?:[^"]|"")*+)"', field)
    return match[1].replace('""', '"') if match else field


def _normalize_source(source: str) -> str:
    return " ".join(unicodedata.normalize("NFC", source).split())
