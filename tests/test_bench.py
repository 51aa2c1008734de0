import dataclasses

import jax
import numpy as np
import pytest
from small_runs import CONFIG

import sst_jax
from sst_jax.backend import use_backend
from sst_jax.bench.cases import Case, make_case_grid
from sst_jax.bench.inputs import get_typical_length, sample_bucket
from sst_jax.bench.report import save_plot
from sst_jax.bench.workloads import list_task_options
from sst_jax.configure import load_config, override
from sst_jax.data.tokens import Ragged
from sst_jax.training.prepare import Examples, TrainingSet


def test_a_flag_varies_only_the_tasks_that_it_applies_to_and_names_the_others(capfd):
    options = list_task_options(load_config(CONFIG))
    values = {"batch": [8], "length": None, "precision": None, "devices": None}
    tasks, defaults = ["classifier", "reconstruction", "greedy"], Case("", 0, 12, "bfloat16", 4, 1)
    assert make_case_grid(tasks, options, values | {"micro_batches": [2, 4]}, defaults) == [
        Case("classifier", 8, 12, "bfloat16", 4, 1),
        Case("reconstruction", 8, 12, "bfloat16", 4, 2),
        Case("reconstruction", 8, 12, "bfloat16", 4, 4),
        Case("greedy", 8, 12, "float32", 1, 1),
    ]
    assert "--micro-batches does not apply to classifier, greedy" in capfd.readouterr().err
    assert len(make_case_grid(None, options, values | {"micro_batches": None}, defaults)) == 8


@pytest.mark.parametrize(("method", "expected"), [("sst", {"precision"}), ("fgim", set())])
def test_an_accelerator_varies_the_precision_of_decoding_except_for_latents(method, expected):
    with use_backend("gpu"):
        assert list_task_options(load_config(method))["greedy"] == expected


def test_corpus_sentences_come_from_the_bucket_of_the_length():
    lengths = np.repeat([4, 5, 9, 10, 20], [50, 50, 200, 100, 50])
    tokens = Ragged.from_lengths(np.full(lengths.sum(), 7), lengths)
    corpus = TrainingSet(("a", "b"), 300, Examples(tokens, np.zeros(len(lengths), np.int32)))
    config = override(load_config(CONFIG), {"length_buckets": 3})
    assert get_typical_length(config, corpus) == 10
    batch = sample_bucket(config, Case("", 16, 10, "float32", 1), corpus).train
    assert set(batch.tokens.lengths) == {9, 10} and set(batch.labels) == {0, 1}


def test_the_python_api_reads_a_corpus_and_plots(tmp_path):
    (result,) = sst_jax.benchmark(CONFIG, data="synthetic", tasks=["classifier"], repeats=1)
    assert result.padding > 0.25  # Random sentences have at most 25%.
    assert result.sentences_per_second > 0 and jax.config.jax_enable_compilation_cache
    grid = [
        dataclasses.replace(result, batch=batch, devices=count, simulated=count > 1)
        for batch in (8, 64)
        for count in (1, 2)
    ]
    save_plot(grid, tmp_path / "rates.svg")
    plot = (tmp_path / "rates.svg").read_text()
    assert all(
        text in plot for text in ("classifier, devices 2", "classifier, batch 64", "simulated")
    )


def test_the_python_api_checks_a_precision():
    with pytest.raises(sst_jax.UserError, match="precision"):
        sst_jax.benchmark(CONFIG, precisions=["float8"])
