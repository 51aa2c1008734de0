"""Loading a Llama-architecture model from safetensors, with its weights in bfloat16."""

import json
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import safetensors
from flax.traverse_util import flatten_dict, unflatten_dict

from sst_jax.config import TransformerConfig
from sst_jax.errors import UserError
from sst_jax.nn.classifier import Params
from sst_jax.nn.llama import Llama
from sst_jax.nn.transformer import LlamaOptions
from sst_jax.pretrained.chat_tokenizer import ChatTokenizer
from sst_jax.pretrained.families import Json
from sst_jax.pretrained.hub import DIGEST_PREFIX, WEIGHTS, find_cached_model

_REQUIRED_OPTIONS = {
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "rope_scaling": None,
    "rope_interleaved": False,
    "rope_type": "default",
    "quantization_config": None,
}
CHECKPOINT_NAMES = {
    "tokens": ["model.embed_tokens"],
    "output": ["lm_head"],
    "final_norm": ["model.norm"],
    "norms_0": ["input_layernorm"],
    "self_qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "self_out": ["self_attn.o_proj"],
    "norms_2": ["post_attention_layernorm"],
    "gate": ["mlp.gate_proj"],
    "expand": ["mlp.up_proj"],
    "contract": ["mlp.down_proj"],
}


class PretrainedLlama(NamedTuple):
    module: Llama
    params: Params
    tokenizer: ChatTokenizer
    max_length: int
    """The longest context that the model was trained on, in tokens."""
    directory: Path
    revision: str
    """The hub's commit, or `sha256:` and the digest of a local directory."""
    lora: Params = None
    """An adapter, as the collection that `Dense` reads."""

    @property
    def variables(self) -> dict[str, Params]:
        return {"params": self.params, "lora": self.lora or {}}


def _build_module(config: Json) -> Llama:
    config = {**config, **(config.get("rope_parameters") or {})}
    width, heads = config["hidden_size"], config["num_attention_heads"]
    for option, value in (_REQUIRED_OPTIONS | {"head_dim": width // heads}).items():
        if config.get(option, value) != value:
            raise UserError(f"its {option} is {config[option]!r}, and only {value!r} is supported")
    depth, ffn_width = config["num_hidden_layers"], config["intermediate_size"]
    return Llama(
        TransformerConfig(width, heads, ffn_width, decoder_layers=depth),
        LlamaOptions(config.get("num_key_value_heads") or heads, config.get("rope_theta", 1e4)),
        config["vocab_size"],
        config["rms_norm_eps"],
        config.get("tie_word_embeddings", False),
    )


def _list_tensor_names(path: tuple[str, ...]) -> list[str]:
    """Return the checkpoint's tensors that are concatenated into the parameter at `path`."""
    prefix = f"model.{path[1].replace('_', '.')}." if len(path) == 4 else ""
    return [f"{prefix}{name}.weight" for name in CHECKPOINT_NAMES[path[-2:][0]]]


def compute_param_shapes(module: Llama) -> Params:
    # Tracing one layer gives the shapes of all.
    one_layer = module.clone(config=msgspec.structs.replace(module.config, decoder_layers=1))
    shapes = jax.eval_shape(one_layer.init, jax.random.key(0), np.ones((1, 1), np.int32))["params"]
    layer_names = (f"layers_{index}" for index in range(module.config.decoder_layers))
    shapes["stack"] |= dict.fromkeys(layer_names, shapes["stack"]["layers_0"])
    return jax.tree.map(lambda x: x.update(dtype=jnp.bfloat16), shapes)


def _read_params(module: Llama, directory: Path) -> Params:
    files: dict[str, Path] = {}
    for file in directory.glob(WEIGHTS):
        with safetensors.safe_open(file, "numpy") as tensors:
            files |= dict.fromkeys(tensors.keys(), file)
    if not files:
        raise UserError("it has no model.safetensors")

    def read_tensor(name: str) -> np.ndarray:
        # Opened each time, or the pages of the mapped file would double the resident memory.
        with safetensors.safe_open(files[name], "numpy") as tensors:
            return tensors.get_tensor(name).astype(jnp.bfloat16, copy=False)

    params = {}
    for path, expected in flatten_dict(compute_param_shapes(module)).items():
        names = _list_tensor_names(path)
        array = jnp.asarray(np.concatenate([read_tensor(name) for name in names]))
        params[path] = array.T if path[-1] == "kernel" else array
        if params[path].shape != expected.shape:
            raise UserError(f"the shape of {names[0]} does not match its config.json")
    return unflatten_dict(params)


def load_llama(name: str, *, has_weights: bool = True) -> PretrainedLlama:
    """Load `name`: a directory, a hub name, or NAME@REVISION. Without weights, `params` is None."""
    directory, signature = find_cached_model(name)
    digest = signature.rpartition("@")[2]
    revision = digest if digest.startswith(DIGEST_PREFIX) else directory.name
    try:
        config = json.loads((directory / "config.json").read_bytes())
        if config["model_type"] != "llama":
            raise UserError(f"its model_type is {config['model_type']!r}; expected 'llama'")
        module, max_length = _build_module(config), config["max_position_embeddings"]
        tokenizer = ChatTokenizer(directory, module.vocab_size)
        params = _read_params(module, directory) if has_weights else None
        return PretrainedLlama(module, params, tokenizer, max_length, directory, revision)
    except KeyError as error:
        raise UserError(f"cannot load {name}: {error} is missing or not supported") from error
    except (ValueError, TypeError, OSError, safetensors.SafetensorError) as error:
        raise UserError(f"cannot load {name}: {error}") from error
