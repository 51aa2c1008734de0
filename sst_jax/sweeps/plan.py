"""From a sweep file to its cells. Nothing here imports JAX."""

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from sst_jax.config import OPEN_TABLE, Config, Settings, Size, flatten
from sst_jax.configure import find_changed_defaults, load_with_sweep, override, read_origin
from sst_jax.errors import UserError
from sst_jax.evaluation.config import EvaluationConfig
from sst_jax.store.record import Origin
from sst_jax.sweeps.rows import RowPlan, plan_rows

MAX_CELL_COUNT = 10_000
Axes = dict[str, Any]


class SweepConfig(Settings, frozen=True):
    """The [sweep] table, but for its grids."""

    split: Literal["dev", "test"] = "dev"
    """The sentences to score. Choose settings on dev; only test has references."""
    sentences: Size = 1000
    """The most sources to take from it."""
    baseline: str = ""
    """The label of the row to test the others against; the first row by default."""
    evaluation: EvaluationConfig = EvaluationConfig(metrics="basic")


class Grid(NamedTuple):
    label: str
    axes: Axes


class Cell(NamedTuple):
    grid: int
    """Which of the file's grids it comes from."""
    grid_label: str
    every_settings: dict[str, Any]
    """The part of `settings` that comes from [sweep.every]."""
    settings: dict[str, Any]
    """The values that the sweep gives it, by dotted name."""
    config: Config
    trained_as: Config
    """With the file's decode-time settings, so that cells which differ only there share a run."""


class Plan(NamedTuple):
    cells: list[Cell]
    rows: list[RowPlan]
    config: SweepConfig
    origin: Origin


def _parse_axes(table: Any, error_prefix: str) -> Axes:
    if not isinstance(table, dict):
        raise UserError(f"{error_prefix}a grid is a table of settings, each with a list of values")
    axes = flatten(table)
    for name, values in axes.items():
        if not isinstance(values, list) or not values:
            raise UserError(
                f"{error_prefix}{name} needs a list of one or more values, not {values!r}"
            )
    return axes


def _parse_grid(table: Any, error_prefix: str) -> Grid:
    label = table.pop("label", "") if isinstance(table, dict) else ""
    if not isinstance(label, str):
        raise UserError(f"{error_prefix}a grid's label is one string, not {label!r}")
    return Grid(label.strip(), _parse_axes(table, error_prefix))


def _merge_settings(names: list[str], values: tuple[Any, ...], error_prefix: str) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for axis in zip(names, values, strict=True):
        # An empty table of a term is kept, so that `override` reports its missing weight.
        axis_settings = {
            name: value
            for name, value in flatten(dict([axis]), keep_empty=True).items()
            if value != {} or name.startswith(f"{OPEN_TABLE}.")
        }
        if duplicates := axis_settings.keys() & settings.keys():
            raise UserError(f"{error_prefix}{min(duplicates)} is set twice for one cell")
        settings |= axis_settings
    return settings


def _make_training_config(config: Config, base: Config, error_prefix: str) -> Config:
    trained_as = msgspec.structs.replace(config, transfer=base.transfer)
    try:
        trained_as.check_transfer(config.transfer)
    except UserError as error:
        raise UserError(f"{error_prefix}{error}, set in this file outside [sweep]") from None
    return trained_as


def _make_cells(
    base: Config, changes: Mapping[str, Any], every: Axes, grids: list[Grid], error_prefix: str
) -> list[Cell]:
    changed, cells = override(base, changes), dict[tuple[int, str], Cell]()
    # Seeds vary slowest, so that a sweep which is cut short has every setting once.
    for outer in itertools.product(*every.values()):
        every_settings = _merge_settings(list(every), outer, error_prefix)
        for grid_index, (label, grid) in enumerate(grids):
            for inner in itertools.product(*grid.values()):
                settings = _merge_settings([*grid, *every], inner + outer, error_prefix)
                config = override(changed, settings, error_prefix)
                trained_as = _make_training_config(config, base, error_prefix)
                cell = Cell(grid_index, label, every_settings, settings, config, trained_as)
                cells.setdefault((grid_index, repr(config)), cell)
                if len(cells) > MAX_CELL_COUNT:
                    raise UserError(
                        f"{error_prefix}a sweep can have at most {MAX_CELL_COUNT:,} cells"
                    )
    return list(cells.values())


def read_sweep(name: str | Path) -> tuple[Config, SweepConfig, Axes, list[Grid]]:
    """The base config, the sweep's own settings, the axes of every grid, and the grids."""
    base, table = load_with_sweep(name)
    error_prefix = f"{name}: "
    if not isinstance(table, dict) or not table.keys() & {"grid", "every"}:
        raise UserError(
            f"{error_prefix}a sweep needs a [[sweep.grid]] table of settings and their values"
        )
    every, grids = _parse_axes(table.pop("every", {}), error_prefix), table.pop("grid", None) or {}
    grids = [_parse_grid(g, error_prefix) for g in (grids if isinstance(grids, list) else [grids])]
    return base, override(SweepConfig(), table, f"{error_prefix}in [sweep], "), every, grids


def load_plan(name: str | Path, overrides: Mapping[str, Any], runs: Iterable[Path] = ()) -> Plan:
    """`overrides` change the base config, or with names that start "sweep." that table.

    All cells keep the defaults that the sweep's existing `runs` had, so that they stay comparable.
    """
    base, config, every, grids = read_sweep(name)
    changes = flatten(dict(overrides))
    sweep_changes = {
        k.removeprefix("sweep."): changes.pop(k) for k in list(changes) if k.startswith("sweep.")
    }
    config = override(config, sweep_changes)
    config.evaluation.check()
    origin = read_origin(name, changes)
    for run in runs:
        base = override(base, flatten(base) | find_changed_defaults(run, base, origin))
    cells = _make_cells(base, changes, every, grids, f"{name}: ")
    if swept := [key for key in changes if all(key in cell.settings for cell in cells)]:
        raise UserError(f"{swept[0]} is set by every cell of {name}; change its values in the file")
    return Plan(cells, plan_rows(cells, config.baseline), config, origin)
