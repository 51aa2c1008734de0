"""BART's vocabulary and weights, pruned to the subword pieces that one corpus uses."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from sst_jax.config import TransformerConfig
from sst_jax.data.tokens import SPECIALS
from sst_jax.errors import UserError
from sst_jax.nn.classifier import Params
from sst_jax.pretrained.families import ACTIVATIONS, read_module_params, read_stack_params
from sst_jax.pretrained.hub import find_cached_model
from sst_jax.pretrained.pieces import build_pruned_vocabulary, read_pieces

_SPECIALS = "<pad>", "<mask>", "<s>", "</s>"
"""In the order of this library's special token ids. The gap token maps to BART's `<mask>`."""
_REQUIRED_OPTIONS = {"model_type": "bart", "scale_embedding": False}
_FIRST_POSITION = 2
_ENCODER_LAYER = {
    "self_qkv": "self_attn.q_proj+self_attn.k_proj+self_attn.v_proj",
    "self_out": "self_attn.out_proj",
    "norms_0": "self_attn_layer_norm",
    "expand": "fc1",
    "contract": "fc2",
    "norms_2": "final_layer_norm",
}
_DECODER_LAYER = _ENCODER_LAYER | {
    "cross_q": "encoder_attn.q_proj",
    "cross_kv": "encoder_attn.k_proj+encoder_attn.v_proj",
    "cross_out": "encoder_attn.out_proj",
    "norms_1": "encoder_attn_layer_norm",
}


@contextmanager
def _open_model(name: str) -> Iterator[tuple[Path, dict[str, Any]]]:
    directory, _ = find_cached_model(name)
    try:
        config = json.loads((directory / "config.json").read_bytes())
        for option, value in _REQUIRED_OPTIONS.items():
            if config.get(option, value) != value:
                raise UserError(f"its {option} is not {value}")
        yield directory, config
    except KeyError as error:
        raise UserError(f"cannot load {name}: {error} is missing or not supported") from error
    except (ValueError, OSError, safetensors.SafetensorError) as error:
        raise UserError(f"cannot load {name}: {error}") from error


def build_bart_vocabulary(name: str, texts: Sequence[str], size: int) -> bytes:
    """Return a SentencePiece model of about `size` BART pieces, the most frequent in `texts`.

    Logits for all 50,000 pieces would be a third of the cost of a training step.
    """
    with _open_model(name) as (directory, _):
        _, merge_pairs = read_pieces(directory)
    return build_pruned_vocabulary(merge_pairs, texts, size)


def read_bart_config(name: str) -> TransformerConfig:
    with _open_model(name) as (_, config):
        for size in "attention_heads", "ffn_dim":
            if config[f"encoder_{size}"] != config[f"decoder_{size}"]:
                raise UserError(f"its encoder and decoder differ in {size}")
        sizes = "d_model", "encoder_attention_heads", "encoder_ffn_dim", "encoder_layers"
        width, heads, ffn_width, layers = (config[size] for size in sizes)
        activation = ACTIVATIONS[config["activation_function"]]
        return TransformerConfig(
            width, heads, ffn_width, layers, config["decoder_layers"], 0.0, "post", activation
        )


def load_bart_params(name: str, pieces: Sequence[bytes], position_count: int) -> Params:
    """Return the parameters of a `BartGenerator` whose vocabulary is `pieces`."""
    with _open_model(name) as (directory, config):
        tensors = safetensors.numpy.load_file(directory / "model.safetensors")
        tensors = {key.removeprefix("model."): array for key, array in tensors.items()}

        def read_tensor(key: str) -> np.ndarray:
            return tensors[key].astype(np.float32, copy=False)

        if position_count > config["max_position_embeddings"]:
            raise UserError(
                f"it has fewer than {position_count} positions; lower tokenizer.max_tokens"
            )
        piece_ids, _ = read_pieces(directory)
        used = [*(special.encode() for special in _SPECIALS), *pieces[SPECIALS:]]
        params: Params = {"tokens": read_tensor("shared.weight")[[piece_ids[p] for p in used]]}
        for side, layer_names, positions_name, norm in (
            ("encoder", _ENCODER_LAYER, "source_positions", "source_norm"),
            ("decoder", _DECODER_LAYER, "positions", "target_norm"),
        ):
            table = read_tensor(f"{side}.embed_positions.weight")
            params[positions_name] = table[_FIRST_POSITION:][:position_count]
            params[norm] = read_module_params(read_tensor, norm, f"{side}.layernorm_embedding")
            params[side] = read_stack_params(
                read_tensor, f"{side}.layers.{{}}.", layer_names, config[f"{side}_layers"]
            )
        return params
