"""Training delete and fill: a language model, an editor that fills gaps, and then either two rounds
in which it learns from its own best rewrites, or one with a teacher's. A paired corpus trains the
editor directly."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

from sst_jax.config import flatten, select_settings
from sst_jax.data.tokens import Ids, Ragged
from sst_jax.errors import UserError
from sst_jax.methods.fill.config import FillConfig, Ranking, TransferConfig
from sst_jax.methods.fill.editor import build_editor
from sst_jax.methods.fill.editor_trainer import EditorTrainer, make_fluency_score_fn
from sst_jax.methods.fill.examples import Seq2SeqExamples
from sst_jax.methods.fill.fluency import build_language_model, load_fluency
from sst_jax.methods.fill.lexicon import UNPAIRED_COVERAGE, run_lexicon_stage, select_lexicon
from sst_jax.methods.fill.paired_stages import PairedTrainer
from sst_jax.methods.fill.pretrained_encoder import PretrainedEncoder
from sst_jax.methods.fill.ranking import Ranker
from sst_jax.methods.fill.rewriter import FillRewriter, build_rewriter
from sst_jax.methods.fill.rounds import RewritePairs, load_pairs, make_pairs, select_best_rows
from sst_jax.methods.fill.tagging import train_tagger
from sst_jax.methods.fill.target_encoding import ScriptEncoding
from sst_jax.methods.fill.tasks import make_fluency_task
from sst_jax.nn.classifier import Params
from sst_jax.nn.language_model import LanguageModel
from sst_jax.store.files import locate
from sst_jax.store.identity import StageSpec
from sst_jax.store.language import load_vocabulary
from sst_jax.store.record import Stage
from sst_jax.store.run import Run
from sst_jax.store.weights import load_weights
from sst_jax.terminal import log_message
from sst_jax.text.processor import normalise_line
from sst_jax.training.classifier import train_classifiers
from sst_jax.training.deletion import run_deletion_stage
from sst_jax.training.language_model import save_token_rates
from sst_jax.training.loop import fit, scale_schedule
from sst_jax.training.pairs import init_generator_params
from sst_jax.training.prepare import TokenizedCorpus, load_examples
from sst_jax.training.specs import make_training_spec

_FILLER_DEV_SEARCH = TransferConfig(beams=2, maskings=2, shortlist=2)
"""For the dev scores of an editor that has only been trained to fill gaps."""


def _train_fluency(
    run: Run, config: FillConfig, data: TokenizedCorpus, module: LanguageModel
) -> Stage:
    def build(directory: Path) -> None:
        schedule = scale_schedule(config.fluency.train, data.train.tokens.lengths, directory.name)
        task = make_fluency_task(config, data, schedule)
        fit(
            task,
            make_fluency_score_fn(config, data, module, save_token_rates(directory, data)),
            run.directory,
            directory,
        )

    spec = make_training_spec(config, ["fluency", "dev_sentences"], ["tokens"])
    return run.run_stage("fluency", spec, build)


def _load_teacher_pairs(
    data: TokenizedCorpus, tokenizer: Stage, tokens: Stage, pairs: Stage
) -> RewritePairs:
    """Return a teacher's pairs in this run's tokens, without those that exceed its window."""
    teacher_tokenizer, language = load_vocabulary(tokenizer.directory)[0], data.language

    def retokenize(sentences: Ragged) -> Ragged:
        texts = teacher_tokenizer.decode(sentences.tolist())
        return language.encode_lines([normalise_line(text, language.conventions) for text in texts])

    loaded = load_pairs(pairs, load_examples(tokens.directory, "train"))
    loaded = loaded._replace(
        sentences=retokenize(loaded.sentences), rewrites=retokenize(loaded.rewrites)
    )
    usable = [
        (side.lengths <= language.window)
        & (side.sum_lookups(1 * language.tokenizer.is_byte_fallback) == 0)
        for side in (loaded.sentences, loaded.rewrites)
    ]
    rows = np.flatnonzero(np.all(usable, axis=0))
    if not len(rows):
        raise UserError("teacher: none of its rewrites fits this corpus's window and characters")
    log_message(f"teacher: {len(rows):,} of its {len(loaded.score):,} rewrites fit this run")
    return RewritePairs._make(column.take(rows) for column in loaded)


def _select_tagger_edits(load_fn: Callable[[], RewritePairs], share: float) -> Seq2SeqExamples:
    sentences, _, rewrites, target, score = load_fn()
    return Seq2SeqExamples(sentences, rewrites, target).take(select_best_rows(score, target, share))


def _train_on_pairs(run: Run, config: FillConfig, data: TokenizedCorpus) -> None:
    module = build_editor(config, data.vocab_size, len(data.styles))
    encoding = ScriptEncoding.for_pairs(data.language.tokenizer, module.max_length)
    warm_starts = PretrainedEncoder(config.paired, encoding.tokenizer).make_warm_starts()
    trainer = PairedTrainer(
        run, config, config.paired, data, module, encoding, *warm_starts, config.paired.unchanged
    )
    trainer.run_stages(lambda _: init_generator_params(module, config.seed))

    def select_tokens() -> Ids:
        (sources, rewrites, _), starts_word = trainer.pairs, encoding.tokenizer.starts_word
        rarity = -np.bincount(rewrites.values, minlength=data.vocab_size).astype(np.float32)
        return select_lexicon(sources, rewrites, starts_word, rarity, config.paired.coverage)

    if config.paired.coverage < 1:
        settings = select_settings(flatten(config), "paired.coverage", "paired.targets")
        run_lexicon_stage(run, StageSpec(settings, ["tokens"]), select_tokens)
    if config.tagger.tags:
        train_tagger(
            run,
            config,
            data,
            lambda: trainer.pairs,
            ["tokens"],
            trainer.score_rewrites,
            warm_starts[1],
        )


def train(run: Run, config: FillConfig, data: TokenizedCorpus) -> None:
    if config.is_paired:
        _train_on_pairs(run, config, data)
        return
    teacher_stages = [
        run.inherit(locate(config.teacher), name, f"teacher-{name}")
        for name in (("tokenizer", "tokens", config.inherited_stage) if config.teacher else ())
    ]
    classifier, dev_classifier = train_classifiers(run, config, data)
    tokenizer, seed = data.language.tokenizer, config.seed
    sizes = config, data.vocab_size, len(data.styles)
    language_model = _train_fluency(run, config, data, build_language_model(*sizes))
    fluency = load_fluency(language_model.directory, build_language_model(*sizes))
    limits = tokenizer.starts_word, config.deletion.alpha, config.deletion.beta
    rounds = run_deletion_stage(run, data, classifier.scorer, *limits, "rounds")
    module = build_editor(*sizes)
    trainer = EditorTrainer(
        run, config, data, dev_classifier.scorer, rounds, module, ScriptEncoding(tokenizer)
    )

    def rewriter(params: Params, ranking: Ranking = config.ranking) -> FillRewriter:
        ranker = Ranker(ranking, classifier.scorer, fluency, tokenizer, data.language.style_marks)
        return build_rewriter(config, params, ranker)

    def train_filler(directory: Path) -> None:
        schedule = scale_schedule(config.filler, data.train.tokens.lengths, "filler")
        examples = trainer.make_gap_examples(schedule.steps * schedule.batch_size + 1, seed)
        score = trainer.make_score_fn(rewriter, _FILLER_DEV_SEARCH)
        trainer.train_editor(
            directory, init_generator_params(module, seed), examples, schedule, score
        )

    def rewrite_corpus(section: str, editor: Stage) -> tuple[list[str], Callable[[], RewritePairs]]:
        def load_rewriter() -> FillRewriter:
            return rewriter(load_weights(editor.directory), config.teaching)

        stage = make_pairs(run, config, section, data, load_rewriter, [editor.name, "fluency"])
        return [stage.name], partial(load_pairs, stage, data.train)

    score = trainer.make_score_fn(rewriter, config.transfer)
    spec = make_training_spec(config, ["model", "filler"], ["rounds"])
    editor = run.run_stage("filler", spec, train_filler)
    pairs: Callable[[], RewritePairs]
    if teacher_stages:
        pair_stages, pairs = (
            [stage.name for stage in teacher_stages],
            cache(partial(_load_teacher_pairs, data, *teacher_stages)),
        )
    else:
        pair_stages, pairs = rewrite_corpus("first", editor)
        editor = trainer.run_round("first", editor, pairs, pair_stages, score)
        pair_stages, pairs = rewrite_corpus("second", editor)
    trainer.run_round("second", editor, pairs, pair_stages, score)

    def select_tokens() -> Ids:
        edits, starts_word = pairs(), tokenizer.starts_word
        return select_lexicon(
            edits.sentences, edits.rewrites, starts_word, fluency.rarity, UNPAIRED_COVERAGE
        )

    run_lexicon_stage(run, StageSpec({}, ["fluency", *pair_stages]), select_tokens)
    if config.tagger.tags:
        load_edits = partial(_select_tagger_edits, pairs, config.tagger.keep)
        train_tagger(run, config, data, load_edits, pair_stages, trainer.score_rewrites)
