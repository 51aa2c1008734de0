"""A stage's weights, as safetensors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from sst_jax.errors import UserError
from sst_jax.store.files import write_atomically

WEIGHTS, FROZEN = "weights.safetensors", "frozen.safetensors"
RATES = "rates.safetensors"
"""The relative frequency of each token in each style."""
_SCALE_SUFFIX = ":scale"
_MIN_QUANTIZED_SIZE = 2**14


def get_weights_name(directory: Path) -> str:
    """Return the file of the stage in `directory`. That of the stage `adapter` has PEFT's name."""
    return "adapter_model.safetensors" if directory.name == "adapter" else WEIGHTS


def save_weights(directory: Path, params: Any, name: str = "") -> None:
    flat = {
        path: np.asarray(array, order="C") for path, array in flatten_dict(params, sep="/").items()
    }
    write_atomically(
        directory / (name or get_weights_name(directory)), safetensors.numpy.save(flat)
    )


def load_weights(directory: Path, name: str = "") -> Any:
    flat = safetensors.numpy.load((directory / (name or get_weights_name(directory))).read_bytes())
    flat |= {path: x.astype(np.float32) for path, x in flat.items() if x.dtype == np.float16}
    for key in [key for key in flat if key.endswith(_SCALE_SUFFIX)]:
        path = key.removesuffix(_SCALE_SUFFIX)
        flat[path] = flat[path] * flat.pop(key)
    return unflatten_dict(flat, sep="/")


def check_shapes(name: str, params: Any, expected_params: Any) -> None:
    """Raise `UserError` unless `params` has the paths and shapes of `expected_params`."""
    if not isinstance(params, Mapping):
        raise UserError(f"the parameters of {name} must be a dict, not {type(params).__name__}")
    expected, actual = (
        {path: getattr(leaf, "shape", None) for path, leaf in flatten_dict(tree, sep="/").items()}
        for tree in (expected_params, params)
    )
    for path in expected | actual:
        if path not in expected or path not in actual:
            problem = "is missing" if path in expected else "does not exist"
            raise UserError(f"parameter {name}/{path} {problem}; see model.params[{name!r}]")
        if expected[path] != actual[path]:
            raise UserError(
                f"parameter {name}/{path} has shape {actual[path]}; expected {expected[path]}"
            )


def compress_weights(file: Path, use_int8: bool) -> None:
    """Convert `file` to float16, or its large matrices to int8. `load_weights` gives float32."""
    flat = flatten_dict(load_weights(file.parent, file.name), sep="/")
    for path, x in list(flat.items()):
        if x.dtype != np.float32:
            continue
        if use_int8 and x.ndim == 2 and x.size >= _MIN_QUANTIZED_SIZE:
            # One scale for each output of a kernel, and for each row of an embedding table.
            axis = 0 if path.endswith("kernel") else 1
            scale = np.abs(x).max(axis, keepdims=True).clip(1e-12) / 127
            flat[path], flat[path + _SCALE_SUFFIX] = np.rint(x / scale).astype(np.int8), scale
        else:
            flat[path] = x.astype(np.float16)
    write_atomically(file, safetensors.numpy.save(flat))
