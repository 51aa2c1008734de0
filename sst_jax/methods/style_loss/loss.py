"""The part of a `loss_fn` that computes the terms of the style loss."""

import dataclasses
import functools
import zlib
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, ArrayLike
from msgspec.structs import replace

from sst_jax.methods.style_loss import rollouts
from sst_jax.methods.style_loss.config import StyleLossConfig
from sst_jax.methods.style_loss.rollouts import Batch, Models
from sst_jax.methods.style_loss.terms import AUXILIARY_SUFFIX, Term, compute_weight, resolve_terms
from sst_jax.nn.classifier import Params
from sst_jax.nn.generator import Generator
from sst_jax.nn.rng import PerExampleRng
from sst_jax.training.task import LossTerms, StepContext, WeightedLoss


class Frozen(NamedTuple):
    """`StepContext.frozen`. Runs that differ only in these values share a compiled step."""

    classifier: Params
    language_model: Params
    temperatures: tuple[ArrayLike, ArrayLike]
    """At the first step and at the last."""
    term_numbers: dict[str, Any]
    generator: Any = None
    """What `bind_generator` needs besides the trained parameters."""

    @property
    def format1_value(self) -> Params:
        """The part that a checkpoint of format 1 holds."""
        return self.classifier


@dataclasses.dataclass(frozen=True)
class StyleLossFn:
    """A subclass adds `__call__`. A term's own parameters are in `params[term.params_key]`."""

    models: Models
    config: StyleLossConfig
    step_count: int

    @functools.cached_property
    def terms(self) -> list[Term]:
        return resolve_terms(self.config)

    @property
    def program_key(self) -> Hashable:
        """All that a trace depends on. The numbers in `Frozen` are arguments, and are omitted."""
        config = replace(self.config, weight=1, first_temperature=1, last_temperature=1, terms={})
        terms = ((t.name, t.definition, repr(t.static_arguments)) for t in self.terms)
        return self.models, config, self.step_count, *terms

    def make_frozen(self, classifier: Params, language_model: Params = None) -> Frozen:
        temperatures = self.config.first_temperature, self.config.last_temperature
        numbers = temperatures, {term.name: term.get_numbers() for term in self.terms}
        return Frozen(classifier, language_model, *jax.tree.map(np.float32, numbers))

    def bind_generator(self, params: Params, frozen: Frozen) -> Generator:
        return self.models.generator.bind({"params": params})

    def sample_rewrites(self, params: Params, batch: Batch, context: StepContext) -> Batch:
        """The task's `sample_fn`."""
        generator = self.bind_generator(params, context.frozen)
        rng = PerExampleRng.for_examples(context.key, batch.example)
        return rollouts.sample_rewrites(generator, batch, rng, self.config)

    def compute_temperature(self, context: StepContext) -> Array:
        first, last = context.frozen.temperatures
        return first * (last / first) ** (context.step / max(1, self.step_count - 1))

    def compute_terms(
        self, params: Params, inputs: rollouts.RolloutInputs, context: StepContext
    ) -> LossTerms:
        frozen, results = context.frozen, {}
        models = self.models.bind(params, frozen.classifier, frozen.language_model)
        models = models._replace(generator=self.bind_generator(params, frozen))
        rollout = rollouts.make_rollout(
            models, inputs, self.compute_temperature(context), self.config
        )
        for term in self.terms:
            numbers = frozen.term_numbers[term.name]
            rng = rollout.rng.fold_in(np.uint32(zlib.crc32(term.name.encode())))
            loss, *auxiliary_losses = term.compute_losses(
                params.get(term.params_key, {}), dataclasses.replace(rollout, rng=rng), numbers
            )
            mask, weight = (
                inputs.batch.style_loss_mask,
                compute_weight(numbers, context.step, self.step_count),
            )
            results[term.name] = WeightedLoss.from_values(loss, mask, weight)
            for loss in auxiliary_losses:
                results[term.name + AUXILIARY_SUFFIX] = WeightedLoss.from_values(loss, mask)
        return results
