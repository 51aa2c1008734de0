"""The part of a stage's spec that all trained stages share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sst_jax.config import Config, flatten_identity, select_settings
from sst_jax.store.identity import DTYPE, External, StageSpec
from sst_jax.training.step import get_compute_dtype


def make_training_spec(
    config: Config,
    names: Sequence[str],
    parents: Sequence[str],
    extra_settings: Mapping[str, Any] | None = None,
    external: External | None = None,
    version: int = 1,
) -> StageSpec:
    """Return the spec of a stage that reads the settings or sections `names` of `config`.

    The seed, the length buckets and the compute dtype are always included.
    """
    settings = select_settings(flatten_identity(config), *names, "seed", "length_buckets")
    dtype = np.dtype(get_compute_dtype(config.precision)).name
    return StageSpec(
        {**settings, **(extra_settings or {})}, parents, {DTYPE: dtype, **(external or {})}, version
    )
