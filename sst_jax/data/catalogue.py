"""Labelled text from the TFDS catalogue, or from any dataset that TFDS has built locally."""

import contextlib
import importlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sst_jax.data import li2018
from sst_jax.data.directory import SPLITS
from sst_jax.data.dropped import Origin
from sst_jax.data.labelled import LabelledRows
from sst_jax.data.tables.columns import find_column_names
from sst_jax.data.tables.table import Row
from sst_jax.data.tfds_storage import get_storage_options, tfds
from sst_jax.errors import UserError
from sst_jax.terminal import log_message

_READ_BATCH_SIZE = 10_000
# These builders leave the escapes of their source files in the text.
_ESCAPES = {
    "yelp_polarity_reviews": {b"\\n": b"\n", b'\\""': b'"', b'""': b'"'},
    "imdb_reviews": {b"<br />": b"\n"},
}


@contextlib.contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        with contextlib.redirect_stdout(sys.stderr):  # TFDS prints its progress there
            yield
    except tfds.core.registered.DatasetNotFoundError as error:
        raise li2018.make_unknown_corpus_error(name) from error
    except Exception as error:  # Each builder raises its own exception types.
        problem = str(error).strip().partition("\n")[0] or type(error).__name__
        if "No module named 'tensorflow'" in str(error):
            problem = "TFDS needs TensorFlow to prepare this dataset: pip install tensorflow"
        raise UserError(f"cannot load tfds:{name}: {problem}") from error


def _decode_cell(value: Any, feature: Any, escapes: dict[bytes, bytes]) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(feature, tfds.features.ClassLabel):
        return feature.int2str(value) if value >= 0 else None
    if isinstance(value, bytes):
        for escape, replacement in escapes.items():
            value = value.replace(escape, replacement)
    return value


def _iter_rows(name: str, builder: Any, split: str, keys: Sequence[str]) -> Iterator[Row]:
    features, escapes = builder.info.features, _ESCAPES.get(builder.name, {})
    with _translate_errors(name):
        records = builder.as_data_source(split)
    for start in range(0, len(records), _READ_BATCH_SIZE):
        with _translate_errors(name):
            batch = records.__getitems__(range(len(records))[start : start + _READ_BATCH_SIZE])
        for index, record in enumerate(batch, start):
            yield index, [_decode_cell(record[key], features[key], escapes) for key in keys]


def read_dataset(name: str, labelled_rows: LabelledRows) -> None:
    """Prepare the dataset `name` if needed, and add its splits to `labelled_rows`."""
    with _translate_errors(name):
        # TFDS registers its older text datasets, including Yelp, only when this module is imported.
        importlib.import_module("tensorflow_datasets.text")
        builder = tfds.builder(name, **get_storage_options())
        names = list(builder.info.features.keys())
    # Validate the columns before the download, which can be slow.
    keys = find_column_names(names, labelled_rows.columns, f"tfds:{name}")
    with _translate_errors(name):
        builder.download_and_prepare()
    splits = list(builder.info.splits)
    if "train" not in splits:
        raise UserError(f"tfds:{name} has no train split, only: {', '.join(splits)}")
    for split in splits:
        if split in SPLITS:
            origin = Origin(f"tfds:{name}, split {split}", "record")
            labelled_rows.add_rows(_iter_rows(name, builder, split, keys), origin, SPLITS[split])
        else:
            log_message(f"tfds:{name}: not reading the split {split!r}")
