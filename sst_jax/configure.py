"""From a preset's name, a TOML file and overrides to a checked config."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_type_hints

import msgspec

from sst_jax.config import OPEN_TABLE, Config, Settings, convert_setting, flatten, get_legacy_values
from sst_jax.data.lines import read_lines
from sst_jax.errors import UserError
from sst_jax.methods import METHODS
from sst_jax.store.record import CONFIG, Origin, is_run, read_config_table, read_record

# A wheel installs the checkout's configs/ directory as sst_jax/presets.
_PRESET_DIRECTORY = Path(__file__).parent / "presets"
if not _PRESET_DIRECTORY.is_dir():
    _PRESET_DIRECTORY = Path(__file__).parent.parent / "configs"
_FILES = {path.stem: path for path in sorted(_PRESET_DIRECTORY.glob("*.toml"))}
SWEEPS = {name: path for name, path in _FILES.items() if b"\n[sweep" in path.read_bytes()}
PRESETS = {name: path for name, path in _FILES.items() if name not in SWEEPS}


def override[Section: Settings](
    settings: Section, changes: Mapping[str, Any], error_prefix: str = ""
) -> Section:
    """A copy with `changes`, given as nested tables or by dotted names, and checked.

    The value None removes a setting of `OPEN_TABLE`.
    """
    known, nested = flatten(settings), dict[str, Any]()
    changes = flatten(dict(changes), keep_empty=True)
    # An inherited `batch_tokens` would take precedence over a given `batch_size`.
    resets = {
        name: 0
        for name in known
        if name.endswith("batch_tokens") and name.removesuffix("tokens") + "size" in changes
    }
    for name, value in (known | resets | changes).items():
        if name == "method" and known.get(name, value) != value:
            raise UserError(
                f"{error_prefix}cannot change the method from {known[name]} to {value}, which "
                "has other settings; start from one of its own presets"
            )
        if name.startswith(f"{OPEN_TABLE}.") and hasattr(settings, "style_loss"):
            if name.count(".") < 3:
                raise UserError(f"{error_prefix}{name} is a table of settings; set {name}.weight")
            if value is None:
                continue
        elif value == {}:
            continue
        elif name not in known:
            section = name.rpartition(".")[0]
            depth = section.count(".") + 1 if section else 0
            siblings = sorted(
                {
                    key.split(".")[depth]
                    for key in known
                    if key.startswith(section + "." * bool(depth))
                }
            )
            hint = f"; the settings there are: {', '.join(siblings)}" if siblings else ""
            raise UserError(f"{error_prefix}unknown setting {name!r}{hint}")
        *sections, key = name.split(".")
        table = nested
        for section in sections:
            table = table.setdefault(section, {})
        table[key] = value
    return convert_setting(nested, type(settings), error_prefix=error_prefix)


def _make_default_config(table: Mapping[str, Any], path: Path) -> Config:
    if (method := str(table.get("method", "sst"))) not in METHODS:
        raise UserError(f"{path}: method is {method!r}, and not one of: {', '.join(METHODS)}")
    return METHODS[method].config_class()


def load_config(name: str | Path) -> Config:
    """A preset or a TOML file. Its key `extends` names another to start from."""
    config, sweep = load_with_sweep(name)
    if sweep is not None:
        raise UserError(f"{name} has a [sweep] table; run it with sst-jax sweep")
    return config


def _complete_saved_table(table: Any, section: type[Settings], path: Path, prefix: str = "") -> Any:
    """Give each absent `Added` field its legacy value, and refuse any other absent field."""
    if not isinstance(table, dict):
        return table
    table = msgspec.to_builtins(get_legacy_values(section)) | table
    field_types = get_type_hints(section)  # Without `Annotated`, which marks an added section.
    for field in msgspec.structs.fields(section):
        name, field_type = prefix + field.name, field_types[field.name]
        if field.name not in table:
            raise UserError(
                f"{path} lacks the setting {name}; restore the file or, if you added that "
                "field to the code, annotate it with sst_jax.config.Added"
            )
        if isinstance(field_type, type) and issubclass(field_type, Settings):
            table[field.name] = _complete_saved_table(
                table[field.name], field_type, path, f"{name}."
            )
    return table


def run_config(run: Path) -> Config:
    """Return the config that is saved in `run`. No value comes from today's defaults."""
    table, path = read_config_table(run), run / CONFIG
    config_type = type(_make_default_config(table, path))
    table = _complete_saved_table(table, config_type, path)
    return convert_setting(table, config_type, error_prefix=f"{path}: ")


def find_changed_defaults(run: Path, config: Config, origin: Origin) -> dict[str, Any]:
    """Return the value in `run` of each setting that differs only because its default changed.

    The value is None for each setting of a term that the preset has gained since.
    """
    if not (is_run(run) and (run / CONFIG).exists()):
        return {}
    record, saved, current = read_record(run), flatten(run_config(run)), flatten(config)
    saved_origin = record.get_origin(saved, origin.preset)
    if (saved["method"], saved_origin.preset) != (current["method"], origin.preset):
        return {}
    # `data` and the parent run are saved as absolute paths.
    chosen = saved_origin.explicit | origin.explicit | {"data", config.parent_field}
    names = [name for name in saved | current if name not in chosen]
    return {name: saved.get(name) for name in names if saved.get(name) != current.get(name)}


def _read_tables(name: str | Path, chain: tuple[Path, ...] = ()) -> dict[Path, dict[str, Any]]:
    """Return the table of each file in the `extends` chain of `name`, the base first."""
    path = _FILES.get(name) if isinstance(name, str) else None
    path = path or (chain[-1].parent / name if chain else Path(name))
    if not path.is_file():
        raise UserError(
            f"{str(name)!r} is neither a file nor a preset; the presets are: {', '.join(PRESETS)}; "
            f"the sweeps are: {', '.join(SWEEPS)}"
        )
    if path.resolve() in chain:
        raise UserError(f"{path} extends itself")
    try:
        table = tomllib.loads("\n".join(read_lines(path)))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}") from None
    if "extends" not in table:
        return {path: table}
    return _read_tables(str(table.pop("extends")), (*chain, path.resolve())) | {path: table}


def load_with_sweep(name: str | Path) -> tuple[Config, Any]:
    """Return the config, and the nearest `sweep` table in its `extends` chain, or None."""
    tables, sweep = _read_tables(name), None
    base_path = next(iter(tables))
    config = _make_default_config(tables[base_path], base_path)
    for path, table in tables.items():
        sweep = table.pop("sweep", sweep)
        config = override(config, table, f"{path}: ")
    return config, sweep


def read_origin(name: str | Path, overrides: Mapping[str, Any]) -> Origin:
    """Return the preset that `name` extends, and the settings that the user gives on top of it."""
    preset, explicit = "", set(flatten(dict(overrides)))
    for path, table in _read_tables(name).items():
        if path.resolve().parent == _PRESET_DIRECTORY.resolve() and path.stem in _FILES:
            preset = path.stem
        else:
            explicit.update(flatten({key: table[key] for key in table if key != "sweep"}))
    return Origin(preset, frozenset(explicit))
