"""A finished run, opened for rewriting."""

import copy
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from sst_jax.errors import UserError
from sst_jax.store.language import load_language
from sst_jax.store.record import Stage, find_stage, read_record, require_stage
from sst_jax.store.weights import check_shapes, load_weights
from sst_jax.text.processor import TextProcessor


class LoadedRun:
    """Reads each stage of `directory` once, and holds the parameters that have been loaded."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.record = directory, read_record(directory)
        self.params: dict[str, Any] = {}
        """By stage name: every tree that `load_params` has returned."""
        self.replaced_stages = frozenset[str]()
        self._stages: dict[str, Stage] = {}

    @functools.cached_property
    def processor(self) -> TextProcessor:
        return load_language(self.directory)

    @property
    def sizes(self) -> tuple[int, int]:
        """The vocabulary size and the style count."""
        return self.processor.tokenizer.vocab_size, len(self.record.styles)

    def has_stage(self, name: str) -> bool:
        if name not in self._stages and (stage := find_stage(self.directory, name)):
            self._stages[name] = stage
        return name in self._stages

    def get_stage_directory(self, name: str) -> Path:
        """Return the directory of the finished stage `name`, after verifying its checksums."""
        if name not in self._stages:
            self._stages[name] = require_stage(self.directory, name)
        return self._stages[name].directory

    def load_params(self, name: str) -> Any:
        """Return the parameters of stage `name` on the device, or those that replace them."""
        if name not in self.params:
            self.params[name] = jax.device_put(load_weights(self.get_stage_directory(name)))
        return self.params[name]

    def check_unchanged(self) -> None:
        """Raise `UserError` if the directory no longer holds the stages that were loaded."""
        loaded, current = self.record.stages, read_record(self.directory).stages
        for name in "tokenizer", *self._stages:
            if name in loaded and (
                name not in current or current[name].files != loaded[name].files
            ):
                raise UserError(
                    f"the {name} stage of {self.directory} has changed since it was loaded; load "
                    "the run again, and pass your parameters to its replace_params"
                )

    def replace_params(self, params_by_stage: Mapping[str, Any]) -> Self:
        """Return a copy whose `load_params` gives the trees in `params_by_stage`."""
        is_mapping = isinstance(params_by_stage, Mapping)
        names = list(params_by_stage) if is_mapping else [type(params_by_stage).__name__]
        if not is_mapping or (names := [name for name in names if name not in self.params]):
            raise UserError(
                f"expected a dict from stage names to parameters, but found {names[0]!r}; "
                f"this model's stages are: {', '.join(self.params)}"
            )
        self.check_unchanged()
        run = copy.copy(self)
        run.params = dict(self.params)
        run.replaced_stages = self.replaced_stages.union(params_by_stage)
        for name, params in params_by_stage.items():
            check_shapes(name, params, self.params[name])
            expected = flatten_dict(self.params[name], sep="/")
            # Copies, since the caller may go on to donate or overwrite its arrays.
            arrays = {
                path: np.array(array, expected[path].dtype)
                for path, array in flatten_dict(params, sep="/").items()
            }
            run.params[name] = jax.device_put(unflatten_dict(arrays, sep="/"))
        return run
