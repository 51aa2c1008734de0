"""The stage `language-model`, which runs only if a style loss or a ranking reads that model."""

import math
from pathlib import Path

import jax
import numpy as np

from sst_jax.config import Config, flatten, flatten_identity
from sst_jax.methods.style_loss.config import LanguageModelConfig
from sst_jax.nn.classifier import Params
from sst_jax.nn.embeddings import append_end_token
from sst_jax.nn.language_model import LanguageModel
from sst_jax.store.record import Stage
from sst_jax.store.run import Run
from sst_jax.training.dev import sample_dev_set
from sst_jax.training.language_model import make_language_model_task
from sst_jax.training.loop import DevResult, fit, scale_schedule
from sst_jax.training.prepare import TokenizedCorpus
from sst_jax.training.specs import make_training_spec

_DEV_SENTENCE_COUNT = 1000


def train_language_model(
    run: Run,
    config: Config,
    data: TokenizedCorpus,
    module: LanguageModel,
    section: LanguageModelConfig,
) -> Stage:
    sentences, styles, _ = sample_dev_set(data, _DEV_SENTENCE_COUNT)
    padded = sentences.pad(np.arange(len(styles)), int(sentences.lengths.max()))

    @jax.jit
    def compute_total_nll(params: Params, tokens: jax.Array, styles: jax.Array) -> jax.Array:
        bound = module.bind({"params": params})
        return bound.compute_token_nll(append_end_token(tokens), styles[:, None]).sum()

    def score(params: Params) -> DevResult:
        nll = float(compute_total_nll(params, padded, styles)) / int((sentences.lengths + 1).sum())
        return DevResult({"score": -nll, "perplexity": math.exp(nll)})

    def build_stage(directory: Path) -> None:
        schedule = scale_schedule(section.train, data.train.tokens.lengths, directory.name)
        fit(
            make_language_model_task(config, data, module, schedule),
            score,
            run.directory,
            directory,
        )

    settings = flatten({"language_model": flatten_identity(section)})
    return run.run_stage(
        "language-model", make_training_spec(config, [], ["tokens"], settings), build_stage
    )
