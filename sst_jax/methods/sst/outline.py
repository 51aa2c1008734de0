"""The stages of the Stable Style Transformer, for planning."""

from msgspec.structs import replace

from sst_jax.config import Schedule
from sst_jax.methods.sst.config import SstConfig
from sst_jax.methods.sst.tasks import build_language_model, build_models, make_tasks
from sst_jax.methods.style_loss.terms import resolve_terms
from sst_jax.training.outline import (
    StageOutline,
    outline_classifiers,
    outline_deletion,
    outline_language_model,
    outline_training,
)
from sst_jax.training.prepare import TokenizedCorpus
from sst_jax.training.task import TrainingTask


def outline_stages(config: SstConfig, data: TokenizedCorpus) -> list[StageOutline]:
    def make_reconstruction_task(schedule: Schedule) -> TrainingTask:
        return make_tasks(replace(config, reconstruction=schedule), data)["reconstruction"]

    def make_generator_task(schedule: Schedule) -> TrainingTask:
        if not resolve_terms(config.style_loss):
            return make_reconstruction_task(schedule)
        return make_tasks(replace(config, generator=schedule), data)[config.style_loss.rollout]

    dev = {"rewrite": min(config.dev_sentences, len(data.dev.labels))}
    stages = [
        *outline_classifiers(config, data),
        outline_deletion("deletion", data),
        outline_training(
            "reconstruction", data, config.reconstruction, make_reconstruction_task, dev
        ).as_intermediate(),
    ]
    if module := build_language_model(config, build_models(config, data, config.style_loss)):
        stage = outline_language_model(config, data, module, config.language_model.train)
        stages.append(stage if config.transfer.fluency_weight else stage.as_intermediate())
    return [
        *stages,
        outline_training("generator", data, config.generator, make_generator_task, dev),
    ]
