"""Training the Stable Style Transformer: two classifiers, deletion, the generator."""

import json
from functools import partial
from pathlib import Path

import jax
import numpy as np
from msgspec.structs import replace

from sst_jax import cluster
from sst_jax.errors import UserError
from sst_jax.methods.rewriting import bind_options
from sst_jax.methods.sst.config import SstConfig, TransferConfig
from sst_jax.methods.sst.ranking import FluencyScorer
from sst_jax.methods.sst.rewriter import (
    SstRewriter,
    build_generator,
    get_deletion_units,
    make_fluency_scorer,
)
from sst_jax.methods.sst.tasks import build_language_model, build_models, make_generator_task
from sst_jax.methods.style_loss.config import NO_STYLE_LOSS
from sst_jax.methods.style_loss.language_model import train_language_model
from sst_jax.methods.style_loss.probe import probe_style_loss
from sst_jax.nn.classifier import Params
from sst_jax.store.files import locate, write_atomically
from sst_jax.store.run import Run
from sst_jax.store.weights import load_weights
from sst_jax.training.classifier import train_classifiers
from sst_jax.training.deletion import run_deletion_stage
from sst_jax.training.dev import compute_dev_score
from sst_jax.training.language_model import save_token_rates
from sst_jax.training.loop import DevResult, fit, scale_schedule
from sst_jax.training.pairs import init_generator_params
from sst_jax.training.prepare import TokenizedCorpus
from sst_jax.training.specs import make_training_spec

_STYLES = "styles.json"


def _inherit_params(initial: Params, styles: tuple[str, ...], parent: Path) -> Params:
    """Load the generator in the directory `parent`. A style that it lacks starts from `initial`."""
    params = load_weights(parent)
    style_embeddings = dict(
        zip(json.loads((parent / _STYLES).read_text()), params["style"], strict=True)
    )
    parent_shapes, shapes = (
        jax.tree.map(np.shape, {**tree, "style": None}) for tree in (params, initial)
    )
    if parent_shapes != shapes:
        raise UserError(
            "init_from: that run's generator has another size; "
            "use its model settings and tokenizer.max_tokens, in a new directory"
        )
    rows = [
        style_embeddings.get(name, row) for name, row in zip(styles, initial["style"], strict=True)
    ]
    return {**params, "style": np.stack(rows)}


def train(run: Run, config: SstConfig, data: TokenizedCorpus) -> None:
    tokenizer, models = data.language.tokenizer, build_models(config, data, config.style_loss)
    # First, so that a faulty term is reported before anything is trained.
    term_identities = probe_style_loss(models, config.style_loss)
    module = build_generator(config, data.vocab_size, len(data.styles))
    initial_params, parents = init_generator_params(module, config.seed), ["deletion"]
    if config.init_from:
        parent = run.inherit(locate(config.init_from), "generator", "parent-generator")
        initial_params = _inherit_params(initial_params, data.styles, parent.directory)
        parents.append("parent-generator")

    classifier, dev_classifier = train_classifiers(run, config, data)
    scorer = classifier.scorer
    units, deletion = get_deletion_units(config, tokenizer), config.deletion
    kept = run_deletion_stage(run, data, scorer, units, deletion.alpha, deletion.beta)

    def score(options: TransferConfig, fluency: FluencyScorer | None, params: Params) -> DevResult:
        rewriter = SstRewriter(config, tokenizer, scorer, module, jax.device_put(params), fluency)
        return compute_dev_score(
            bind_options(rewriter, options),
            data,
            dev_classifier.scorer,
            config.dev_sentences,
        )

    def train_reconstruction(directory: Path) -> None:
        schedule, seed = (
            scale_schedule(config.reconstruction, data.train.tokens.lengths, directory.name),
            config.seed,
        )
        task = make_generator_task(
            config,
            data,
            kept,
            lambda: initial_params,
            lambda: classifier.params,
            schedule,
            NO_STYLE_LOSS,
            seed,
        )
        # There is no language model yet. This score selects no checkpoint, so one search suffices.
        options = replace(config.transfer, fluency_weight=0.0, partial_deletions=0)
        fit(task, partial(score, options, None), run.directory, directory, keep_best=False)

    spec = make_training_spec(config, ["model", "reconstruction"], parents)
    reconstruction = run.run_stage("reconstruction", spec, train_reconstruction)
    language_module = build_language_model(config, models)
    language_model = language_module and train_language_model(
        run, config, data, language_module, config.language_model
    )

    def train_generator(directory: Path) -> None:
        cluster.run_on_primary(
            lambda: write_atomically(directory / _STYLES, json.dumps(data.styles).encode())
        )
        weights = partial(load_weights, reconstruction.directory), lambda: classifier.params
        schedule = scale_schedule(config.generator, data.train.tokens.lengths, directory.name)
        seed = config.seed + 1 + 2**16 * config.generator_seed
        language_params, fluency = language_model and load_weights(language_model.directory), None
        if config.transfer.fluency_weight:
            rates = save_token_rates(directory, data)
            fluency = make_fluency_scorer(config, module, language_params, rates)
        task = make_generator_task(
            config,
            data,
            kept,
            *weights,
            schedule,
            config.style_loss,
            seed,
            lambda: models.language_model and language_params,
        )
        fit(task, partial(score, config.transfer, fluency), run.directory, directory)

    # The dev score selects the checkpoint, so its settings are part of the identity.
    spec = make_training_spec(
        config,
        ["generator", "generator_seed", "style_loss", "transfer", "dev_sentences"],
        ["reconstruction", "dev-classifier", *([language_model.name] if language_model else [])],
        run.get_extension_settings(),
        term_identities,
    )
    run.run_stage("generator", spec, train_generator)
