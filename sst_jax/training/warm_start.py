"""Starting a stage from pretrained weights."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from sst_jax.store.identity import StageSpec
from sst_jax.training.task import TrainingTask


class WarmStart(NamedTuple):
    """The default leaves a stage as it is."""

    spec: StageSpec = StageSpec({})
    """The settings and the revision that determine the weights."""
    apply: Callable[[TrainingTask], TrainingTask] = lambda task: task

    def extend_spec(self, spec: StageSpec) -> StageSpec:
        settings, external = self.spec.settings, self.spec.external
        return replace(
            spec, settings={**spec.settings, **settings}, external=spec.external | external
        )


NO_WARM_START = WarmStart()
