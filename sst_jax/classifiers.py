"""Building the style classifier that a config names."""

import jax.numpy as jnp
from jax.typing import DTypeLike

from sst_jax.config import ClassifierConfig
from sst_jax.nn.classifier import Classifier, CustomClassifier, TextCnn
from sst_jax.plugins import CLASSIFIERS


def build_classifier(
    config: ClassifierConfig, vocab_size: int, style_count: int, dtype: DTypeLike = jnp.float32
) -> Classifier:
    if make_module := CLASSIFIERS.find(config.architecture):
        return CustomClassifier(config, vocab_size, style_count, dtype, make_module=make_module)
    return TextCnn(config, vocab_size, style_count, dtype)
