"""A trained generator, weight for weight, as a CTranslate2 model."""

from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np

from sst_jax.config import TransformerConfig
from sst_jax.data.tokens import END, START, UNKNOWN

_ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu_tanh": "GELUTanh"}


def _set_linear(spec: Any, params: Any) -> None:
    spec.weight, spec.bias = np.ascontiguousarray(params["kernel"].T), params["bias"]


def _set_norm(spec: Any, params: Any) -> None:
    spec.gamma, spec.beta = params["scale"], params["bias"]


def _set_stack(spec: Any, params: Any) -> None:
    if "final_norm" in params:
        _set_norm(spec.layer_norm, params["final_norm"])
    for i, layer in enumerate(spec.layer):
        weights = params[f"layers_{i}"]
        attentions = [(layer.self_attention, "norms_0", ("self_qkv", "self_out"))]
        if "cross_q" in weights:
            attentions.append((layer.attention, "norms_1", ("cross_q", "cross_kv", "cross_out")))
        for attention, norm, names in attentions:
            _set_norm(attention.layer_norm, weights[norm])
            for linear, name in zip(attention.linear, names, strict=True):
                _set_linear(linear, weights[name])
        _set_norm(layer.ffn.layer_norm, weights["norms_2"])
        _set_linear(layer.ffn.linear_0, weights["expand"])
        _set_linear(layer.ffn.linear_1, weights["contract"])


def convert(config: TransformerConfig, params: Any, directory: Path) -> None:
    """Tokens are named by their ids, and styles follow them as further tokens."""
    layers = config.encoder_layers, config.decoder_layers
    spec = ctranslate2.specs.TransformerSpec.from_config(
        layers,
        config.heads,
        pre_norm=config.norm == "pre",
        activation=ctranslate2.specs.Activation[_ACTIVATIONS[config.activation]],
    )
    table, positions = np.concatenate([params["tokens"], params["style"]]), params["positions"]
    spec.encoder.embeddings[0].weight = spec.decoder.embeddings.weight = table
    spec.decoder.projection.weight = np.concatenate([params["tokens"], 0 * params["style"]])
    spec.encoder.position_encodings.encodings = positions
    # The style and the start token have no position.
    spec.decoder.position_encodings.encodings = np.concatenate([0 * positions[:2], positions])
    _set_stack(spec.encoder, params["encoder"])
    _set_stack(spec.decoder, params["decoder"])
    names = [str(token) for token in range(len(table))]
    spec.register_source_vocabulary(names)
    spec.register_target_vocabulary(names)
    spec.config.unk_token, spec.config.bos_token = str(UNKNOWN), str(START)
    spec.config.eos_token, spec.config.decoder_start_token = str(END), None
    spec.validate()
    spec.optimize(quantization="float32")
    spec.save(str(directory))


def decode(
    translator: ctranslate2.Translator,
    sources: list[list[str]],
    style_tokens: list[int],
    batch_size: int,
    longest: int,
) -> list[list[str]]:
    results = translator.translate_batch(
        sources,
        target_prefix=[[str(style), str(START)] for style in style_tokens],
        max_batch_size=batch_size,
        beam_size=1,
        max_decoding_length=longest,
    )
    return [result.hypotheses[0] for result in results]
