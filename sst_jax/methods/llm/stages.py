"""Training an adapter: on a corpus's pairs, or on filtered rewrites and the style loss."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from sst_jax import cluster
from sst_jax.data.tokens import Ids, Ragged
from sst_jax.methods.llm.config import LlmConfig
from sst_jax.methods.llm.generation import set_inference_dtype
from sst_jax.methods.llm.rewriter import AdapterRewriter
from sst_jax.methods.llm.rewrites import make_pairs
from sst_jax.methods.llm.tasks import FrozenWeights, Pairs, build_models, make_adapter_task
from sst_jax.methods.llm.template import Template
from sst_jax.methods.llm.vocabulary import map_token_ids
from sst_jax.methods.rewriting import bind_options
from sst_jax.methods.style_loss.config import NO_STYLE_LOSS, StyleLossConfig
from sst_jax.methods.style_loss.language_model import train_language_model
from sst_jax.methods.style_loss.probe import probe_style_loss
from sst_jax.nn.classifier import Params
from sst_jax.nn.scorers import Scorer
from sst_jax.pretrained.hub import get_revision
from sst_jax.pretrained.llama import load_llama
from sst_jax.pretrained.lora import apply_adapter, init_adapter, save_adapter_config
from sst_jax.store.identity import External
from sst_jax.store.record import Stage, get_stage_directory
from sst_jax.store.run import Run
from sst_jax.store.weights import load_weights
from sst_jax.training.classifier import train_classifiers, train_paired_classifier
from sst_jax.training.dev import Rewrite, compute_dev_score, compute_reference_score
from sst_jax.training.loop import DevResult, fit, scale_schedule
from sst_jax.training.paired import encode_pairs, load_target_sets
from sst_jax.training.prepare import TokenizedCorpus
from sst_jax.training.specs import make_training_spec


@dataclasses.dataclass(frozen=True)
class _AdapterTrainer:
    run: Run
    config: LlmConfig
    data: TokenizedCorpus
    scorer: Scorer
    pairs: tuple[Ragged, Ragged, Ids]
    """Sources, rewrites and target styles, in the run's vocabulary."""
    score_fn: Callable[[Rewrite], DevResult]

    def run_stage(
        self,
        name: str,
        parents: Sequence[str],
        initial: Stage | None = None,
        style_loss: StyleLossConfig = NO_STYLE_LOSS,
        style_loss_params: Sequence[Params] = (),
        term_identities: External | None = None,
    ) -> Stage:
        """Train with the schedule `name`. `style_loss_params` are those of `FrozenWeights`."""
        run, config, data = self.run, self.config, self.data
        tokenizer = data.language.tokenizer
        seed = config.seed + bool(initial) + 2**16 * config.adapter_seed

        def build_stage(directory: Path) -> None:
            model = set_inference_dtype(load_llama(config.pretrained), config.precision)
            cluster.run_on_primary(
                partial(save_adapter_config, directory, config.pretrained, model, config.rank)
            )
            *sides, styles = self.pairs
            sources, rewrites = (
                model.tokenizer.encode(tokenizer.decode(x.tolist())) for x in sides
            )
            stop_id = Template.from_styles(model.tokenizer, data.styles).stop_id
            token_ids = map_token_ids(model, tokenizer, stop_id)
            params = (
                load_weights(initial.directory)
                if initial
                else init_adapter(model.module, config.rank, seed)
            )

            def score_params(params: Params) -> DevResult:
                adapted = apply_adapter(model, params)
                rewriter = AdapterRewriter(adapted, data.styles, tokenizer, self.scorer)
                return self.score_fn(bind_options(rewriter, config.transfer))

            task = make_adapter_task(
                config,
                data,
                model,
                Pairs(sources, rewrites, styles),
                scale_schedule(getattr(config, name), self.pairs[0].lengths, name),
                style_loss,
                seed,
                lambda: params,
                lambda: FrozenWeights(model.params, token_ids, *style_loss_params),
            )
            # Keep the last weights, since so few dev sentences would select one by chance.
            fit(task, score_params, run.directory, directory, keep_best=False)

        names = [name, "pretrained", "rank", "targets", "adapter_seed"]
        names += ["style_loss"] * bool(initial)
        extension = run.get_extension_settings() if name == "adapter" else {}
        external = get_revision(config.pretrained) | (term_identities or {})
        spec = make_training_spec(config, names, parents, extension, external)
        return run.run_stage(name, spec, build_stage)


def _train_on_pairs(run: Run, config: LlmConfig, data: TokenizedCorpus) -> None:
    directory = get_stage_directory(run.directory, "tokens")
    train_sets, dev_sets = load_target_sets(directory, data.styles, config.targets)
    pairs = encode_pairs(train_sets, data.language, run.directory)
    scorer = train_paired_classifier(run, config, data)

    def score_rewrites(rewrite: Rewrite) -> DevResult:
        return compute_reference_score(rewrite, data, dev_sets, config.dev_sentences)

    _AdapterTrainer(run, config, data, scorer, pairs, score_rewrites).run_stage(
        "adapter", ["tokens"]
    )


def train(run: Run, config: LlmConfig, data: TokenizedCorpus) -> None:
    if config.is_paired:
        _train_on_pairs(run, config, data)
        return
    module = load_llama(config.pretrained, has_weights=False).module
    models = build_models(config, data, module, config.style_loss)
    # First, so that a faulty term is reported before anything is trained.
    term_identities = probe_style_loss(models, config.style_loss)
    classifier, dev_classifier = train_classifiers(run, config, data)

    def score_rewrites(rewrite: Rewrite) -> DevResult:
        return compute_dev_score(rewrite, data, dev_classifier.scorer, config.dev_sentences)

    pairs = make_pairs(run, config, data, classifier.scorer)
    trainer = _AdapterTrainer(run, config, data, classifier.scorer, pairs, score_rewrites)
    supervised = trainer.run_stage("supervised", ["rewrites"])
    parents, params = ["supervised"], [classifier.params]
    if models.language_model:
        stage = train_language_model(
            run, config, data, models.language_model, config.language_model
        )
        parents.append(stage.name)
        params.append(load_weights(stage.directory))
    trainer.run_stage("adapter", parents, supervised, config.style_loss, params, term_identities)
