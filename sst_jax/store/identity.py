"""The identity of a stage: its declared inputs, and their record in `run.json`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from sst_jax.store.files import digest

DTYPE, REVISION, VERSION, EARLIER_BUDGETS = "dtype", "revision", "version", "earlier_budgets"
_PROBE_TOLERANCE = 1e-4

type External = dict[str, str | list[float] | None]


class StageSpec(msgspec.Struct, frozen=True):
    """Everything that a stage's result depends on."""

    settings: Mapping[str, Any]
    """JSON values by dotted name."""
    parents: Sequence[str] = ()
    """The names of the finished stages that it reads."""
    external: External = {}
    """What the config does not determine: the dtype, a pretrained model's revision, and each
    plugin's probe values. None means unknown."""
    version: int = 1
    """Increment it when a change of code gives another result for the same inputs."""

    def resolve(self, stages: Mapping[str, StageRecord]) -> Identity:
        """Return the identity of this stage in a run that has finished `stages`."""
        settings = msgspec.json.decode(msgspec.json.encode(self.settings))  # Tuples become lists.
        parents = {name: stages[name].key for name in self.parents}
        return Identity(self.version, settings, parents, self.external)


class Identity(msgspec.Struct, frozen=True, omit_defaults=True):
    """A `StageSpec` with the key of each parent. Version 0 is an identity that matches no spec."""

    version: int = 0
    settings: dict[str, Any] = {}
    parents: dict[str, str] = {}
    external: External = {}

    def find_differences(self, expected: Identity) -> dict[str, str]:
        """Return a description of each field that differs from `expected`, by field name."""
        differences = describe_changes(
            {VERSION: self.version, **self.settings},
            {VERSION: expected.version, **expected.settings},
        )
        for name in sorted(self.parents | expected.parents):
            if self.parents.get(name) != expected.parents.get(name):
                differences[f"parents.{name}"] = f"its parent stage {name} has changed"
        for name, new in expected.external.items():
            if (old := self.external.get(name)) is None or new is None:
                continue
            if isinstance(old, str) or isinstance(new, str):
                differences |= describe_changes({name: old}, {name: new})
            elif not _is_close(old, new):
                differences[name] = f"the code that is registered for {name} has changed"
        return differences


def _is_close(first: list[float], second: list[float]) -> bool:
    """Compare with a tolerance, since rounding differs between devices and JAX versions."""
    return len(first) == len(second) and (
        math.dist(first, second) <= _PROBE_TOLERANCE * math.hypot(*first)
    )


def describe_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    """Return a description of each key whose value in `new` differs from that in `old`."""
    return {
        key: f"{key} is {old.get(key, 'unset')} there, not {new.get(key, 'unset')}"
        for key in {**new, **old}
        if old.get(key) != new.get(key)
    }


class StageRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """A finished stage's entry in `run.json`."""

    key: str
    """The digest of the stage's name and `identity`, or of `files`."""
    identity: Identity
    files: dict[str, str]
    """The SHA-256 of each output file."""
    format1_key: str = ""
    """Its key before migration, which older exports and sweep directories refer to."""

    @classmethod
    def from_identity(cls, name: str, identity: Identity, files: dict[str, str]) -> Self:
        # Tokenizers with different settings are often identical, and can then share later stages.
        return cls(digest(files if name == "tokenizer" else [name, identity]), identity, files)

    @classmethod
    def from_files(cls, files: dict[str, str]) -> Self:
        """Return the record of a stage that was inherited or modified, not built from a spec."""
        return cls(digest(files), Identity(), files)

    def complete_external(self, external: External) -> Self:
        """Return a copy whose unknown external values are those in `external`."""
        known = {name: value for name, value in self.identity.external.items() if value}
        return replace(self, identity=replace(self.identity, external=external | known))
