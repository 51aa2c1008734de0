"""`sst_jax.benchmark`: timing a grid of cases."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sst_jax import runtime
from sst_jax.bench import report
from sst_jax.bench.cases import Case, Result, check_values, make_case_grid
from sst_jax.bench.inputs import get_typical_length, make_random_corpus, sample_bucket
from sst_jax.bench.timing import measure_case
from sst_jax.bench.workloads import list_task_options, make_workload
from sst_jax.config import Config, Precision
from sst_jax.configure import PRESETS, load_config, override, run_config
from sst_jax.data.sources import list_source_files
from sst_jax.errors import UserError
from sst_jax.plugins import check_registered
from sst_jax.store.files import Location, check_output_path, locate
from sst_jax.store.loaded import LoadedRun
from sst_jax.store.record import is_run
from sst_jax.terminal import log_message
from sst_jax.trainer import tokenize_corpus
from sst_jax.training.prepare import TrainingSet, load_examples
from sst_jax.training.step import get_compute_dtype

_RANDOM_LENGTH = 12


def _open_config(config: Location | Config) -> tuple[Config, LoadedRun | None]:
    if isinstance(config, Config):
        return config, None
    if config not in PRESETS and is_run(directory := locate(config)):
        return run_config(directory), LoadedRun(directory)
    return load_config(config if isinstance(config, str) else Path(config)), None


def _load_run_corpus(run: LoadedRun) -> TrainingSet | None:
    """Return the run's training sentences. An export has none."""
    if run.record.exported:
        return None
    examples = load_examples(run.get_stage_directory("tokens"), "train")
    return TrainingSet(run.record.styles, run.sizes[0], examples)


def _request_devices(count: int) -> None:
    if count > 1:
        with suppress(RuntimeError):  # The backend has started, and may have enough.
            jax.config.update("jax_num_cpu_devices", count)
    if count > jax.device_count():
        remedy = "; a CPU simulates more only if nothing in this process has used JAX yet"
        raise UserError(
            f"--devices {count}: this process has {jax.device_count()}"
            f"{remedy if jax.default_backend() == 'cpu' else ''}"
        )


def _get_dtype_name(config: Config, precision: Precision) -> str:
    checked = override(config, {"precision": precision}).precision
    return np.dtype(get_compute_dtype(checked)).name


def benchmark(
    config: Location | Config = "yelp-baseline",
    overrides: Mapping[str, Any] | None = None,
    *,
    data: Location | None = None,
    tasks: Sequence[str] | None = None,
    batch_sizes: Sequence[int] = (128,),
    lengths: Sequence[int] | None = None,
    precisions: Sequence[Precision] | None = None,
    devices: Sequence[int] | None = None,
    micro_batches: Sequence[int] | None = None,
    repeats: int = 5,
    plot: Location | None = None,
    profile: Location | None = None,
) -> list[Result]:
    """Time each task for each combination of the lists, on random weights.

    `config` is a preset's name, a TOML file, a run directory or a config, and `overrides` change
    its settings by dotted name. The other arguments are the flags of `sst-jax bench`.

    >>> results = benchmark("tiny", tasks=["classifier"], batch_sizes=[64, 256])  # doctest: +SKIP
    >>> max(results, key=lambda result: result.sentences_per_second).batch  # doctest: +SKIP
    """
    settings, run = _open_config(config)
    if "data" in (overrides or {}):
        raise UserError("give the corpus as the argument data, and not in overrides")
    settings = override(settings, {**(overrides or {}), **({"data": data} if data else {})})
    check_registered(settings)
    values: dict[str, Sequence[Any] | None] = {"batch": batch_sizes, "length": lengths}
    values |= {"precision": precisions, "devices": devices, "micro_batches": micro_batches}
    check_values(values)
    if repeats < 1:
        raise UserError("--repeats must be at least 1")
    if plot:
        if Path(plot).suffix not in (".png", ".svg", ".pdf") or not Path(plot).parent.is_dir():
            raise UserError("--plot takes a .png, .svg or .pdf file in a directory that exists")
        inputs = list_source_files(str(data or ""), settings.is_paired)
        check_output_path(plot, inputs if isinstance(config, Config) else [config, *inputs])
    runtime.configure_jax()
    _request_devices(max(devices or [1]))

    values["precision"] = precisions and [_get_dtype_name(settings, name) for name in precisions]
    dtype = _get_dtype_name(settings, settings.precision)
    defaults = Case("", 0, _RANDOM_LENGTH, dtype, jax.device_count(), settings.micro_batches)
    cases = make_case_grid(tasks, list_task_options(settings), values, defaults)
    with ExitStack() as stack:
        corpus: TrainingSet | None = None
        if data:
            corpus = stack.enter_context(tokenize_corpus(settings))
        elif run:
            corpus = _load_run_corpus(run)
        if corpus and not lengths:
            length = get_typical_length(settings, corpus)
            cases = [dataclasses.replace(case, length=length) for case in cases]
        if corpus:
            batches = [sample_bucket(settings, case, corpus) for case in cases]
        elif run:
            batches = [make_random_corpus(case, run.sizes[0], run.record.styles) for case in cases]
        else:
            batches = [make_random_corpus(case, settings.tokenizer.vocab_size) for case in cases]
    results = []
    with runtime.use_compilation_cache(None):  # Compile times are those of a first run.
        for number, (case, batch) in enumerate(zip(cases, batches, strict=True), 1):
            size = f"{case.batch} {'corpus' if corpus else 'random'} sentences"
            log_message(f"{number}/{len(cases)}: {case.task}, {size} of up to {case.length} tokens")
            workload = make_workload(settings, case, batch)
            results.append(
                measure_case(workload, case, repeats, Path(profile) if profile else None)
            )
    if plot:
        report.save_plot(results, Path(plot))
    return results
