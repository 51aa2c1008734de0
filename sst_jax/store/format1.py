"""Migration of `run.json` from format 1, which stored only a digest of each stage's inputs.

It derives each stage's identity from the saved config, in memory. The tables here describe
format 1 as it was released, so they do not follow later changes to the methods.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from sst_jax.config import flatten, select_settings
from sst_jax.store.files import digest
from sst_jax.store.identity import (
    DTYPE,
    EARLIER_BUDGETS,
    REVISION,
    External,
    Identity,
    StageRecord,
    StageSpec,
)

_DEFAULTS = Path(__file__).with_name("format1_defaults.json")
_TEACHER_STAGES = "teacher-tokenizer", "teacher-tokens", "teacher-second-pairs"
_ROUND_FIELDS = "sentences", "search", "keep", "keep_reversed", "train"


class _Stage(msgspec.Struct):
    key: str
    files: dict[str, str]


class _Record(msgspec.Struct):
    corpus: str
    stages: dict[str, _Stage]
    earlier_budgets: list[list[float]] = []
    exported: bool = False


def get_preset_defaults(method: str, preset: str) -> dict[str, Any]:
    """Return the flattened settings that `preset`, or else `method`, had in format 1."""
    defaults = json.loads(_DEFAULTS.read_bytes())
    flat = defaults["methods"].get(method, {}) | defaults["presets"].get(preset, {})
    return {key: tuple(value) if isinstance(value, list) else value for key, value in flat.items()}


def migrate_config(table: dict[str, Any]) -> dict[str, Any]:
    """Add the one setting that the earliest runs of format 1 lack."""
    return {"balance_topics": False} | table


def migrate_stages(content: bytes, config: dict[str, Any]) -> dict[str, StageRecord]:
    """Return the stages in the `run.json` `content`, given the table in its `config.toml`."""
    record, stages = msgspec.json.decode(content, type=_Record), dict[str, StageRecord]()
    if record.exported:  # Its config no longer names the runs that it was derived from.
        return {name: StageRecord(s.key, Identity(), s.files) for name, s in record.stages.items()}
    migration = _Migration(record, config)
    for name, stage in record.stages.items():  # Parents precede their children.
        if migration.is_inherited(name):
            migrated = StageRecord.from_files(stage.files)
        else:
            identity = migration.make_spec(name).resolve(stages)
            migrated = StageRecord.from_identity(name, identity, stage.files)
        stages[name] = replace(migrated, format1_key=stage.key)
    return stages


def _compute_key(name: str, *inputs: Any) -> str:
    """Return format 1's digest of a stage, in which a section's fields keep their order."""
    return digest(msgspec.Raw(msgspec.json.encode([name, inputs])))


class _Migration:
    def __init__(self, record: _Record, config: dict[str, Any]) -> None:
        self.record, self.config, self.flat = record, config, flatten(config)
        self.keys = {name: stage.key for name, stage in record.stages.items()}
        self.method, self.budgets = config["method"], record.earlier_budgets
        self.pretrained = self.flat.get("bart.name") or self.flat.get("bart")
        self.revision: External = {REVISION: None} if self.pretrained else {}
        # The dtype that `precision = "auto"` stood for is only recorded in the digests.
        inputs = self.keys.get("tokens"), config["classifier"], *self._get_numerics("bfloat16")
        is_bfloat16 = _compute_key("classifier", *inputs) == self.keys.get("classifier")
        self.dtype = "bfloat16" if is_bfloat16 else "float32"

    def _get_numerics(self, dtype: str, seed_offset: int = 0) -> list[Any]:
        return [self.config["seed"] + seed_offset, self.config["length_buckets"], dtype]

    def is_inherited(self, name: str) -> bool:
        names = ("tokenizer", "autoencoder", "parent-generator") if self.config["init_from"] else ()
        return name in (*names, *_TEACHER_STAGES)

    def _get_probe(self, setting: str, built_in: str) -> External:
        return {} if self.flat[setting] == built_in else {setting: None}

    def _make_training_spec(
        self,
        names: str,
        parents: list[str],
        extra: Mapping[str, Any] | None = None,
        external: External | None = None,
    ) -> StageSpec:
        settings = select_settings(self.flat, *names.split(), "seed", "length_buckets")
        return StageSpec(
            {**settings, **(extra or {})}, parents, {DTYPE: self.dtype, **(external or {})}
        )

    def make_spec(self, name: str) -> StageSpec:
        spec = self._make_shared_spec(name) or self._make_method_spec(name)
        if not self.budgets or (key := self._compute_extended_key(name)) is None:
            return spec
        # After an interrupted extension, the stage is still the result of an earlier budget.
        budgets = self.budgets if key == self.keys[name] else "unknown"
        return replace(spec, settings={**spec.settings, EARLIER_BUDGETS: budgets})

    def _make_shared_spec(self, name: str) -> StageSpec | None:
        config, flat, corpus = self.config, self.flat, {"corpus": self.record.corpus}
        match name:
            case "tokenizer":
                settings = corpus | select_settings(flat, "tokenizer.vocab_size")
                settings |= {"pretrained": self.pretrained} if self.pretrained else {}
                return StageSpec(settings, [], self.revision)
            case "tokens":
                settings = corpus | select_settings(flat, "tokenizer.max_tokens", "balance_topics")
                frozen = ["autoencoder"] if config["init_from"] and self.method != "sst" else []
                inherited = {"inherits_tokenizer": bool(config["init_from"])}
                return StageSpec({**settings, **inherited}, ["tokenizer", *frozen])
            case "classifier" | "dev-classifier":
                seed = {"seed": config["seed"] + 2**31 * (name == "dev-classifier")}
                probe = self._get_probe("classifier.architecture", "cnn")
                return self._make_training_spec("classifier", ["tokens"], seed, probe)
            case "deletion" | "gaps" | "rounds":
                section = config["gaps" if name == "gaps" else "deletion"]
                return StageSpec({"unit": "word"} | section, ["tokens", "classifier"])
        return None

    def _make_method_spec(self, name: str) -> StageSpec:
        config, flat, train = self.config, self.flat, self._make_training_spec
        pairs = list(_TEACHER_STAGES) if config.get("teacher") else ["second-pairs"]
        repeat = {"seed": config["seed"] + 2**16 * config.get("repeat_seed", 0)}
        match name:
            case "reconstruction":
                parents = ["deletion", "parent-generator"] if config["init_from"] else ["deletion"]
                return train("model reconstruction", parents)
            case "generator":
                names = "generator generator_seed style_loss transfer dev_sentences"
                probe = self._get_probe("style_loss.objective", "cross-entropy")
                probe = probe if flat["style_loss.weight"] else {}
                return train(names, ["reconstruction", "dev-classifier"], external=probe)
            case "autoencoder":
                parents = ["tokens", "gaps"] if self.pretrained else ["tokens"]
                names = "model bart latent autoencoder"
                return train(names, parents, self._get_joint_settings(), self.revision)
            case "latent-classifier":
                if flat.get("modified.classifier"):
                    repeat["latent_classifier.hidden"] = flat["latent_classifier.hidden"] * 2
                    repeat["latent_classifier.input_dropout"] = 0.0
                return train("latent_classifier", ["tokens", "autoencoder"], repeat)
            case "mapping":
                parents = ["latent-classifier", "classifier", "dev-classifier"]
                return train("mapping modified transfer dev_sentences", parents, repeat)
            case "fluency":
                return train("fluency dev_sentences", ["tokens"])
            case "filler":
                return train("model bart filler blank_share", ["rounds"], external=self.revision)
            case "first-pairs" | "second-pairs":
                section = name.removesuffix("-pairs")
                parents = ["filler"] if section == "first" else ["first-editor"]
                parents += ["critic"] * (section == "second") if self.pretrained else ["fluency"]
                names = f"{section}.sentences {section}.search teaching"
                return StageSpec(select_settings(flat, *names.split()), parents)
            case "critic":
                return train("critic", ["first-pairs"])
            case "first-editor":
                return train("first", ["filler", "first-pairs"])
            case "editor":
                return train(
                    "second", ["filler" if config.get("teacher") else "first-editor", *pairs]
                )
            case "lexicon":
                return StageSpec({}, ["fluency", *pairs])
            case "tagger":
                return train("tagger", pairs)
        raise KeyError(name)

    def _get_joint_settings(self) -> dict[str, Any]:
        """Return the settings of the classifier that trains together with the autoencoder."""
        weight, classifier = self.config["classifier_weight"], self.config["latent_classifier"]
        if self.method == "emb2emb":
            if not weight:
                return {}
            classifier = {"hidden": [100, 50], "input_dropout": 0.0, "blur": 1.0}
        fields = {name: value for name, value in classifier.items() if name != "train"}
        return flatten({"classifier_weight": weight, "latent_classifier": fields})

    def _compute_extended_key(self, name: str) -> str | None:
        """Return the key that stage `name` has once extended, or None if it is not extendable."""
        config, keys, budgets = self.config, self.keys, self.budgets
        numerics = self._get_numerics(self.dtype, 2**16 * config.get("repeat_seed", 0))
        scoring = [keys.get("dev-classifier"), config["transfer"], config["dev_sentences"]]
        match name, self.method:
            case "generator", _:
                budget = [config["generator"], budgets, config["generator_seed"]]
                inputs = [keys["reconstruction"], budget, config["style_loss"], scoring]
            case "mapping", _:
                settings = [config["mapping"], config["modified"], budgets, *numerics]
                inputs = [keys["latent-classifier"], settings, [keys["classifier"], *scoring]]
            case "editor", _:
                pairs = keys.get("second-pairs") or digest(
                    [keys["filler"], keys[_TEACHER_STAGES[-1]]]
                )
                second = {field: config["second"][field] for field in _ROUND_FIELDS}
                inputs = [pairs, second, budgets, *numerics]
            case "autoencoder", "fgim" | "fgim-bart":
                start = [keys["gaps"], config["bart"]] if self.pretrained else config["model"]
                joint = [config["latent_classifier"], config["classifier_weight"]]
                settings = [config["latent"], config["autoencoder"], joint, *numerics]
                inputs = [keys["tokens"], [start, *budgets], *settings]
            case "latent-classifier", "fgim" | "fgim-bart":
                parent = [keys["autoencoder"], budgets]
                inputs = [keys["tokens"], parent, config["latent_classifier"], *numerics]
            case _:
                return None
        return _compute_key(name, *inputs)
