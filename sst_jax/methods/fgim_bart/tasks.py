"""The training tasks of FGIM on BART, which tune only some of its weights."""

import numpy as np
import optax
from flax.traverse_util import path_aware_map

from sst_jax.data.tokens import Ragged
from sst_jax.methods.fgim.tasks import make_fgim_tasks
from sst_jax.methods.fgim_bart.config import FgimBartConfig
from sst_jax.methods.latent.stored import AutoencoderSpec
from sst_jax.methods.latent.tasks import AutoencoderSetup, init_autoencoder_params
from sst_jax.nn.classifier import Params
from sst_jax.pretrained.bart import read_bart_config
from sst_jax.training.pairs import simulate_deletion
from sst_jax.training.prepare import TrainingSet
from sst_jax.training.task import ParamsFn, TrainingTask

ADDED_MODULES = "squeeze", "expand", "gate"
"""The autoencoder's modules that have no pretrained weights."""


def make_bart_setup(
    config: FgimBartConfig, shape: AutoencoderSpec, params_fn: ParamsFn, sources: Ragged
) -> AutoencoderSetup:
    """Train the added modules, the decoder's last layers, and its norms and biases."""
    depth = shape.blocks.decoder_layers
    tuned_layers = [f"layers_{i}" for i in range(depth - config.bart.tuned_layers, depth)]

    def is_frozen(path: tuple[str, ...]) -> bool:
        if path[0] == "decoder":
            return path[1] not in tuned_layers and path[-1] == "kernel"
        return path[0] not in ADDED_MODULES

    def select_pretrained_matrices(tree: Params) -> Params:
        return path_aware_map(lambda path, x: path[1:2] == ("decoder",) and x.ndim > 1, tree)

    scale_updates = optax.masked(optax.scale(config.bart.rate_share), select_pretrained_matrices)
    return AutoencoderSetup(shape, params_fn, is_frozen, sources, scale_updates)


def make_random_bart_setup(config: FgimBartConfig, data: TrainingSet) -> AutoencoderSetup:
    """Only the sizes of the pretrained model are read."""
    tokens = data.train.tokens
    sizes = data.vocab_size, config.latent.size, int(tokens.lengths.max())
    shape = AutoencoderSpec(config.bart.combine, read_bart_config(config.bart.name), *sizes)

    def params_fn() -> Params:
        params = init_autoencoder_params(shape, config.seed)
        # The embedding table is initialized to zeros, which would give all tokens equal logits.
        table = np.random.default_rng(config.seed).normal(0, 0.02, params["tokens"].shape)
        return params | {"tokens": table.astype(np.float32)}

    return make_bart_setup(config, shape, params_fn, tokens.with_gaps(simulate_deletion(tokens)))


def make_tasks(config: FgimBartConfig, data: TrainingSet) -> dict[str, TrainingTask]:
    """Return the tasks with random weights in place of pretrained and trained ones."""
    return make_fgim_tasks(config, data, make_random_bart_setup(config, data))
