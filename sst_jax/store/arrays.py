"""Arrays that are stored once and then mapped, so that a process reads only the rows it uses."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sst_jax.data.tokens import Ragged
from sst_jax.store.files import copy, is_in_bucket, open_atomically


def save_array(directory: Path, name: str, array: NDArray[Any]) -> None:
    with open_atomically(directory / f"{name}.npy") as file:
        # Unlike np.save, this says why a write has failed.
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.data)


def load_array(directory: Path, name: str) -> NDArray[Any]:
    path = directory / f"{name}.npy"
    if not is_in_bucket(path):
        return np.asarray(np.load(path, mmap_mode="r"))
    # The mapping stays valid after the file is deleted. Windows cannot delete a mapped file.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as local:
        copy(path, Path(local, path.name))
        return load_array(Path(local), name)


def save_ragged(directory: Path, name: str, rows: Ragged) -> None:
    save_array(directory, f"{name}.values", rows.values)
    save_array(directory, f"{name}.bounds", rows.bounds)


def load_ragged(directory: Path, name: str) -> Ragged:
    return Ragged(load_array(directory, f"{name}.values"), load_array(directory, f"{name}.bounds"))
