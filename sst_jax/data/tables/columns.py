"""Matching of requested columns against a table's header."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from sst_jax.errors import UserError
from sst_jax.terminal import log_message

# In each list, the first name takes precedence over the others.
_DEFAULT_NAMES = {
    "text": "text sentence review review_text review_body body content comment message document",
    "label": "label style sentiment polarity class stars star_rating rating",
}


class ColumnError(UserError):
    """A requested column is missing or ambiguous."""


def normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())


class Column(NamedTuple):
    """A requested column: its role, the flag that names it, and the name given there, if any.

    Without `name`, the roles "text" and "label" have default names. The cells of an absent
    column that is not `required` are None.
    """

    role: str
    flag: str
    name: str = ""
    required: bool = True

    def find_indices(self, names: Sequence[str]) -> list[int]:
        """Return the indices of the best matches among the header's `names`."""
        if self.name and self.name in names:
            return [index for index, name in enumerate(names) if name == self.name]
        accepted = [self.name] if self.name else _DEFAULT_NAMES[self.role].split()
        # A parenthesized remark, as in "Stars (1-5)", is ignored only if nothing else matches.
        for candidates in names, [name.partition("(")[0] for name in names]:
            for tier in accepted[:1], accepted[1:]:
                keys = set(map(normalize_name, tier))
                indices = [i for i, name in enumerate(candidates) if normalize_name(name) in keys]
                if indices:
                    return indices
        return []


def find_columns(names: Sequence[str], columns: Sequence[Column], source: str) -> list[int | None]:
    """Return each column's index in `names`, or None if it is optional and absent."""
    listing = ", ".join(f"{name!r:.40}" for name in names if name.strip())
    if not listing:
        raise UserError(f"{source} is empty")
    indices: list[int | None] = []
    for column in columns:
        matches = column.find_indices(names)
        if not matches and not column.required:
            indices.append(None)
            continue
        if len(matches) == 1 and matches[0] not in indices:
            indices += matches
            if not column.name:
                log_message(f"{source}: the {column.role} is in the column {names[matches[0]]!r}")
            continue
        if len(matches) == 1:
            other_role = columns[indices.index(matches[0])].role
            problem = (
                f"{names[matches[0]]!r} cannot hold both the {other_role} and the {column.role}"
            )
        elif column.name:
            problem = f"{'more than one' if matches else 'no'} column is called {column.name!r}"
        else:
            problem = (
                f"cannot tell which column holds the {column.role}; add a header row if there is "
                f"none, or name the column with {column.flag}"
            )
        raise ColumnError(f"{source}: {problem}. The columns are: {listing}")
    return indices


def find_column_names(names: Sequence[str], columns: Sequence[Column], source: str) -> list[str]:
    """Return each column's spelling in `names`. An absent optional column keeps its own name."""
    indices = find_columns(names, columns, source)
    return [
        column.name if index is None else names[index]
        for column, index in zip(columns, indices, strict=True)
    ]
