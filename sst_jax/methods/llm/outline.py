"""The stages of training an adapter, for planning."""

from msgspec.structs import replace

from sst_jax.config import Schedule
from sst_jax.methods.llm.config import LlmConfig
from sst_jax.methods.llm.tasks import build_models, make_tasks
from sst_jax.pretrained.llama import load_llama
from sst_jax.training.outline import (
    StageOutline,
    outline_classifiers,
    outline_language_model,
    outline_training,
    resample_examples,
)
from sst_jax.training.prepare import TokenizedCorpus
from sst_jax.training.task import TrainingTask

_ACCEPTED_SHARE = 0.25
"""The assumed share of proposals that pass the filter."""


def outline_stages(config: LlmConfig, data: TokenizedCorpus) -> list[StageOutline]:
    """For a paired corpus, assume one pair for each training sentence."""
    sentence_count = min(config.rewrites.sentences, len(data.train.labels))
    accepted_count = sentence_count * (1 - (1 - _ACCEPTED_SHARE) ** config.rewrites.attempts)
    examples = data if config.is_paired else resample_examples(data, 1 + 2 * accepted_count)
    dev = {"rewrite": min(config.dev_sentences, len(data.dev.labels))}

    def outline_adapter(name: str) -> StageOutline:
        def make_task(schedule: Schedule) -> TrainingTask:
            return make_tasks(replace(config, **{name: schedule}), examples)[name]

        return outline_training(name, examples, getattr(config, name), make_task, dev)

    if config.is_paired:
        return [outline_classifiers(config, data)[0], outline_adapter("adapter")]
    stages = [
        *outline_classifiers(config, data),
        StageOutline("rewrites", None, {"few-shot": accepted_count / _ACCEPTED_SHARE}),
        outline_adapter("supervised").as_intermediate(),
    ]
    base = load_llama(config.pretrained, has_weights=False).module
    if module := build_models(config, data, base, config.style_loss).language_model:
        stage = outline_language_model(config, data, module, config.language_model.train)
        stages.append(stage.as_intermediate())
    return [*stages, outline_adapter("adapter")]
