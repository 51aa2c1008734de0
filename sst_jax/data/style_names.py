"""Validation of style names that a user gave explicitly, as opposed to a preset's."""

from collections.abc import Sequence

from sst_jax.errors import UserError


def check_style_names(style_names: Sequence[str], styles: Sequence[str]) -> None:
    """Raise `UserError` unless each of `style_names` became one of the corpus's `styles`."""
    if len(style_names) > len(styles):
        raise UserError(
            f"--style-names has {len(style_names)} names ({', '.join(style_names)}) for "
            f"{len(styles)} styles. It takes every value up to the next flag, so put other "
            "arguments before it"
        )
    if not set(style_names) <= set(styles):
        raise UserError(
            f"--style-names {' '.join(style_names)} does not apply to a corpus with the styles "
            f"{', '.join(styles)}: it needs one name for each of the styles 0, 1, ..."
        )
