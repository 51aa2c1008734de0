"""The stage that trains the tagger on the editor's last training pairs."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from sst_jax import cluster
from sst_jax.data.tokens import PAD, Ids, Ragged, Tokenizer
from sst_jax.errors import UserError
from sst_jax.methods.fill.config import FillConfig
from sst_jax.methods.fill.examples import Seq2SeqExamples
from sst_jax.methods.fill.tagger import TAGS, TrainedTagger, build_tagger, compute_tags
from sst_jax.methods.fill.target_encoding import ScriptEncoding
from sst_jax.methods.fill.tasks import make_tagger_task
from sst_jax.nn.classifier import Params
from sst_jax.store.run import Run
from sst_jax.store.weights import save_weights
from sst_jax.training.dev import Rewrite
from sst_jax.training.loop import DevResult, fit, scale_schedule
from sst_jax.training.prepare import TokenizedCorpus
from sst_jax.training.specs import make_training_spec
from sst_jax.training.warm_start import NO_WARM_START, WarmStart


def make_tag_examples(
    edits: Seq2SeqExamples, tokenizer: Tokenizer, max_tag_count: int
) -> tuple[Seq2SeqExamples, Ids]:
    """Return the examples that need only the most frequent tags, and the table of those tags."""
    sources, units = edits.sources, tokenizer.starts_word
    tags, representable = compute_tags(sources.to_padded(), edits.targets.to_padded(), units)
    lengths = sources.lengths + 1
    tags = tags[np.arange(tags.shape[1]) < lengths[:, None]]
    changing = np.flatnonzero(tags.any(axis=1))
    unique_tags, tag_index, counts = np.unique(tags[changing], False, True, True, axis=0)
    allowed = (
        ScriptEncoding(tokenizer).allowed[unique_tags[:, 1:]] | (unique_tags[:, 1:] == PAD)
    ).all(axis=1)
    common = np.argsort(-counts * allowed, kind="stable")[: min(max_tag_count - 1, allowed.sum())]
    tag_ids = np.full(len(unique_tags), -1, np.int32)
    tag_ids[common] = 1 + np.arange(len(common))
    targets = Ragged.from_lengths(np.zeros(len(tags), np.int32), lengths)
    targets.values[changing] = tag_ids[tag_index]
    usable = np.flatnonzero(representable & (targets.where(targets.values < 0).lengths == 0))
    if not len(usable):
        raise UserError("the tagger can spell no rewrite; the run works without it")
    table = np.pad(unique_tags[common], ((1, 0), (0, 0)))
    return edits._replace(targets=targets).take(usable), table


def train_tagger(
    run: Run,
    config: FillConfig,
    data: TokenizedCorpus,
    load_edits: Callable[[], Seq2SeqExamples],
    parents: list[str],
    score_rewrites: Callable[[Rewrite], DevResult],
    warm_start: WarmStart = NO_WARM_START,
) -> None:
    """Train on `load_edits()`, whose targets are whole rewrites, from the stages `parents`."""
    settings = config.tagger

    def build(directory: Path) -> None:
        examples, table = make_tag_examples(load_edits(), data.language.tokenizer, settings.tags)
        cluster.run_on_primary(lambda: save_weights(directory, {"tags": table}, TAGS))
        module = build_tagger(config, data.vocab_size, len(data.styles), len(table))

        def score(params: Params) -> DevResult:
            tagger = TrainedTagger(module, params, table, data.language.tokenizer.starts_word)
            return score_rewrites(lambda tokens, _, target: tagger(tokens, target, 1.0).tokens)

        schedule = scale_schedule(settings.train, examples.sources.lengths, directory.name)
        task = warm_start.apply(make_tagger_task(config, module, examples, schedule))
        fit(task, score, run.directory, directory, keep_best=False)

    spec = make_training_spec(config, ["tagger", "paired.targets"], parents)
    run.run_stage("tagger", warm_start.extend_spec(spec), build)
