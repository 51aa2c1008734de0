"""Training delete and fill on BART: a filler that is also the language model, a critic, and two
rounds in which the editor learns from its own best rewrites. A paired corpus trains the editor
directly."""

from functools import partial
from pathlib import Path

import jax
import msgspec
import numpy as np

from sst_jax import cluster
from sst_jax.config import TransformerConfig
from sst_jax.data.tokens import GAP, Ragged
from sst_jax.methods.fill.editor_trainer import EditorTrainer, make_fluency_score_fn
from sst_jax.methods.fill.fluency import load_fluency
from sst_jax.methods.fill.paired_stages import PairedTrainer
from sst_jax.methods.fill.rewriter import FillRewriter
from sst_jax.methods.fill.rounds import load_pairs, make_pairs
from sst_jax.methods.fill.target_encoding import SentenceEncoding
from sst_jax.methods.fill_bart.config import FillBartConfig
from sst_jax.methods.fill_bart.ranking import Critic
from sst_jax.methods.fill_bart.rewriter import (
    BLOCKS,
    RewriterParts,
    build_modules,
    load_bart_config,
)
from sst_jax.methods.fill_bart.tasks import make_critic_task
from sst_jax.nn.bart import MARKER_COUNT, BartCritic, BartGenerator
from sst_jax.nn.classifier import Params
from sst_jax.pretrained.bart import load_bart_params, read_bart_config
from sst_jax.pretrained.hub import get_revision
from sst_jax.store.files import write_atomically
from sst_jax.store.record import Stage, get_stage_directory
from sst_jax.store.run import Run
from sst_jax.store.weights import load_weights
from sst_jax.training.classifier import train_classifiers
from sst_jax.training.deletion import run_deletion_stage
from sst_jax.training.dev import sample_dev_set
from sst_jax.training.language_model import save_token_rates
from sst_jax.training.loop import DevResult, fit, scale_schedule
from sst_jax.training.prepare import TokenizedCorpus
from sst_jax.training.specs import make_training_spec

_STYLE_SCALE = 0.03
"""About that of BART's own embeddings, so that the styles differ from the first step."""
REAL_PER_GENERATED = 4


def _read_blocks(config: FillBartConfig, stage_directory: Path) -> TransformerConfig:
    """Return BART's architecture. A run that has saved it no longer needs the original."""
    return cluster.run_on_primary(
        lambda: (
            load_bart_config(stage_directory)
            if (stage_directory / BLOCKS).exists()
            else read_bart_config(config.bart)
        ),
        TransformerConfig,
    )


def _init_from_bart(
    config: FillBartConfig,
    data: TokenizedCorpus,
    module: BartGenerator,
    rng: np.random.Generator,
    directory: Path,
) -> Params:
    """Return BART's weights with new style embeddings, and save its architecture in `directory`."""
    cluster.run_on_primary(
        lambda: write_atomically(directory / BLOCKS, msgspec.json.encode(module.config))
    )
    params = load_bart_params(
        config.bart, data.language.tokenizer.pieces, module.max_length + MARKER_COUNT
    )
    params["style"] = np.float32(
        rng.normal(0, _STYLE_SCALE, (module.style_count, module.config.width))
    )
    return params


def _train_filler(
    config: FillBartConfig, trainer: EditorTrainer, module: BartGenerator, directory: Path
) -> None:
    data, rng = trainer.data, np.random.default_rng(config.seed)
    params = _init_from_bart(config, data, module, rng, directory)
    schedule = scale_schedule(config.filler, data.train.tokens.lengths, directory.name)
    examples = trainer.make_gap_examples(schedule.steps * schedule.batch_size + 1, config.seed)
    blank = np.flatnonzero(rng.random(len(examples.styles)) < config.blank_share)
    sources = examples.sources.replace_rows(
        blank, Ragged.from_padded(np.full((len(blank), 1), GAP))
    )
    score = make_fluency_score_fn(config, data, module, save_token_rates(directory, data))
    trainer.train_editor(directory, params, examples._replace(sources=sources), schedule, score)


def _train_critic(
    config: FillBartConfig, trainer: EditorTrainer, module: BartCritic, filler: Params, pairs: Stage
) -> Stage:
    data = trainer.data

    def score(params: Params) -> DevResult:
        sentences, styles, _ = sample_dev_set(data, 16 * config.dev_sentences)
        logits = Critic(module, params).compute_logits(sentences)[:, :-1]
        return DevResult({"score": 100 * float(np.mean(logits.argmax(axis=1) == styles))})

    def build(directory: Path) -> None:
        generated = load_pairs(pairs, data.train).rewrites
        rows = np.random.default_rng(config.seed).permutation(len(data.train.labels))
        real, styles = data.train.take(rows[: REAL_PER_GENERATED * len(generated)])
        sentences = Ragged.concatenate([real, generated])
        classes = np.concatenate([styles, np.full(len(generated), module.style_count, np.int32)])
        schedule = scale_schedule(config.critic, sentences.lengths, directory.name)
        task = make_critic_task(config, module, lambda: filler, sentences, classes, schedule)
        fit(task, score, trainer.run.directory, directory, keep_best=False)

    return trainer.run.run_stage(
        "critic", make_training_spec(config, ["critic"], [pairs.name]), build
    )


def _train_on_pairs(run: Run, config: FillBartConfig, data: TokenizedCorpus) -> None:
    blocks = _read_blocks(config, get_stage_directory(run.directory, "editor"))
    module, _ = build_modules(config, blocks, data.vocab_size, len(data.styles))
    encoding = SentenceEncoding(data.language.tokenizer, module.max_length)
    init_fn = partial(_init_from_bart, config, data, module, np.random.default_rng(config.seed))
    trainer = PairedTrainer(run, config, config.paired, data, module, encoding)
    trainer.run_stages(init_fn, get_revision(config.bart))


def train(run: Run, config: FillBartConfig, data: TokenizedCorpus) -> None:
    if config.is_paired:
        _train_on_pairs(run, config, data)
        return
    classifier, dev_classifier = train_classifiers(run, config, data)
    tokenizer = data.language.tokenizer
    limits = tokenizer.starts_word, config.deletion.alpha, config.deletion.beta
    rounds = run_deletion_stage(run, data, classifier.scorer, *limits, "rounds")
    blocks = _read_blocks(config, get_stage_directory(run.directory, "filler"))
    generator, critic_module = build_modules(config, blocks, data.vocab_size, len(data.styles))
    trainer = EditorTrainer(
        run, config, data, dev_classifier.scorer, rounds, generator, SentenceEncoding(tokenizer)
    )

    names, revision = ["bart", "filler", "blank_share"], get_revision(config.bart)
    spec = make_training_spec(config, names, ["rounds"], external=revision)
    filler = run.run_stage("filler", spec, partial(_train_filler, config, trainer, generator))
    fluency = load_fluency(filler.directory, generator)
    parts = RewriterParts(config, classifier.scorer, fluency, tokenizer, data.language.style_marks)

    def rewrite_corpus(section: str, editor: Stage, critic: Critic | None) -> Stage:
        def load_rewriter() -> FillRewriter:
            return parts.build_rewriter(load_weights(editor.directory), critic, config.teaching)

        parents = [editor.name, "critic"] if critic else [editor.name]
        return make_pairs(run, config, section, data, load_rewriter, parents)

    def train_round(section: str, editor: Stage, generated: Stage) -> Stage:
        pairs = partial(load_pairs, generated, data.train)
        return trainer.run_round(section, editor, pairs, [generated.name], score)

    generated = rewrite_corpus("first", filler, None)
    critic_stage = _train_critic(config, trainer, critic_module, parts.fluency.params, generated)
    critic = Critic(critic_module, jax.device_put(load_weights(critic_stage.directory)))
    rewriter = partial(parts.build_rewriter, critic=critic, weights=config.ranking)
    score = trainer.make_score_fn(rewriter, config.transfer)
    editor = train_round("first", filler, generated)
    generated = rewrite_corpus("second", editor, critic)
    train_round("second", editor, generated)
