"""The `export` command."""

from collections.abc import Sequence
from typing import Annotated

import tyro

import sst_jax
from sst_jax.cli import parse
from sst_jax.cli.options import Run
from sst_jax.terminal import log_message


def export(
    *,
    model: Run,
    out: Annotated[str, tyro.conf.arg(metavar="DIR")],
    half: bool = False,
    int8: bool = False,
) -> None:
    """Copy a run with only what rewriting needs: no corpus, checkpoints, logs or paths.

    The copy has a model card, README.md, and is ready for `hf upload`.

    Args:
        model: A finished run directory, a built-in name, or a hub name: OWNER/NAME[@REVISION].
        out: A new or empty directory.
        half: Store the weights in float16, which halves their size and changes a few rewrites.
        int8: Store the large matrices in 8 bits, which halves the size again.
    """
    sst_jax.export(model, out, half, int8)
    log_message(f"Wrote {out}")


def main(arguments: Sequence[str]) -> None:
    parse(export, "export", arguments)
