"""LoRA adapters of a Llama-architecture model, in PEFT's format.

An adapter is a flat dict with PEFT's keys. `lora_A` has shape (rank, inputs) and `lora_B` has shape
(outputs, rank). `lora_alpha` equals the rank, so an adapted weight is `weight + lora_B @ lora_A`.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict
from jax.scipy.linalg import block_diag

from sst_jax.errors import UserError
from sst_jax.nn.classifier import Params
from sst_jax.nn.llama import Llama
from sst_jax.pretrained.hub import DIGEST_PREFIX
from sst_jax.pretrained.llama import CHECKPOINT_NAMES, PretrainedLlama, load_llama
from sst_jax.store.files import write_atomically
from sst_jax.store.weights import check_shapes

_CONFIG = "adapter_config.json"


def _iter_layers(module: Llama) -> Iterator[tuple[tuple[str, ...], int, dict[str, int]]]:
    """Yield the path and input size of each `Dense`, and the output size of its PEFT modules."""
    width, hidden_width = module.config.width, module.config.feed_forward
    key_width = width // module.config.heads * module.options.key_value_heads
    sizes = {
        "self_qkv": (width, width, key_width, key_width),
        "self_out": (width, width),
        "gate": (width, hidden_width),
        "expand": (width, hidden_width),
        "contract": (hidden_width, width),
    }
    for index in range(module.config.decoder_layers):
        for name, (input_size, *output_sizes) in sizes.items():
            keys = (f"base_model.model.model.layers.{index}.{x}" for x in CHECKPOINT_NAMES[name])
            outputs = dict(zip(keys, output_sizes, strict=True))
            yield ("stack", f"layers_{index}", name), input_size, outputs


def init_adapter(module: Llama, rank: int, seed: int) -> Params:
    """Return an adapter of every linear layer that changes nothing, initialized as PEFT does."""
    rng, adapter = np.random.default_rng(seed), {}
    for _, input_size, outputs in _iter_layers(module):
        for key, output_size in outputs.items():
            uniform = rng.uniform(-1, 1, (rank, input_size))
            adapter[f"{key}.lora_A.weight"] = (uniform * input_size**-0.5).astype(np.float32)
            adapter[f"{key}.lora_B.weight"] = np.zeros((output_size, rank), np.float32)
    return adapter


def make_lora_collection(module: Llama, adapter: Params) -> Params:
    """Return `adapter` as `Dense` reads it. One `Dense` computes queries, keys and values."""
    collection = {}
    for path, _, outputs in _iter_layers(module):
        down, up = ([adapter[f"{key}.lora_{x}.weight"] for key in outputs] for x in "AB")
        collection[path] = {"down": jnp.concatenate(down).T, "up": block_diag(*up).T}
    return unflatten_dict(collection)


def apply_adapter(model: PretrainedLlama, adapter: Params) -> PretrainedLlama:
    """Return `model` with `adapter`, which is not merged, since bfloat16 would round it."""
    return model._replace(lora=make_lora_collection(model.module, adapter))


def save_adapter_config(directory: Path, name: str, model: PretrainedLlama, rank: int) -> None:
    """`name` is what `model` was loaded by. A local path is not saved, since exports have none."""
    is_local = model.revision.startswith(DIGEST_PREFIX)
    keys = (key for *_, outputs in _iter_layers(model.module) for key in outputs)
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": Path(name).name if is_local else name.partition("@")[0],
        "revision": model.revision,
        "r": rank,
        "lora_alpha": rank,
        "target_modules": sorted({key.rpartition(".")[2] for key in keys}),
    }
    write_atomically(directory / _CONFIG, json.dumps(config, indent=2).encode())


def load_adapted_model(directory: Path, name: str, adapter: Params) -> PretrainedLlama:
    """Load the base model `name` at the revision that the adapter in `directory` was trained on."""
    config = json.loads((directory / _CONFIG).read_bytes())
    revision = config["revision"]
    was_local = revision.startswith(DIGEST_PREFIX)
    remedy = f"give a directory that holds {config['base_model_name_or_path']} to --pretrained"
    if not Path(name).expanduser().is_dir():
        if was_local:
            raise UserError(f"the adapter's base model {name} is not a directory here; {remedy}")
        name = f"{name.partition('@')[0]}@{revision}"
    model = load_llama(name)
    try:
        check_shapes("adapter", adapter, init_adapter(model.module, config["r"], 0))
    except UserError:
        raise UserError(f"the adapter does not fit the layers of {name}; {remedy}") from None
    if was_local and model.revision != revision:
        raise UserError(f"the files of {name} are not those of the adapter's base model; {remedy}")
    return apply_adapter(model, adapter)
