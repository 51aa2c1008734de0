"""Paths on a disk or in a bucket; atomic writes; digests."""

import hashlib
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

import msgspec

from sst_jax.errors import UserError

Location = str | os.PathLike[str]
TEMPORARY_FILES = ".*.draft"
_COPY_BLOCK_SIZE = 1 << 22
_RUN_ENTRIES = frozenset(
    {"run.json", "config.toml", "metrics.jsonl", "dropped.jsonl", "stages", "tensorboard", ".lock"}
)
# gcsfs takes *?[ for patterns, even when it deletes; Orbax cuts a name at # and resolves dots.
_BUCKET_DIRECTORY = re.compile(r"gs://[\w.-]+(/+(?!\.\.?(/|$))[^/*?\[#]+)+/*")


def is_in_bucket(location: Location) -> bool:
    return "://" in str(location)


@contextmanager
def _open_bucket(path: Path) -> Iterator[Any]:
    """Yield the gcsfs file system of `path`, and convert its errors to a one-line OSError."""
    from etils.epath.backend import fsspec_backend

    try:
        yield fsspec_backend.fs(path)
    except FileNotFoundError as error:
        raise FileNotFoundError(f"cannot use {path}: there is no such bucket") from error
    except Exception as error:
        cause = " ".join(str(error).split())
        if getattr(error, "code", None) == 401:
            cause += "; sign in with `gcloud auth application-default login`"
        raise OSError(f"cannot use {path}: {cause}") from error


def locate(location: Location) -> Path:
    """Return an absolute path. A bucket path supports its own methods, but not `os` functions."""
    name = os.fspath(location)
    if name.startswith("gs:/") and not is_in_bucket(name):
        raise UserError(f"{name} lacks a slash; give gs://... as a string, since Path drops one")
    if not is_in_bucket(name):
        return Path(name).expanduser().resolve()
    if not _BUCKET_DIRECTORY.fullmatch(name):
        raise UserError(
            f"{name}: a run is a local directory, or gs://BUCKET/PATH without * ? [ # or .."
        )
    os.environ.setdefault("EPATH_USE_TF", "0")  # or installing TensorFlow would replace gcsfs
    from etils import epath  # here, since few runs need it

    # gcsfs logs a traceback for each failure that it also raises.
    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)
    path = cast(Path, epath.Path(name))
    with _open_bucket(path) as bucket:
        # TensorStore and other processes write there too, so listings must not be cached.
        bucket.dircache.use_listings_cache = False
        bucket.invalidate_cache()
        path.exists()  # A lack of access shows here, where it is explained.
    return path


def list_children(directory: Path) -> list[Path]:
    """Return the sorted entries, without the self-named marker that the Cloud console creates."""
    return sorted(
        path for path in directory.iterdir() if path.name != directory.name or path.exists()
    )


def digest(inputs: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(inputs, order="deterministic")).hexdigest()


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that atomically replaces `path` once it is complete."""
    if is_in_bucket(path):
        with tempfile.NamedTemporaryFile(delete_on_close=False) as local_file:
            yield cast(BinaryIO, local_file)
            local_file.close()  # Windows cannot reopen a temporary file that is open.
            # If interrupted, `path.open` would store a partial file.
            with _open_bucket(path) as bucket:
                bucket.put_file(local_file.name, str(path))
        return
    temporary = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno and error.filename is None:  # as when the disk is full
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with open_atomically(path) as file:
        file.write(content)


def copy(source: Path, target: Path) -> None:
    """Copy a file or directory, subdirectories first, so that a commit marker follows its data."""
    if source.is_dir():
        for child in sorted(list_children(source), key=lambda path: not path.is_dir()):
            copy(child, target / child.name)
        return
    if not is_in_bucket(target):
        target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as source_file, open_atomically(target) as target_file:
        shutil.copyfileobj(source_file, target_file, _COPY_BLOCK_SIZE)


def remove_directory(directory: Path) -> None:
    if directory.exists():
        cast(Any, directory).rmtree() if is_in_bucket(directory) else shutil.rmtree(directory)


def check_output_path(path: Location, inputs: Iterable[Location] = ()) -> None:
    """Raise `UserError` if writing `path` would destroy an input, a run or a read-only file.

    `inputs` are the files that the command reads. They are compared by identity, so symbolic and
    hard links to them are refused too. A new file beside a run's own files is allowed.
    """
    resolved = locate(path) if is_in_bucket(path) else Path(path).resolve()
    for entry in resolved, *resolved.parents:
        if entry.name.casefold() in _RUN_ENTRIES and (entry.parent / "run.json").is_file():
            raise UserError(
                f"cannot write {path}: it belongs to the run in {entry.parent}; choose another path"
            )
    if is_in_bucket(path) or not resolved.is_file():
        return
    for input_path in inputs:
        if Path(input_path).exists() and resolved.samefile(input_path):
            raise UserError(
                f"cannot write {path}: it is the input {input_path}; choose another path"
            )
    # An atomic rename ignores the file's permissions, and `os.access` always passes for root.
    if not (resolved.stat().st_mode & 0o222 and os.access(resolved, os.W_OK)):
        raise UserError(f"cannot write {path}: it is read-only; choose another path")
