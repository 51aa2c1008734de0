"""Training FGIM: an autoencoder with its classifier, or the classifier alone on a frozen one."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from sst_jax.methods.fgim.config import FgimConfig
from sst_jax.methods.fgim.rewriter import make_descent_factory
from sst_jax.methods.fgim_bart.config import FgimBartConfig
from sst_jax.methods.latent.losses import LatentClassifier
from sst_jax.methods.latent.rewriter import LatentRewriter
from sst_jax.methods.latent.stages import (
    inherit_autoencoder,
    make_bottleneck_spec,
    train_autoencoder,
    train_latent_classifier,
)
from sst_jax.methods.latent.stored import LoadedAutoencoder
from sst_jax.methods.latent.tasks import AutoencoderSetup, make_bottleneck_setup
from sst_jax.methods.rewriting import bind_options
from sst_jax.nn.classifier import Params
from sst_jax.store.identity import StageSpec
from sst_jax.store.run import Run
from sst_jax.training.classifier import TrainedClassifier, train_classifiers
from sst_jax.training.dev import compute_dev_score
from sst_jax.training.loop import DevResult
from sst_jax.training.prepare import TokenizedCorpus

SetupWithSpec = tuple[Callable[[], AutoencoderSetup], StageSpec]
"""A function that returns the initial autoencoder, and the spec of its inputs."""


def train_fgim(
    run: Run,
    config: FgimConfig | FgimBartConfig,
    data: TokenizedCorpus,
    rewriter_type: type[LatentRewriter],
    prepare_setup: Callable[[TrainedClassifier], SetupWithSpec],
) -> None:
    parent = inherit_autoencoder(run, config) if config.init_from else None
    classifier, dev_classifier = train_classifiers(run, config, data)
    styles, extensions = len(data.styles), run.get_extension_settings()
    if parent:
        latent_classifier = LatentClassifier(config.latent_classifier, styles)
        train_latent_classifier(run, config, data, parent, latent_classifier, extensions)
        return

    def score(autoencoder: LoadedAutoencoder, params: Params) -> DevResult:
        editor = make_descent_factory(config, styles, params)
        rewriter = rewriter_type(data.language.tokenizer, classifier.scorer, autoencoder, editor)
        rewrite = bind_options(rewriter, config.transfer)
        return compute_dev_score(rewrite, data, dev_classifier.scorer, config.dev_sentences)

    make_setup, spec = prepare_setup(classifier)
    spec = replace(spec, settings={**spec.settings, **extensions})
    joint = config.latent_classifier, config.classifier_weight
    train_autoencoder(run, config, data, make_setup, spec, *joint, score)


def train(run: Run, config: FgimConfig, data: TokenizedCorpus) -> None:
    make_setup = partial(make_bottleneck_setup, config, data.vocab_size, data.language.window)
    train_fgim(
        run, config, data, LatentRewriter, lambda _: (make_setup, make_bottleneck_spec(config))
    )
