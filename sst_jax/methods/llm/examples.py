"""The example pairs that define a style: built in, or from the user."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from sst_jax.data import tables
from sst_jax.data.tables.columns import Column
from sst_jax.errors import UserError
from sst_jax.text.processor import check_text

type Examples = str | os.PathLike[str] | Mapping[str, Sequence[str]]
"""A CSV or TSV file with a column for each of two styles, or those columns by name."""

_BUILT_IN_STYLES = {
    "negative": "sentiment",
    "positive": "sentiment",
    "casual": "formality",
    "formal": "formality",
    "civil": "civility",
    "simple": "simplicity",
}
"""The file in styles/ that has each style's examples."""
_MAX_NAME_LENGTH = 40
_REMEDY = "expected two columns of aligned sentences under a header such as plain,pirate"


class Direction(NamedTuple):
    """Two styles, and pairs of a sentence in the first and its rewrite in the second."""

    source: str
    target: str
    pairs: tuple[tuple[str, ...], ...]


def _read_rows(path: Path) -> list[Sequence[str]]:
    """Return the header and the rows."""
    if tables.get_table_format(path) not in ("CSV", "TSV"):
        raise UserError(f"the examples must be a .csv or .tsv file, and not {path}")
    columns = [Column(f"column {n}", "--examples", str(n), required=False) for n in (1, 2, 3)]
    try:
        table, rows = tables.open_table(path), list[Sequence[str]]()
        numbered_rows = list(table.iter_rows(columns))
    except UserError as error:  # Its remedy is a flag that applies only to other tables.
        cause = str(error).partition("; ")[0]
        raise UserError(f"{cause}; the examples must be UTF-8, with CSV's quoting") from error
    for number, cells in numbered_rows:
        if cells == "blank":
            continue
        if isinstance(cells, str) or cells[2]:
            problem = cells if isinstance(cells, str) else "a third column"
            raise UserError(f"{table.origin.format_location(number)}: {problem}; {_REMEDY}")
        rows.append(cells[:2])
    return rows


def _zip_columns(columns: Mapping[str, Sequence[str]]) -> list[Sequence[str]]:
    values = list(columns.values())
    is_valid = len(values) == 2 and all(isinstance(x, list | tuple) for x in values)
    if not is_valid or len(values[0]) != len(values[1]):
        raise UserError("examples must map two style names to lists of the same length")
    return [list(columns), *zip(*values, strict=True)]


def _load_directions(examples: Examples) -> dict[str, Direction]:
    name = "examples" if isinstance(examples, Mapping) else str(examples)
    cells = _zip_columns(examples) if isinstance(examples, Mapping) else _read_rows(Path(examples))
    for row in cells:
        for cell in row:
            if not isinstance(cell, str) or not cell.strip():
                raise UserError(f"{name}: {row!r:.80} lacks a text; {_REMEDY}")
            check_text(cell, f"a text in {name}")
    if len(cells) < 2:
        raise UserError(f"{name} has no pairs; {_REMEDY}")
    # Each text becomes one line of the prompt.
    (first, second), *pairs = (tuple(" ".join(cell.split()) for cell in row) for row in cells)
    if first == second or any(len(x) > _MAX_NAME_LENGTH or x[-1] in ".!?" for x in (first, second)):
        raise UserError(f"{name}: {first!r:.50} and {second!r:.50} are not two names; {_REMEDY}")
    return {
        first: Direction(second, first, tuple(pair[::-1] for pair in pairs)),
        second: Direction(first, second, tuple(pairs)),
    }


def load_directions(examples: Examples | None) -> dict[str, Direction]:
    """Return the direction that leads to each style: the two of `examples`, or the built-in."""
    if examples is not None:
        return _load_directions(examples)
    return {
        style: _load_directions(Path(__file__).parent / "styles" / f"{name}.tsv")[style]
        for style, name in _BUILT_IN_STYLES.items()
    }
