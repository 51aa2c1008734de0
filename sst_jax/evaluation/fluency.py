"""Perplexity by a pretrained language model."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from sst_jax.data.words import DETOKENIZED_SIGNATURE, map_detokenized
from sst_jax.errors import UserError
from sst_jax.evaluation.measure import Measure, compute_ratio
from sst_jax.evaluation.systems import System
from sst_jax.evaluation.windows import compute_nll
from sst_jax.pretrained.hub import load_pretrained
from sst_jax.pretrained.model import Pretrained


def load_language_model(name: str) -> Pretrained:
    model = load_pretrained(name)
    if not model.network.causal:
        raise UserError(f"{name} is an encoder, and perplexity needs a GPT-2")
    return model


def compute_perplexity(model: Pretrained, systems: Sequence[System]) -> list[Measure]:
    """Return exp(mean NLL) over each system's output tokens, each output after a start token."""
    signature = f"{model.signature}|{DETOKENIZED_SIGNATURE}|mean:tokens"
    outputs = [system.outputs for system in systems]
    return [
        Measure(np.array(counts), lambda totals: math.exp(compute_ratio(totals)), signature)
        for counts in map_detokenized(partial(compute_nll, model), outputs)
    ]
