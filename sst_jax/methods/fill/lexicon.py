"""The tokens that rewrites insert. A search that scores only these is much faster."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from sst_jax import cluster
from sst_jax.data.tokens import SPECIALS, BoolArray, Ids, Ragged
from sst_jax.methods.fill.fluency import Floats
from sst_jax.methods.fill.scripts import align
from sst_jax.store.identity import StageSpec
from sst_jax.store.loaded import LoadedRun
from sst_jax.store.run import Run
from sst_jax.store.weights import load_weights, save_weights

UNPAIRED_COVERAGE = 0.998
MIN_LEXICON_SIZE = 448


def select_lexicon(
    sources: Ragged, rewrites: Ragged, starts_word: BoolArray, rarity: Floats, coverage: float
) -> Ids:
    """Return the special tokens, and those that make up `coverage` of the insertions.

    A small lexicon is padded with the tokens of lowest `rarity`.
    """
    new = rewrites.to_padded()
    added = new[align(sources.to_padded(), new, starts_word).added]
    counts = np.bincount(added, minlength=len(starts_word))[SPECIALS:]
    order = np.lexsort(np.stack([rarity[SPECIALS:], -counts]))
    required_count = 1 + np.searchsorted(np.cumsum(counts[order]), coverage * len(added))
    chosen = SPECIALS + np.sort(order[: max(required_count, MIN_LEXICON_SIZE)])
    return np.concatenate([np.arange(SPECIALS), chosen]).astype(np.int32)


def run_lexicon_stage(run: Run, spec: StageSpec, select_fn: Callable[[], Ids]) -> None:
    def build(directory: Path) -> None:
        tokens = select_fn()
        cluster.run_on_primary(lambda: save_weights(directory, {"tokens": tokens}))

    run.run_stage("lexicon", spec, build)


def load_lexicon(run: LoadedRun) -> Ids:
    return load_weights(run.get_stage_directory("lexicon"))["tokens"]
