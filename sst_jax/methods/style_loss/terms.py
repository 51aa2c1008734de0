"""From `style_loss.objective` and `style_loss.terms` to checked, callable terms."""

import annotationlib
import dataclasses
import inspect
import typing
from typing import Annotated, Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import msgspec
from jax.typing import ArrayLike

from sst_jax import losses
from sst_jax.config import convert_setting
from sst_jax.errors import UserError
from sst_jax.losses.policy_gradient import PolicyGradient, check_relaxation
from sst_jax.methods.style_loss.config import StyleLossConfig, TermConfig
from sst_jax.nn.classifier import Params
from sst_jax.plugins import STYLE_LOSSES, StyleLoss

OBJECTIVE, AUXILIARY_SUFFIX = "style", "_auxiliary"
BUILT_IN = (
    StyleLoss(STYLE_LOSSES.built_in, losses.compute_classifier_loss),
    StyleLoss("cycle", losses.compute_cycle_loss),
    StyleLoss("back_translation", losses.compute_back_translation_loss),
    StyleLoss("language_model", losses.compute_language_model_loss, uses_language_model=True),
    StyleLoss("adversarial", losses.AdversarialLoss),
    StyleLoss("policy_gradient", losses.TransferPolicyGradient, uses_language_model=True),
    StyleLoss("content", losses.compute_content_loss),
)
_LOGGED_NAMES = (
    OBJECTIVE,
    "reconstruction",
    "loss",
    "gradient_norm",
    "seconds_per_step",
    "stage",
    "step",
)
_Number = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]


@dataclasses.dataclass(frozen=True)
class Term:
    name: str
    """The name that it is logged under."""
    setting: str
    """The dotted name of the setting that selects it."""
    definition: StyleLoss
    config: TermConfig
    static_arguments: dict[str, Any]
    traced_arguments: dict[str, float]
    """Those annotated `ArrayLike`. They are inputs of the compiled step, not constants in it."""

    @property
    def params_key(self) -> str:
        return f"{self.name}_term"

    @property
    def is_module(self) -> bool:
        return _is_module(self.definition.loss)

    def get_numbers(self) -> dict[str, Any]:
        """Return the values that `compute_losses` and `compute_weight` take as `numbers`."""
        return {**msgspec.structs.asdict(self.config), "arguments": self.traced_arguments}

    def init_params(self, key: jax.Array, rollout: losses.Rollout) -> Params:
        module = self.definition.loss(**self.static_arguments, **self.traced_arguments)
        return module.init(key, rollout).get("params", {})

    def compute_losses(
        self, params: Params, rollout: losses.Rollout, numbers: dict[str, Any]
    ) -> list[jax.Array]:
        """Return the loss of each sentence, and then the auxiliary loss if there is one."""
        loss, arguments = self.definition.loss, self.static_arguments | numbers["arguments"]
        if self.is_module:
            result = loss(**arguments).apply({"params": params}, rollout)
        else:
            result = loss(rollout, **arguments)
        values = result if isinstance(result, tuple) and len(result) == 2 else [result]
        for value in values:
            if (shape := getattr(value, "shape", None)) != rollout.target.shape:
                found = type(value).__name__ if shape is None else f"shape {shape}"
                raise UserError(
                    f"{self.setting}: the style loss {self.definition.name!r} returns {found} for "
                    f"{len(rollout.target)} sentences; expected an array of one number a sentence"
                )
        return [jnp.asarray(value, jnp.float32) for value in values]


def compute_weight(numbers: dict[str, Any], step: ArrayLike, step_count: int) -> jax.Array:
    """Return a term's weight at the zero-based `step`, by the schedule in its `TermConfig`."""
    elapsed = step - numbers["start_step"]
    warmup = jnp.clip((elapsed + 1) / jnp.maximum(numbers["warmup_steps"], 1), 0, 1)
    progress = elapsed / jnp.maximum(step_count - 1 - numbers["start_step"], 1)
    return numbers["weight"] * warmup * (1 + (numbers["final_scale"] - 1) * progress)


def _is_module(loss: Any, base: type = nn.Module) -> bool:
    return isinstance(loss, type) and issubclass(loss, base)


def _get_parameters(loss: Any) -> list[inspect.Parameter]:
    """Return the parameters of `loss` that settings can give."""
    signature = inspect.signature(loss, annotation_format=annotationlib.Format.FORWARDREF)
    parameters = list(signature.parameters.values())
    if _is_module(loss):
        return [x for x in parameters if x.name not in ("parent", "name")]
    return [x for x in parameters[1:] if x.kind != x.VAR_POSITIONAL]


def _get_expected_type(parameter: inspect.Parameter, value: Any) -> Any:
    annotation = parameter.annotation
    if annotation in (int, str, bool) or typing.get_origin(annotation) in (Literal, Annotated):
        return annotation
    is_number = annotation in (float, ArrayLike) or type(parameter.default) in (int, float)
    if is_number and type(value) is int and annotation != ArrayLike:
        return int
    return _Number if is_number else bool if type(parameter.default) is bool else Any


def _make_term(name: str, setting: str, definition: StyleLoss, table: dict[str, Any]) -> Term:
    parameters = _get_parameters(definition.loss)
    named = {x.name: x for x in parameters if x.kind != x.VAR_KEYWORD}
    common = {key: value for key, value in table.items() if key in TermConfig.__struct_fields__}
    given = {key: value for key, value in table.items() if key not in common}
    if len(named) == len(parameters) and (unknown := given.keys() - named.keys()):
        raise UserError(
            f"unknown setting '{setting}.{min(unknown)}'; the settings there are: "
            f"{', '.join([*TermConfig.__struct_fields__, *named])}"
        )
    traced = {}
    for key, parameter in named.items():
        if key in common and name != OBJECTIVE:
            raise UserError(
                f"{setting}.{key} is a setting of every term, and is not passed to the style loss; "
                f"rename its parameter {key!r}"
            )
        if key in given:
            expected_type = _get_expected_type(parameter, given[key])
            given[key] = convert_setting(given[key], expected_type, f"{setting}.{key}")
            if parameter.annotation == ArrayLike:
                traced[key] = given.pop(key)
        elif parameter.default is parameter.empty:
            raise UserError(
                f"{setting}: the style loss {definition.name!r} needs a value for {key}"
            )
        elif parameter.annotation == ArrayLike and isinstance(parameter.default, int | float):
            traced[key] = float(parameter.default)
    return Term(
        name, setting, definition, convert_setting(common, TermConfig, setting), given, traced
    )


def resolve_terms(config: StyleLossConfig) -> list[Term]:
    """Return the terms whose weight is not 0. Raise `UserError` for any bad name or setting."""
    definitions = {definition.name: definition for definition in BUILT_IN} | STYLE_LOSSES.entries
    tables = [(OBJECTIVE, STYLE_LOSSES.setting, config.objective, {"weight": config.weight})]
    for name, table in sorted(config.terms.items()):
        if name in _LOGGED_NAMES or name.endswith(AUXILIARY_SUFFIX):
            raise UserError(
                f"style_loss.terms.{name}: the training log already uses that name. The "
                "classifier's term is set by style_loss.weight; register any other under a new name"
            )
        tables.append((name, f"style_loss.terms.{name}", name, table))
    terms = []
    for name, setting, key, table in tables:
        STYLE_LOSSES.check_name(setting, key, definitions)
        terms.append(_make_term(name, setting, definitions[key], table))
    terms = [term for term in terms if term.config.weight]
    # Checked here too, before a run directory is created or a sweep trains its other cells.
    if any(_is_module(term.definition.loss, PolicyGradient) for term in terms):
        check_relaxation(config.relaxation)
    return terms
