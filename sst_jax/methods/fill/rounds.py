"""The stage in which the editor rewrites training sentences, as the next editor's training data."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from sst_jax import cluster
from sst_jax.config import Config, flatten_identity, select_settings
from sst_jax.data.tokens import Ids, Ragged
from sst_jax.errors import UserError
from sst_jax.methods.fill.config import Round
from sst_jax.methods.fill.examples import Seq2SeqExamples, make_edit_examples
from sst_jax.methods.fill.fluency import Floats
from sst_jax.methods.fill.rewriter import FillRewriter
from sst_jax.methods.fill.target_encoding import TargetEncoding
from sst_jax.store.identity import StageSpec
from sst_jax.store.record import Stage
from sst_jax.store.run import Run
from sst_jax.store.weights import load_weights, save_weights
from sst_jax.terminal import log_message
from sst_jax.training.prepare import Examples, TokenizedCorpus

_MAX_PART_SIZE, _MIN_PART_COUNT = 10_000, 5
"""A part is a file of sentences. An interrupted stage resumes after its finished parts."""


class RewritePairs(NamedTuple):
    """Training sentences, and the best rewrite of each."""

    sentences: Ragged
    source: Ids
    rewrites: Ragged
    target: Ids
    score: Floats


def make_pairs(
    run: Run,
    config: Config,
    section: str,
    data: TokenizedCorpus,
    load_rewriter: Callable[[], FillRewriter],
    parents: list[str],
) -> Stage:
    """Rewrite the sentences of the round `section`, with a rewriter built from `parents`."""
    name, settings = f"{section}-pairs", getattr(config, section)
    styles, rng = len(data.styles), np.random.default_rng([config.seed, *name.encode()])
    rows = rng.permutation(len(data.train.labels))[: settings.sentences]
    targets = (data.train.labels[rows] + rng.integers(1, styles, len(rows), np.int32)) % styles

    def build(directory: Path) -> None:
        size = min(_MAX_PART_SIZE, math.ceil(len(rows) / _MIN_PART_COUNT))
        rewriter, parts = load_rewriter(), math.ceil(len(rows) / size)
        for part in range(jax.process_index(), parts, jax.process_count()):
            if (directory / (file := f"{part}.safetensors")).exists():
                continue
            log_message(f"{name}: rewriting sentence {part * size + 1:,} of {len(rows):,}")
            part_rows, target = (x[part * size :][:size] for x in (rows, targets))
            ranked = rewriter.rank_rewrites(*data.train.take(part_rows), target, settings.search)
            arrays = {"rows": part_rows[ranked.sentence], "target": target[ranked.sentence]}
            arrays |= {"score": ranked.scores, **vars(ranked.tokens)}
            save_weights(directory, arrays, file)
        cluster.wait_for_all()

    names = f"{section}.sentences", f"{section}.search", "teaching"
    spec = StageSpec(select_settings(flatten_identity(config), *names), parents)
    return run.run_stage(name, spec, build)


def select_best_rows(score: Any, target: Ids, share: float) -> Ids:
    """Return the top `share` of rows for each target style, whose scores are not comparable."""
    rows = [np.flatnonzero(target == style) for style in np.unique(target)]
    return np.concatenate([r[np.argsort(-score[r])[: math.ceil(share * len(r))]] for r in rows])


def load_pairs(stage: Stage, train: Examples) -> RewritePairs:
    count = cluster.run_on_primary(lambda: len(list(stage.directory.glob("[0-9]*.safetensors"))))
    parts = [load_weights(stage.directory, f"{part}.safetensors") for part in range(count)]
    rewrites = Ragged.concatenate([Ragged(part["values"], part["bounds"]) for part in parts])
    if not len(rewrites):
        raise UserError("the editor rewrote no sentence; raise filler.steps, in a new directory")
    rows, target, score = (
        np.concatenate([part[key] for part in parts]) for key in ("rows", "target", "score")
    )
    return RewritePairs(*train.take(rows), rewrites, target, score)


def make_pair_examples(
    pairs: RewritePairs, notation: TargetEncoding, config: Round
) -> Seq2SeqExamples:
    """Return examples in both directions.

    Forward examples have real sentences as sources, as at inference. Reversed ones have them as
    targets, which keeps the editor's vocabulary diverse.
    """
    sentences, source, rewrites, target, score = pairs
    forward_rows, reverse_rows = (
        select_best_rows(score, target, share) for share in (config.keep, config.keep_reversed)
    )
    return Seq2SeqExamples.concatenate(
        [
            make_edit_examples(
                sentences.take(forward_rows),
                rewrites.take(forward_rows),
                target[forward_rows],
                notation,
            ),
            make_edit_examples(
                rewrites.take(reverse_rows),
                sentences.take(reverse_rows),
                source[reverse_rows],
                notation,
            ),
        ]
    )
