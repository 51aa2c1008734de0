"""The record that every evaluation input is converted to."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from sst_jax.errors import UserError

SENTIMENT = {"negative": "0", "positive": "1"}
"""Maps the sentiment presets' style names to a corpus's numbered styles."""


@dataclasses.dataclass(frozen=True)
class Rewrite:
    """One sentence's transfer between two named styles; `from_style` is None if unknown."""

    source: str
    from_style: str | None
    to_style: str
    output: str
    references: Sequence[str] = ()

    def __post_init__(self) -> None:
        texts = [self.source, self.output, *self.references]
        if isinstance(self.references, str) or not all(isinstance(text, str) for text in texts):
            raise UserError(
                "a rewrite has one source, one output and a list of references, all strings; "
                f"not {self!r:.200}"
            )

    def to_record(self) -> dict[str, Any]:
        """Return this rewrite as a record of the evaluator's JSON Lines format."""
        return {
            "source": self.source,
            "from": self.from_style,
            "to": self.to_style,
            "output": self.output,
            "references": list(self.references),
        }


def get_naming_hint(styles: Sequence[str]) -> str:
    """Return the remedy to append to a style mismatch error, if the corpus's styles are numbers."""
    if "0" not in styles:
        return ""
    return "; name the corpus's 0, 1, ... with --style-names, as in --style-names negative positive"
