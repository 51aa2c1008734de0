"""The tensorflow-datasets import, and the file format and directory of prepared datasets."""

import importlib
import itertools
import os
from typing import Any

from sst_jax.errors import UserError

try:
    import tensorflow_datasets as tfds
except ModuleNotFoundError as error:
    if error.name != "tensorflow_datasets":
        raise
    raise UserError(
        "tfds: sources need tensorflow-datasets, which is installed only on Python 3.14; "
        "install sst-jax with Python 3.14, or give a local corpus with --data"
    ) from error

# Otherwise each new builder may request metadata from Google's bucket. There is no public setting.
tfds.core.utils.gcs_utils._is_gcs_disabled = True
# The Parquet writer of TFDS 4.9.10 skips a growing number of records between its batches of 100.
tfds.core.file_adapters._batched = itertools.batched


def get_storage_options(data_dir: str | os.PathLike[str] | None = None) -> dict[str, Any]:
    """Return the builder arguments `file_format` and `data_dir` for this platform.

    TFDS installs array_record only on Linux, and its default format, TFRecord, needs TensorFlow.
    """
    try:
        importlib.import_module("array_record.python.array_record_module")
    except ImportError:
        # TFDS keeps one format for each directory, which may already have an ArrayRecord copy.
        root_directory = tfds.core.Path(data_dir or tfds.core.constants.get_default_data_dir())
        return {"file_format": "parquet", "data_dir": root_directory / "parquet"}
    return {"file_format": "array_record", "data_dir": data_dir}
