"""Mapping of table labels to style names."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

from sst_jax.errors import UserError

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "\\n"})
"""Missing-value markers of common export formats."""
_NUMBER = re.compile(r"[+-]?\d{1,20}(\.\d*)?(e[+-]?\d{1,2})?", re.ASCII)


@functools.lru_cache(maxsize=4096)
def normalize_label(label: str) -> str:
    """Normalize the case, whitespace, Unicode form and number format of `label`."""
    key = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    key = re.sub(r"^(\d+),00?$", r"\1", key)  # 5,0, from a spreadsheet with decimal commas
    return f"{Decimal(key).normalize():f}" if _NUMBER.fullmatch(key) else key


def parse_styles(rules: Sequence[str]) -> dict[str, str]:
    """Map labels to styles by `rules` such as "negative=1,2". A bare "formal" maps to itself."""
    styles: dict[str, str] = {}
    for rule in rules:
        name, equals, label_list = (part.strip() for part in rule.partition("="))
        labels = [normalize_label(label) for label in (label_list.split(",") if equals else [name])]
        if not name or not all(labels) or "=" in label_list:
            raise UserError(
                f"table.styles: cannot read {rule!r}; give one rule for each style, "
                "as in --table.styles negative=1,2 positive=4,5"
            )
        for label in labels:
            if styles.setdefault(label, name) != name:
                raise UserError(
                    f"table.styles gives the label {label!r} to both {styles[label]} and {name}"
                )
    return styles
