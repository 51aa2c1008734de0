"""A copy of a run with only what rewriting needs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from sst_jax import methods
from sst_jax.config import Config, flatten
from sst_jax.configure import override, run_config
from sst_jax.errors import UserError
from sst_jax.model_card import MODEL_CARD, format_model_card
from sst_jax.model_names import HUB_NAME, resolve_model
from sst_jax.store.files import (
    Location,
    check_output_path,
    checksum,
    copy,
    locate,
    remove_directory,
    write_atomically,
)
from sst_jax.store.identity import REVISION, Identity, StageRecord
from sst_jax.store.language import STYLE_MARKS, WINDOW
from sst_jax.store.record import (
    CONFIG,
    Record,
    Stage,
    check_vacant,
    get_stage_directory,
    read_record,
    require_stage,
    write_record,
)
from sst_jax.store.weights import (
    FROZEN,
    WEIGHTS,
    check_shapes,
    compress_weights,
    get_weights_name,
    load_weights,
    save_weights,
)

type StoredDtype = Literal["float16", "int8"] | None


def export(run: Location, out: Location, half: bool = False, int8: bool = False) -> None:
    """Write the model in `run` to the new directory `out`, for `load` and `init_from`.

    It leaves out the corpus's sentences, checkpoints, logs, and the paths that the run read, and
    adds a model card. `run` is any name that `load` takes. `half` stores the weights in float16,
    and `int8` also stores their large matrices in 8 bits.
    """
    if (source := resolve_model(run).directory) is None:
        raise UserError(f"the model {run} has no trained weights to export")
    _write_export(source, locate(out), {}, "int8" if int8 else "float16" if half else None)


def export_with_params(
    run_directory: Location, output_directory: Location, params_by_stage: Mapping[str, Any]
) -> None:
    """Like `export`, but replace the weights of each stage in `params_by_stage`.

    Each tree must have the paths and shapes of that stage's `weights.safetensors`. The replaced
    stages get new identities, so `reuse` never takes them for the trained ones.
    """
    _write_export(locate(run_directory), locate(output_directory), params_by_stage, None)


def remove_run_paths(config: Config) -> Config:
    """Return `config` without the paths of its corpus and of its parent run."""
    is_public = config.data == "synthetic" or config.data.startswith("tfds:")
    public_data = config.data.partition("@")[0] if is_public else ""
    return override(config, {"data": public_data, config.parent_field: ""})


def _remove_pretrained_paths(config: Config, run: Record, stages: dict[str, Stage]) -> Config:
    """Reduce each local pretrained model's path to its name, and clear it from `stages`."""
    from sst_jax.pretrained.hub import DIGEST_PREFIX  # deferred: slow to import

    for setting in config.names_pretrained, *config.training_model_fields:
        if not (path := flatten(config).get(setting)):
            continue
        identities = {name: stage.identity for name, stage in run.stages.items()}
        readers = {name: x for name, x in identities.items() if path in x.settings.values()}
        # A relative path can look like a hub name, but its recorded revision is a digest.
        revisions = (str(identity.external.get(REVISION)) for identity in readers.values())
        if not HUB_NAME.fullmatch(path) or any(x.startswith(DIGEST_PREFIX) for x in revisions):
            config = override(config, {setting: Path(path).name})
            for name in readers.keys() & stages.keys():
                record = replace(stages[name].record, identity=Identity())
                stages[name] = stages[name]._replace(record=record)
    return config


def _check_params(stages: Mapping[str, Stage], name: str, params: Any) -> None:
    names = [x.name for x in stages.values() if get_weights_name(x.directory) in x.record.files]
    if name not in names:
        raise UserError(f"cannot replace the weights of {name!r}; choose from: {', '.join(names)}")
    check_shapes(name, params, load_weights(stages[name].directory))


def _copy_stage(stage: Stage, directory: Path, params: Any, dtype: StoredDtype) -> StageRecord:
    files, weights = stage.record.files, get_weights_name(directory)
    for file in files:
        copy(stage.directory / file, directory / file)
    if params is not None:
        save_weights(directory, params)
    elif dtype and weights in files:
        for file in files.keys() & {weights, FROZEN}:
            # PEFT could not read an adapter in int8.
            compress_weights(directory / file, dtype == "int8" and weights == WEIGHTS)
    else:
        return stage.record
    return StageRecord.from_files({file: checksum(directory / file) for file in files})


def _write_export(
    source: Path, target: Path, params_by_stage: Mapping[str, Any], dtype: StoredDtype
) -> None:
    record, config = read_record(source), run_config(source)
    check_output_path(target)
    check_vacant(target)
    names = ("tokenizer", *methods.get_method(config).rewriter.list_stages(source, config))
    stages = {name: require_stage(source, name) for name in names}
    for name, params in params_by_stage.items():
        _check_params(stages, name, params)
    tokens = require_stage(source, "tokens", [WINDOW])
    text_files = {n: sha for n, sha in tokens.record.files.items() if n in (WINDOW, STYLE_MARKS)}
    stages["tokens"] = tokens._replace(record=StageRecord.from_files(text_files))
    config = _remove_pretrained_paths(remove_run_paths(config), record, stages)
    try:
        records = {
            # The classifier is small, and its key prevents it from judging its own model.
            name: _copy_stage(
                stage,
                get_stage_directory(target, name),
                params_by_stage.get(name),
                None if name == "classifier" else dtype,
            )
            for name, stage in stages.items()
        }
        write_atomically(target / CONFIG, msgspec.toml.encode(config))
        write_atomically(target / MODEL_CARD, format_model_card(config, record).encode())
        write_record(target, replace(record, stages=records, started={}, exported=True))
    except BaseException:  # Partial output would make the next attempt refuse the directory.
        remove_directory(target / "stages")
        for file in CONFIG, MODEL_CARD:
            (target / file).unlink(missing_ok=True)
        raise
