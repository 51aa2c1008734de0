"""Load a model by hub name or directory, without executing its code or loading a pickle."""

import glob
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import huggingface_hub
import jax
import numpy as np
import safetensors
import tokenizers
from huggingface_hub import constants as hub_constants
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils import disable_progress_bars

from sst_jax import runtime
from sst_jax.errors import UnavailableError, UserError
from sst_jax.pretrained.families import FAMILIES
from sst_jax.pretrained.model import Pretrained
from sst_jax.store.identity import REVISION, External
from sst_jax.store.record import CONFIG, RECORD, get_stage_directory, read_record
from sst_jax.terminal import log_message

WEIGHTS = "model*.safetensors"
DIGEST_PREFIX = "sha256:"
"""Starts the revision of a local directory."""
_FILES = [WEIGHTS, "config.json", "tokenizer*.json", "vocab.*", "merges.txt", "chat_template.jinja"]
_GPT2_SPLIT_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
# The hub's HTTP client passes its timeout to poll(), which takes 32-bit milliseconds.
_MAX_TIMEOUT_SECONDS = 2**31 // 1000


@contextmanager
def _use_hub(name: str, revision: str) -> Iterator[None]:
    """Limit the hub client's timeout, and convert its errors about `name` to `UserError`."""
    # Behind a caching proxy, this environment variable is often set to an unlimited value.
    hub_constants.HF_HUB_ETAG_TIMEOUT = min(hub_constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    try:
        yield
    except hub_errors.RevisionNotFoundError:
        raise UserError(f"{name} has no revision {revision!r}") from None
    except hub_errors.HFValidationError, hub_errors.RepositoryNotFoundError:
        raise UserError(
            f"{name!r} is neither a directory nor a hub model that you can read"
        ) from None
    except (OSError, hub_errors.HTTPError) as error:
        raise UnavailableError(
            f"{name} is neither a directory nor a cached hub model, and could not be downloaded"
        ) from error


def _download_snapshot(
    name: str, revision: str, patterns: list[str], *, log_size: bool = False, offline: bool = False
) -> Path:
    download = partial(
        huggingface_hub.snapshot_download,
        name,
        revision=revision or None,
        allow_patterns=patterns,
        local_files_only=offline,
    )
    if not log_size:
        return Path(download())
    size = 0
    # Without a network the dry run fails, and the cache may still have the model.
    with disable_progress_bars(), suppress(OSError, hub_errors.HTTPError):
        files: Any = download(dry_run=True)
        size = sum(file.file_size for file in files if file.will_download)
    if size:
        log_message(f"downloading {size / 1e6:,.1f} MB of {name} to {hub_constants.HF_HUB_CACHE}")
    with nullcontext() if size else disable_progress_bars():
        return Path(download())


def _is_reachable(name: str) -> bool:
    """Return whether the hub responds in time. `snapshot_download` would wait with no timeout."""
    try:
        with suppress(hub_errors.HfHubHTTPError):  # An error status is a response.
            huggingface_hub.HfApi().model_info(name, timeout=hub_constants.HF_HUB_ETAG_TIMEOUT)
    except OSError, hub_errors.HTTPError:
        return False
    return True


def download_run(name: str) -> Path:
    """Return a snapshot of the run OWNER/NAME[@REVISION], with the files that its record lists."""
    name, _, revision = name.partition("@")
    with _use_hub(name, revision):
        download = partial(_download_snapshot, name, offline=not _is_reachable(name))
        with disable_progress_bars():
            directory = download(revision, [RECORD, CONFIG])
        if not ((directory / RECORD).is_file() and (directory / CONFIG).is_file()):
            raise UserError(
                f"{name} is not a directory, and the hub model of that name is not an sst-jax "
                f"export: it lacks {RECORD} or {CONFIG}"
            )
        commit = directory.name
        log_message(f"Using {name}@{commit[:8]} from the Hugging Face hub")
        # `read_record` rejects a path that leaves its stage's directory.
        patterns = [
            glob.escape((get_stage_directory(Path(), stage) / file).as_posix())
            for stage, stage_record in read_record(directory).stages.items()
            for file in stage_record.files
        ]
        # By commit, since a branch may have moved after the first download.
        return download(commit, patterns, log_size=True)


def find_model(name: str, *, log_size: bool = False) -> tuple[Path, str]:
    """Return the model's directory, and a signature that identifies its revision.

    `name` is a directory, a hub name, or NAME@REVISION.
    """
    if (directory := Path(name).expanduser()).is_dir():
        digest = hashlib.sha256()
        for path in sorted(path for pattern in _FILES for path in directory.glob(pattern)):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return directory, f"{directory.resolve().name}@{DIGEST_PREFIX}{digest.hexdigest()[:8]}"
    name, _, revision = name.partition("@")
    with _use_hub(name, revision):
        directory = _download_snapshot(name, revision, _FILES, log_size=log_size)
    return directory, f"{name}@{directory.name[:8]}"


_find_hub_model = cache(partial(find_model, log_size=True))


def find_cached_model(name: str) -> tuple[Path, str]:
    """Like `find_model`, but query the hub once. A directory may change, so it is hashed again."""
    return (find_model if Path(name).expanduser().is_dir() else _find_hub_model)(name)


def get_revision(name: str) -> External:
    """Return the revision of model `name` for a `StageSpec`, or nothing if `name` is empty."""
    if not name:
        return {}
    try:
        _, signature = find_cached_model(name)
    except UserError:  # A run that has finished with the model no longer needs it.
        return {REVISION: None}
    return {REVISION: signature.rpartition("@")[2]}


def _load_tokenizer(directory: Path) -> tokenizers.Tokenizer:
    """Load tokenizer.json, or build the tokenizer from an older model's vocabulary files."""
    if (directory / "tokenizer.json").exists():
        return tokenizers.Tokenizer.from_file(directory / "tokenizer.json")
    if (directory / "vocab.txt").exists():
        options = json.loads((directory / "tokenizer_config.json").read_bytes())
        tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(directory / "vocab.txt"))
        lowercase = options.get("do_lower_case", True)
        tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(lowercase=lowercase)
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        return tokenizer
    pieces = tokenizers.models.BPE(
        directory / "vocab.json", directory / "merges.txt", byte_level=True
    )
    tokenizer = tokenizers.Tokenizer(pieces)
    pattern = tokenizers.Regex(_GPT2_SPLIT_PATTERN)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Split(pattern, "isolated")
    return tokenizer


def _load_model(name: str, directory: Path, signature: str, layer_count: int | None) -> Pretrained:
    config = json.loads((directory / "config.json").read_bytes())
    if (family := FAMILIES.get(config["model_type"])) is None:
        raise UserError(f"its type is {config['model_type']}, not one of: {', '.join(FAMILIES)}")
    for option, value in family.required_options.items():
        if config.get(option, value) != value:
            raise UserError(f"its {option} is not {value}")
    network = family.build_network(config)
    if layer_count is not None:
        if layer_count > network.depth:
            raise UserError(f"it has {network.depth} layers, so no layer {layer_count}")
        network = network.clone(depth=layer_count)
    files = [safetensors.safe_open(path, "numpy") for path in directory.glob(WEIGHTS)]
    if not files:
        raise UserError("it has no model.safetensors")
    tensor_locations = {
        key.removeprefix(family.prefix): (file, key)
        for file in files
        for key in file.keys()  # noqa: SIM118
    }

    def read_tensor(key: str) -> np.ndarray:
        file, full_key = tensor_locations[key]
        return file.get_tensor(full_key).astype(np.float32, copy=False)

    try:
        tokenizer = _load_tokenizer(directory).compile()
    except (ValueError, OSError) as error:
        raise UserError(f"its tokenizer files are missing or corrupt: {error}") from error
    special_ids = [tokenizer.get_vocab()[token] for token in family.special_tokens]
    params = jax.device_put(family.read_params(network, read_tensor))
    return Pretrained(name, signature, network, params, tokenizer, special_ids)


def load_pretrained(name: str, layer_count: int | None = None) -> Pretrained:
    """Load a GPT-2, BERT, DistilBERT or RoBERTa, truncated to its first `layer_count` layers."""
    runtime.configure_jax()
    directory, signature = find_model(name)
    # For an incomplete cached model, `UnavailableError` skips only the metrics that need it.
    error_type = UserError if Path(name).expanduser().is_dir() else UnavailableError
    try:
        return _load_model(name, directory, signature, layer_count)
    except KeyError as error:
        raise error_type(f"cannot load {name}: {error} is missing or not supported") from error
    except (ValueError, OSError, safetensors.SafetensorError) as error:
        raise error_type(f"cannot load {name}: {error}") from error
