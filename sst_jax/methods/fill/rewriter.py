"""Rewriting with delete and fill: propose edits, and select the best."""

import dataclasses
from pathlib import Path

import jax
import numpy as np

from sst_jax.batching import run_deletion
from sst_jax.data.tokens import PAD, Ids, Ragged
from sst_jax.methods.fill.acceptability import EstimatingAdapter
from sst_jax.methods.fill.config import DeletionConfig, FillConfig, SearchConfig
from sst_jax.methods.fill.editor import MaskedInputs, TrainedEditor, build_editor
from sst_jax.methods.fill.fluency import build_language_model, load_fluency
from sst_jax.methods.fill.gaps import rank_words_by_cost
from sst_jax.methods.fill.lexicon import load_lexicon
from sst_jax.methods.fill.paired_rewriter import PairedRewriter
from sst_jax.methods.fill.proposals import (
    filter_new_candidates,
    make_masked_inputs,
    make_unmasked_inputs,
)
from sst_jax.methods.fill.ranking import Ranker, TransferBatch
from sst_jax.methods.fill.search import REVISING_BEAMS, REVISING_MASKINGS, EditRewriter
from sst_jax.methods.fill.tagger import TrainedTagger, load_tagger
from sst_jax.methods.fill.target_encoding import ScriptEncoding
from sst_jax.methods.rewriting import Candidates, TokenAdapter, load_scorer
from sst_jax.nn.classifier import Params
from sst_jax.nn.scorers import Scorer
from sst_jax.store.loaded import LoadedRun
from sst_jax.store.record import find_stage

_MIN_WORD_COST = 0.5
"""A word is revised if its fluency cost exceeds this."""
_REVISION_PENALTY = 2.0
"""Subtracted from a revision's log-probability, as an estimate of its draft's."""


@dataclasses.dataclass(frozen=True)
class FillRewriter(EditRewriter):
    editor: TrainedEditor
    ranker: Ranker
    deletion: DeletionConfig
    tagger: TrainedTagger | None = None

    @property
    def scorer(self) -> Scorer:
        return self.ranker.scorer

    def _mask_sentences(self, sentences: Ragged, rounds: Ragged, maskings: int) -> MaskedInputs:
        ranker, other_style_penalty = self.ranker, self.editor.encoding.other_style_penalty
        units = ranker.tokenizer.starts_word
        return make_masked_inputs(
            sentences, rounds, units, maskings, ranker.fluency, other_style_penalty
        )

    def _propose_revisions(
        self, batch: TransferBatch, drafts: Candidates, strength: float
    ) -> Candidates:
        """Return proposals for the `drafts` that have a word above `_MIN_WORD_COST`."""
        units, tokens = self.ranker.tokenizer.starts_word, drafts.tokens.to_padded()
        rounds = rank_words_by_cost(
            tokens, self.ranker.compute_token_costs(batch, drafts), units, _MIN_WORD_COST
        )
        drafts = drafts.take(rows := np.flatnonzero(rounds.any(axis=1)))
        if not len(rows):
            return drafts
        order = Ragged.from_lengths(rounds[rows][tokens[rows] != PAD], drafts.tokens.lengths)
        inputs = self._mask_sentences(drafts.tokens, order, REVISING_MASKINGS)
        candidates = self.editor.propose_rewrites(
            inputs, batch.target[drafts.sentence], REVISING_BEAMS, strength
        )
        return candidates._replace(sentence=drafts.sentence[candidates.sentence])

    def _search(self, batch: TransferBatch, options: SearchConfig) -> Candidates:
        (sentences, source, target), strength = batch, options.strength
        inputs = make_unmasked_inputs(sentences)
        if options.maskings:
            limits = self.ranker.tokenizer.starts_word, self.deletion.alpha, self.deletion.beta
            rounds, _ = run_deletion(self.scorer, sentences, source, *limits)
            inputs = self._mask_sentences(sentences, rounds, options.maskings)
        candidates = filter_new_candidates(
            self.editor.propose_rewrites(inputs, target, options.beams, strength), sentences
        )
        if not options.ranks or not len(candidates.sentence):
            return candidates
        candidates = latest = self.ranker(batch, candidates, options)
        for _ in range(options.revisions):
            best = candidates.find_best_rows(1)
            drafts = candidates.take(best[best >= len(candidates.sentence) - len(latest.sentence)])
            if len(drafts.sentence):
                drafts = filter_new_candidates(
                    self._propose_revisions(batch, drafts, strength), sentences, candidates
                )
            if not len(drafts.sentence):
                break
            latest = self.ranker(
                batch, drafts._replace(scores=drafts.scores - _REVISION_PENALTY), options
            )
            candidates = Candidates.concatenate([candidates, latest])
        return candidates


def list_stages(run: Path, config: FillConfig) -> tuple[str, ...]:
    tagger = ["tagger"] if find_stage(run, "tagger") else []
    if config.is_paired:
        return "classifier", "editor", *["lexicon"] * (config.paired.coverage < 1), *tagger
    return "classifier", "fluency", "editor", "lexicon", *tagger


def build_rewriter(
    config: FillConfig, params: Params, ranker: Ranker, lexicon: Ids | None = None
) -> FillRewriter:
    module = build_editor(config, ranker.tokenizer.vocab_size, ranker.fluency.module.style_count)
    editor = TrainedEditor(
        module, jax.device_put(params), ScriptEncoding(ranker.tokenizer), lexicon
    )
    return FillRewriter(editor, ranker, config.deletion)


def _load_unpaired_rewriter(run: LoadedRun, config: FillConfig) -> FillRewriter:
    tokenizer, style_marks = run.processor.tokenizer, run.processor.style_marks
    module, directory = build_language_model(config, *run.sizes), run.get_stage_directory("fluency")
    fluency = load_fluency(directory, module, run.load_params("fluency"))
    ranker = Ranker(config.ranking, load_scorer(run, config), fluency, tokenizer, style_marks)
    return build_rewriter(config, run.load_params("editor"), ranker, load_lexicon(run))


def _load_paired_rewriter(run: LoadedRun, config: FillConfig) -> PairedRewriter:
    module = build_editor(config, *run.sizes)
    encoding = ScriptEncoding.for_pairs(run.processor.tokenizer, module.max_length)
    lexicon = load_lexicon(run) if config.paired.coverage < 1 else None
    editor = TrainedEditor(module, run.load_params("editor"), encoding, lexicon)
    return PairedRewriter(editor, load_scorer(run, config), config.paired)


def load_rewriter(run: LoadedRun, config: FillConfig) -> TokenAdapter:
    rewriter = (_load_paired_rewriter if config.is_paired else _load_unpaired_rewriter)(run, config)
    if run.has_stage("tagger"):
        rewriter = dataclasses.replace(rewriter, tagger=load_tagger(run, config))
    return EstimatingAdapter(run, config, rewriter, rewriter.editor)
