"""Resolves the argument of `--model` and `load`: a directory, a built-in name or a hub name."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from sst_jax.errors import UserError
from sst_jax.store.files import Location, locate

_BUNDLED = Path(__file__).parent / "bundled"
BUILT_IN_MODELS: dict[str, Path | None] = {
    "sentiment": _BUNDLED / "sentiment",
    "detox": _BUNDLED / "detox",
    "llm": None,
}
"""The run directory of each name. `llm` prompts a pretrained model, so it has none."""
HUB_NAME = re.compile(r"((?P<owner>\w[\w.-]*)/)?\w[\w.-]*(@(?P<revision>\S+))?", re.ASCII)
"""Matches [OWNER/]NAME[@REVISION]. Only older pretrained models have no owner."""
# The docs keep runs here, so runs/NAME is a path even in the wrong working directory.
_RUNS_DIRECTORY = "runs"


class ResolvedModel(NamedTuple):
    directory: Path | None
    """The run directory, or None for `llm`."""
    is_downloaded: bool = False


def is_hub_name(name: str) -> bool:
    """Return whether `name` is OWNER/NAME[@REVISION], and is not likely to be a mistyped path."""
    match = HUB_NAME.fullmatch(name)
    if not (match and (owner := match["owner"])) or os.path.lexists(name):
        return False
    return bool(match["revision"]) or not (owner == _RUNS_DIRECTORY or os.path.lexists(owner))


def resolve_model(name: Location | None) -> ResolvedModel:
    """Return the run that `name` refers to, downloading it if necessary.

    A local directory takes precedence, and a `Path` is never a built-in name or a hub name.
    None is the default model.
    """
    if name is None:
        return ResolvedModel(BUILT_IN_MODELS["sentiment"])
    if isinstance(name, str) and not Path(name).is_dir():
        if name in BUILT_IN_MODELS:
            return ResolvedModel(BUILT_IN_MODELS[name])
        if is_hub_name(name):
            from sst_jax.pretrained.hub import download_run  # deferred: slow to import

            return ResolvedModel(download_run(name), is_downloaded=True)
        if is_hub_name(hub_name := f"{name}@main"):
            raise UserError(
                f"{Path(name).absolute()} is not a run directory: there is no such directory. "
                f"For the Hugging Face hub model of that name, give {hub_name}"
            )
    return ResolvedModel(locate(name))
