"""The key, which maps each row of a sheet to its systems. It is not given to raters."""

from pathlib import Path

import msgspec

from sst_jax.data.lines import read_lines
from sst_jax.errors import UserError

ASPECTS = ("content", "fluency", "style")
MIN_RATING, MAX_RATING = 1, 5


class Item(msgspec.Struct, frozen=True):
    """A row of the sheet, and every system that wrote its rewrite."""

    source: str
    to_style: str
    rewrite: str
    systems: list[str]


class Key(msgspec.Struct, frozen=True):
    export: str
    """A digest of the sheet's text, which is the prefix of each id."""
    seed: int
    systems: list[str]
    items: dict[str, Item]
    """Maps each id to its item, in sheet order."""


def read_key(path: Path) -> Key:
    try:
        return msgspec.json.decode("\n".join(read_lines(path)), type=Key)
    except msgspec.DecodeError as error:
        raise UserError(
            f"{path} is not a key ({error}); give the export's key.json first, then the sheets"
        ) from error
