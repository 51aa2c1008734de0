"""Training an editor on the pairs of a paired corpus, from scratch or from BART."""

import dataclasses
import functools
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from sst_jax.config import Config, flatten, select_settings
from sst_jax.data.tokens import BoolArray, Ids, Ragged
from sst_jax.methods.fill.augmentation import perturb_shared_words
from sst_jax.methods.fill.config import PairedConfig
from sst_jax.methods.fill.editor import TrainedEditor
from sst_jax.methods.fill.examples import (
    CHUNK_SIZE,
    MAX_EXAMPLES,
    Seq2SeqExamples,
    make_edit_examples,
)
from sst_jax.methods.fill.losses import compute_editor_loss
from sst_jax.methods.fill.paired_rewriter import PairedRewriter
from sst_jax.methods.fill.target_encoding import TargetEncoding
from sst_jax.methods.rewriting import bind_options
from sst_jax.nn.classifier import Params
from sst_jax.nn.generator import Generator
from sst_jax.store.identity import External
from sst_jax.store.record import get_stage_directory
from sst_jax.store.run import Run
from sst_jax.training.classifier import train_paired_classifier
from sst_jax.training.dev import Rewrite, compute_reference_score
from sst_jax.training.loop import DevResult, fit, scale_schedule
from sst_jax.training.paired import ReferenceSet, encode_pairs, load_target_sets, normalise_pair
from sst_jax.training.prepare import TokenizedCorpus
from sst_jax.training.seq2seq import make_seq2seq_task
from sst_jax.training.specs import make_training_spec
from sst_jax.training.warm_start import NO_WARM_START, WarmStart

_MAX_RAISED_NOISE = 0.5


@dataclasses.dataclass(frozen=True)
class PairedTrainer:
    run: Run
    config: Config
    settings: PairedConfig
    data: TokenizedCorpus
    module: Generator
    encoding: TargetEncoding
    warm_start: WarmStart = NO_WARM_START
    classifier_warm_start: WarmStart = NO_WARM_START
    unchanged_ratio: float = 0.0

    @functools.cached_property
    def _sets(self) -> tuple[list[ReferenceSet], list[ReferenceSet]]:
        """Of train and dev."""
        directory = get_stage_directory(self.run.directory, "tokens")
        return load_target_sets(directory, self.data.styles, self.settings.targets)

    def _is_neutral(self, item: ReferenceSet) -> bool:
        return self.unchanged_ratio > 0 and set(item.references) == {item.source}

    @functools.cached_property
    def pairs(self) -> Seq2SeqExamples:
        """The training pairs that the editor can learn, with whole rewrites as the targets."""

        def can_encode(sources: Ragged, rewrites: Ragged) -> BoolArray:
            parts = zip(*(x.iter_chunks(CHUNK_SIZE) for x in (sources, rewrites)), strict=True)
            return np.concatenate([self.encoding.encode_targets(*x).lengths > 0 for x in parts])

        sets = [item for item in self._sets[0] if not self._is_neutral(item)] or self._sets[0]
        checks = {"too many edits for one script": can_encode}
        return Seq2SeqExamples(*encode_pairs(sets, self.data.language, self.run.directory, checks))

    def score_rewrites(self, rewrite: Rewrite) -> DevResult:
        sets = [item for item in self._sets[1] if not self._is_neutral(item)] or self._sets[1]
        return compute_reference_score(rewrite, self.data, sets, self.config.dev_sentences)

    def _make_unchanged_examples(self, count: int, rng: np.random.Generator) -> Seq2SeqExamples:
        """Return rewrites and neutral sentences with empty scripts, in equal parts."""
        language, pairs = self.data.language, self.pairs
        pools: list[tuple[Ragged, Ids]] = [(pairs.targets, pairs.styles)]
        if sets := list(filter(self._is_neutral, self._sets[0])):
            lines = [normalise_pair(item.source, item.source, language)[0] for item in sets]
            targets = np.array([item.target_style for item in sets], np.int32)
            pools.append((language.encode_lines(lines), targets))
        parts = []
        for tokens, styles in pools:
            fits = np.flatnonzero((tokens.lengths > 0) & (tokens.lengths <= language.window))
            rows = np.resize(rng.permutation(fits), count // len(pools) if len(fits) else 0)
            parts.append(Seq2SeqExamples(tokens, tokens.make_empty_rows(), styles).take(rows))
        return Seq2SeqExamples.concatenate(parts)

    def _make_examples(self, count: int, noise: float) -> Seq2SeqExamples:
        """Return each pair at least once and, with `noise`, about `count` perturbed in all."""
        pairs, rng = self.pairs, np.random.default_rng(self.config.seed)
        starts_word, pair_count = self.data.language.tokenizer.starts_word, len(pairs.styles)
        edit_count = min(count, MAX_EXAMPLES) / (1 + self.unchanged_ratio)
        repeat_count = math.ceil(edit_count / pair_count) if noise else 1
        # The more often a pair repeats, the easier it is to memorise.
        noise, parts = max(noise, min(_MAX_RAISED_NOISE, noise * math.sqrt(repeat_count / 10))), []
        for rows in _split_rows(np.tile(rng.permutation(pair_count), max(1, repeat_count))):
            sources, rewrites, styles = pairs.take(rows)
            sources, rewrites = perturb_shared_words(sources, rewrites, starts_word, noise, rng)
            parts.append(make_edit_examples(sources, rewrites, styles, self.encoding))
        if unchanged_count := round(self.unchanged_ratio * max(1, repeat_count) * pair_count):
            parts.append(self._make_unchanged_examples(unchanged_count, rng))
        return Seq2SeqExamples.concatenate(parts)

    def run_stages(
        self,
        init_fn: Callable[[Path], Params],
        external: External | None = None,
    ) -> None:
        """Train the classifier, and an editor from `init_fn(its directory)`."""
        run, config, settings = self.run, self.config, self.settings
        if settings.targets:
            _ = self._sets  # Refuses an unknown style before anything is trained.
        scorer = train_paired_classifier(run, config, self.data, self.classifier_warm_start)
        options = replace(config.transfer, beams=config.transfer.beams or 1)

        def score_params(params: Params) -> DevResult:
            editor = TrainedEditor(self.module, params, self.encoding)
            return self.score_rewrites(
                bind_options(PairedRewriter(editor, scorer, settings), options)
            )

        def build(directory: Path) -> None:
            schedule = scale_schedule(settings.train, self.pairs.sources.lengths, "editor")
            examples = self._make_examples(schedule.steps * schedule.batch_size, settings.noise)
            params = init_fn(directory)
            task = make_seq2seq_task(
                config, self.module, compute_editor_loss, lambda: params, examples, schedule
            )
            # Keep the last weights, since a small dev split would select a checkpoint by chance.
            fit(
                self.warm_start.apply(task), score_params, run.directory, directory, keep_best=False
            )

        # Not `names`, which would leave out a section that has its `Added` value.
        extra = select_settings(
            flatten(config), "paired.train", "paired.noise", "paired.model", "bart"
        )
        extra |= run.get_extension_settings()
        spec = make_training_spec(
            config,
            ["paired.unchanged", "paired.targets", "paired.reads_pointers"],
            ["tokens"],
            extra,
            external,
        )
        run.run_stage("editor", self.warm_start.extend_spec(spec), build)


def _split_rows(rows: Ids) -> list[Ids]:
    return [rows[start : start + CHUNK_SIZE] for start in range(0, len(rows), CHUNK_SIZE)]
