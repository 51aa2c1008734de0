"""The stage that deletes the style from every training sentence."""

import math
from pathlib import Path
from typing import Literal

import jax
import numpy as np

from sst_jax import cluster
from sst_jax.batching import run_deletion
from sst_jax.data.tokens import BoolArray, Ragged
from sst_jax.nn.scorers import Scorer
from sst_jax.runtime import release_freed_memory
from sst_jax.store.arrays import load_ragged, save_ragged
from sst_jax.store.files import remove_directory
from sst_jax.store.identity import StageSpec
from sst_jax.store.run import Run
from sst_jax.terminal import log_message
from sst_jax.training.prepare import TokenizedCorpus

_MAX_CHUNK_SIZE = 500_000  # The log-odds of all would take 4 bytes a token.


def run_deletion_stage(
    run: Run,
    data: TokenizedCorpus,
    scorer: Scorer,
    units: BoolArray,
    alpha: float,
    beta: float,
    name: Literal["deletion", "gaps", "rounds"] = "deletion",
) -> Ragged:
    """Run stage `name` with the `scorer` of the stage `classifier`, split among the processes.

    For each sentence, "deletion" returns the remaining tokens, "gaps" those with a gap token for
    each deleted span, and "rounds" the round that deleted each token.
    """
    (tokens, labels), process_count = data.train, jax.process_count()
    size = math.ceil(
        len(labels) / process_count / math.ceil(len(labels) / process_count / _MAX_CHUNK_SIZE)
    )
    starts = range(0, len(labels), size)

    def delete(start: int) -> Ragged:
        part = tokens.slice_rows(start, start + size)
        rounds, _ = run_deletion(scorer, part, labels[start : start + size], units, alpha, beta)
        if name == "rounds":
            return rounds
        return (
            part.with_gaps(rounds.values > 0) if name == "gaps" else part.where(rounds.values == 0)
        )

    def join(directory: Path) -> None:
        parts = [load_ragged(directory / "parts", str(start)) for start in starts]
        save_ragged(directory, "kept", Ragged.concatenate(parts))
        parts.clear()  # NFS can't remove a directory whose files are mapped.
        remove_directory(directory / "parts")

    def build(directory: Path) -> None:
        log_message(f"deletion: scoring the words of {len(labels):,} sentences")
        (directory / "parts").mkdir(parents=True, exist_ok=True)
        for start in starts[jax.process_index() :: process_count]:
            save_ragged(directory / "parts", str(start), delete(start))
            release_freed_memory()
        if len(labels) > _MAX_CHUNK_SIZE:
            jax.clear_caches()  # The loop's programs, one for each width, hold some 250 MB.
            release_freed_memory()
        cluster.wait_for_all()
        cluster.run_on_primary(lambda: join(directory))

    unit = "word" if np.array_equal(units, data.language.tokenizer.starts_word) else "piece"
    spec = StageSpec({"unit": unit, "alpha": alpha, "beta": beta}, ["tokens", "classifier"])
    return load_ragged(run.run_stage(name, spec, build).directory, "kept")
