"""Compute every metric for a set of systems, with one model load and one pass per sentence."""

import functools
from collections.abc import Callable, Sequence

from sst_jax.data.corpus import Corpus
from sst_jax.data.words import detokenize
from sst_jax.errors import UnavailableError
from sst_jax.evaluation import metrics
from sst_jax.evaluation.config import EvaluationConfig
from sst_jax.evaluation.judges import compute_accuracies, load_judge
from sst_jax.evaluation.measure import Measure, make_geometric_mean
from sst_jax.evaluation.systems import System
from sst_jax.terminal import log_message

Columns = dict[str, list[Measure]]
"""Maps a column name to one measure per system."""
_GEOMETRIC_MEANS = {"g_bleu": ("ref_bleu", "self_bleu"), "t_ppl": ("ppl", "d_ppl")}


def _compute_judge_columns(
    name: str, systems: Sequence[System], corpus: Corpus, config: EvaluationConfig
) -> tuple[list[Measure], list[Measure]]:
    return compute_accuracies(
        load_judge(name, corpus, config.get_label_styles(name), systems), systems, corpus
    )


def _compute_pretrained_columns(
    systems: Sequence[System], corpus: Corpus, config: EvaluationConfig
) -> tuple[Columns, dict[str, str]]:
    # Deferred imports: these modules import JAX.
    from sst_jax.evaluation.bertscore import compute_bertscore
    from sst_jax.evaluation.fluency import compute_perplexity, load_language_model

    get_language_model = functools.cache(lambda: load_language_model(config.language_model))

    def compute_acc_general() -> Columns:
        outputs, sources = _compute_judge_columns(config.general_judge, systems, corpus, config)
        return {"acc_general": outputs, "acc_general_source": sources}

    def compute_d_ppl() -> Columns:
        from sst_jax.pretrained.finetune import fine_tune_model  # deferred: imports Orbax

        tuned = fine_tune_model(
            get_language_model(), corpus.train, corpus.dev, config.finetune_sentences, detokenize
        )
        return {"d_ppl": compute_perplexity(tuned, systems)}

    def compute_bertscore_column() -> Columns:
        if not any(any(system.references) for system in systems):
            raise UnavailableError("no sentence has a reference")
        return {
            "bertscore": compute_bertscore(config.bertscore_model, config.bertscore_layer, systems)
        }

    compute_fns: dict[str, Callable[[], Columns]] = {
        "acc_general": compute_acc_general,
        "ppl": lambda: {"ppl": compute_perplexity(get_language_model(), systems)},
        "d_ppl": compute_d_ppl,
        "bertscore": compute_bertscore_column,
    }
    columns: Columns = {}
    missing = {}
    for name in config.pretrained_metrics:
        log_message(f"Computing {name}")
        try:
            columns |= compute_fns[name]()
        except UnavailableError as reason:
            missing[name] = str(reason)
    return columns, missing


def compute_columns(
    systems: Sequence[System], corpus: Corpus, config: EvaluationConfig
) -> tuple[Columns, dict[str, str]]:
    """Return all columns except `stock`, and the reason for each requested one that is missing."""
    columns: Columns = {}
    columns["acc_domain"], columns["acc_source"] = _compute_judge_columns(
        config.judge, systems, corpus, config
    )
    columns["ref_bleu"] = [metrics.compute_bleu(s.outputs, s.references) for s in systems]
    columns["self_bleu"] = [
        metrics.compute_bleu(s.outputs, [[x] for x in s.sources]) for s in systems
    ]
    columns["copies"] = [metrics.compute_copy_rate(s.outputs, s.sources) for s in systems]
    pretrained_columns, missing = (
        _compute_pretrained_columns(systems, corpus, config)
        if config.pretrained_metrics
        else ({}, {})
    )
    columns |= pretrained_columns
    for name, parts in _GEOMETRIC_MEANS.items():
        if set(parts) <= set(columns):
            pairs = zip(*(columns[part] for part in parts), strict=True)
            columns[name] = [make_geometric_mean(*pair) for pair in pairs]
    return columns, missing
