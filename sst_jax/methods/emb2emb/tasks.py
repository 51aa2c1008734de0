"""The training tasks of Emb2Emb."""

import dataclasses

import msgspec
import numpy as np

from sst_jax.config import Schedule
from sst_jax.methods.emb2emb.config import Emb2EmbConfig
from sst_jax.methods.emb2emb.mapping import MappingLoss, Moments
from sst_jax.methods.emb2emb.rewriter import build_offset_net
from sst_jax.methods.latent.config import LatentClassifierConfig
from sst_jax.methods.latent.losses import LatentClassifier
from sst_jax.methods.latent.tasks import (
    AutoencoderSetup,
    make_autoencoder_setup,
    make_autoencoder_task,
    make_latent_classifier_task,
    make_latent_task,
)
from sst_jax.nn.classifier import Params
from sst_jax.training.prepare import TrainingSet
from sst_jax.training.step import init_params
from sst_jax.training.task import ParamsFn, TrainingTask


def make_mapping_task(
    config: Emb2EmbConfig,
    data: TrainingSet,
    autoencoder: AutoencoderSetup,
    classifier_fn: ParamsFn,
    schedule: Schedule,
) -> TrainingTask:
    size, style_count, hidden = autoencoder.shape.size, len(data.styles), config.mapping.hidden
    mapping = build_offset_net(config, size, style_count)
    loss_fn = MappingLoss(mapping, LatentClassifier(config.critic, style_count), config.mapping)

    def init_fn() -> Params:
        latent, target = np.ones((1, size), np.float32), np.zeros(1, np.int32)
        moments = Moments(np.zeros(hidden, np.float32), np.ones(hidden, np.float32))  # type: ignore[arg-type]
        return {
            "mapping": init_params(mapping, config.seed, latent, target, moments),
            "discriminator": init_params(loss_fn.discriminator, config.seed, latent),
            "moments": moments._asdict(),
        }

    if mapping.batch_norm:  # A bucket's moments would be those of one length, unlike at inference.
        config = msgspec.structs.replace(config, length_buckets=1)
    task = make_latent_task(config, data, autoencoder, schedule, loss_fn, init_fn, classifier_fn)
    return dataclasses.replace(task, has_statistics=True)


def make_tasks(config: Emb2EmbConfig, data: TrainingSet) -> dict[str, TrainingTask]:
    """Return the tasks with random weights in place of the results of earlier stages."""
    inputs = config, data, make_autoencoder_setup(config, data)
    classifier = LatentClassifier(config.critic, len(data.styles))
    classifier_task = make_latent_classifier_task(*inputs, classifier, config.critic.train)
    return {
        "autoencoder": make_autoencoder_task(
            *inputs, config.autoencoder, config.classifier_weight or None, LatentClassifierConfig()
        ),
        "latent-classifier": classifier_task,
        "mapping": make_mapping_task(*inputs, classifier_task.init_fn, config.mapping.train),
    }
