"""The training tasks of FGIM."""

from sst_jax.methods.fgim.config import FgimConfig
from sst_jax.methods.fgim_bart.config import FgimBartConfig
from sst_jax.methods.latent.losses import LatentClassifier
from sst_jax.methods.latent.tasks import (
    AutoencoderSetup,
    make_autoencoder_setup,
    make_autoencoder_task,
    make_latent_classifier_task,
)
from sst_jax.training.prepare import TrainingSet
from sst_jax.training.task import TrainingTask


def make_fgim_tasks(
    config: FgimConfig | FgimBartConfig, data: TrainingSet, setup: AutoencoderSetup
) -> dict[str, TrainingTask]:
    classifier = LatentClassifier(config.latent_classifier, len(data.styles))
    return {
        "autoencoder": make_autoencoder_task(
            config, data, setup, config.autoencoder, config.classifier_weight, classifier.config
        ),
        "latent-classifier": make_latent_classifier_task(
            config, data, setup, classifier, classifier.config.train
        ),
    }


def make_tasks(config: FgimConfig, data: TrainingSet) -> dict[str, TrainingTask]:
    """Return the tasks with random weights in place of the results of earlier stages."""
    return make_fgim_tasks(config, data, make_autoencoder_setup(config, data))
