"""Training FGIM on BART: which weights it starts from, and which of them are tuned."""

from functools import partial

import jax
import numpy as np

from sst_jax.config import flatten_identity, select_settings
from sst_jax.data.tokens import Ragged
from sst_jax.methods.fgim.stages import SetupWithSpec, train_fgim
from sst_jax.methods.fgim_bart.config import FgimBartConfig
from sst_jax.methods.fgim_bart.rewriter import MaskedSourceRewriter
from sst_jax.methods.fgim_bart.tasks import ADDED_MODULES, make_bart_setup
from sst_jax.methods.latent.stored import AutoencoderSpec
from sst_jax.methods.latent.tasks import AutoencoderSetup
from sst_jax.nn.bart import MARKER_COUNT
from sst_jax.nn.classifier import Params
from sst_jax.pretrained.bart import load_bart_params, read_bart_config
from sst_jax.pretrained.hub import get_revision
from sst_jax.store.identity import StageSpec
from sst_jax.store.run import Run
from sst_jax.training.classifier import TrainedClassifier
from sst_jax.training.deletion import run_deletion_stage
from sst_jax.training.prepare import TokenizedCorpus

_CALIBRATION_SENTENCE_COUNT = 128


def _make_setup(config: FgimBartConfig, data: TokenizedCorpus, visible: Ragged) -> AutoencoderSetup:
    bart, window, sentences = config.bart, data.language.window, data.train.tokens
    shape = AutoencoderSpec(
        bart.combine, read_bart_config(bart.name), data.vocab_size, config.latent.size, window
    )
    module, token = shape.build_module(), np.ones((1, 1), np.int32)

    def init_added_params(key: jax.Array) -> Params:
        params = module.init(key, token, token, token)["params"]
        return {
            name: params[name] for name in (*ADDED_MODULES, "centre", "spread") if name in params
        }

    params = jax.jit(init_added_params)(jax.random.key(config.seed))
    params |= load_bart_params(
        bart.name, data.language.tokenizer.pieces, module.max_length + MARKER_COUNT
    )
    rows = np.random.default_rng(config.seed).choice(len(sentences), _CALIBRATION_SENTENCE_COUNT)
    pool = jax.jit(partial(module.apply, method="pool_states"))
    pooled = np.asarray(pool({"params": params}, sentences.pad(rows, window)))
    params |= {"centre": pooled.mean(axis=0), "spread": pooled.std(axis=0) + 1e-6}
    return make_bart_setup(config, shape, lambda: params, visible)


def train(run: Run, config: FgimBartConfig, data: TokenizedCorpus) -> None:
    def prepare_setup(classifier: TrainedClassifier) -> SetupWithSpec:
        units, limits = data.language.tokenizer.starts_word, (config.gaps.alpha, config.gaps.beta)
        visible = run_deletion_stage(run, data, classifier.scorer, units, *limits, "gaps")
        settings = select_settings(flatten_identity(config), "bart")
        spec = StageSpec(settings, ["gaps"], get_revision(config.bart.name))
        return partial(_make_setup, config, data, visible), spec

    train_fgim(run, config, data, MaskedSourceRewriter, prepare_setup)
