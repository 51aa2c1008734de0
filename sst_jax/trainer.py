"""From a config to a finished run."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sst_jax import cluster, methods, runtime
from sst_jax.config import Config, flatten, format_settings
from sst_jax.configure import find_changed_defaults, load_config, override, read_origin, run_config
from sst_jax.data.corpus import Corpus
from sst_jax.data.sources import load_configured_corpus
from sst_jax.data.style_names import check_style_names
from sst_jax.errors import UserError
from sst_jax.model import Model, load
from sst_jax.plugins import check_registered
from sst_jax.store.files import Location, check_output_path, digest, locate
from sst_jax.store.record import Origin, Record, is_run, read_record, require_stage
from sst_jax.store.run import Run, acquire_run_lock
from sst_jax.terminal import log_message, silence_messages
from sst_jax.training.memory import check_memory
from sst_jax.training.prepare import TokenizedCorpus, load_tokenized_corpus, prepare


def train(
    config: Location | Config,
    out: Location,
    overrides: Mapping[str, Any] | None = None,
    *,
    reuse: Sequence[Location] = (),
    **fields: Any,
) -> Model:
    """Train in the directory `out`, or resume the same run there, and return the model.

    `config` is a preset's name, a TOML file or a config. `overrides` change settings by dotted
    name, and `fields` those at the top level. A stage that one of the runs in `reuse` has
    finished, with the same settings and inputs, is copied and not trained again.

    >>> model = train("tiny", "runs/tiny", {"generator.steps": 200}, seed=1)  # doctest: +SKIP
    """
    changes = {**(overrides or {}), **fields}
    if isinstance(config, str | os.PathLike):
        name = config if isinstance(config, str) else Path(config)
        config, origin = load_config(name), read_origin(name, changes)
    else:
        origin = Origin(explicit=frozenset(flatten(config)))
    config = override(config, changes)
    check_output_path(run_directory := locate(out))
    kept = cluster.run_on_primary(partial(find_changed_defaults, run_directory, config, origin))
    if kept and cluster.is_primary():
        log_message(f"This run keeps its earlier defaults: {format_settings(kept)}")
    config = override(config, flatten(config) | kept)
    check_registered(config)
    # A preset's or a file's `style_names` may be meant for another corpus.
    given_names = config.style_names if "style_names" in changes else ()
    read_corpus = partial(_read_run_corpus, config, run_directory, given_names)
    train_in(run_directory, config, origin, read_corpus, reuse)
    return load(out)


def _read_run_corpus(config: Config, run_directory: Path, given_names: Sequence[str]) -> Corpus:
    """Read the corpus, by the legacy rules if an older run does not match the current ones."""
    corpus = load_configured_corpus(config)
    if not is_run(run_directory):
        check_style_names(given_names, corpus.styles)
        return corpus
    record = read_record(run_directory)
    matches = (record.corpus, record.styles) == (corpus.fingerprint, corpus.styles)
    if matches or not record.may_have_legacy_corpus:
        return corpus
    del corpus  # Two copies may not fit in memory.
    return load_configured_corpus(config, legacy=True)


def _resolve_paths(config: Config) -> Config:
    """Make the paths in `config` absolute, so that it is valid from any working directory."""
    name, at, local = config.data.partition("@")
    if not name.startswith("tfds:"):
        data = (
            name if config.data in ("", "synthetic") else Path(config.data).expanduser().resolve()
        )
    else:
        data = f"{name}@{Path(local).expanduser().resolve()}" if at else name
    if config.loads_pretrained and (base := Path(config.pretrained).expanduser()).is_dir():
        config = override(config, {config.names_pretrained: base.resolve()})
    return override(
        config, {"data": data, config.parent_field: config.parent and locate(config.parent)}
    )


def _wait_until_visible(run: Path) -> bool:
    """Return whether `run` appears in time. NFS may cache its absence for a minute."""
    deadline = time.monotonic() + 70
    while not is_run(run) and time.monotonic() < deadline:
        time.sleep(1)
    return is_run(run)


def _check_parent(config: Config, parent: Path) -> None:
    record, parent_config = read_record(parent), run_config(parent)
    if (method := methods.get_method_name(parent_config)) not in config.parent_methods:
        raise UserError(
            f"{config.parent_field}: {parent} is a run of {method}, and "
            f"{methods.get_method_name(config)} can take only one of "
            f"{' or '.join(config.parent_methods)}"
        )
    if config.inherited_stage not in record.stages and (record.exported or parent_config.parent):
        raise UserError(
            f"{config.parent_field}: {parent} has no {config.inherited_stage} stage; give the run "
            "that it was exported or distilled from"
        )
    require_stage(parent, config.inherited_stage)


def _read_initial_corpus(config: Config, read_corpus: Callable[[], Corpus]) -> Corpus:
    """Validate a new run and read its corpus, before its settings are saved and become fixed."""
    if config.parent:
        _check_parent(config, locate(config.parent))
    else:
        methods.get_method(config).tokenizer_class(config).check_config()
    corpus = read_corpus()
    shared = config.parent and config.shares_styles
    if shared and (styles := read_record(locate(config.parent)).styles) != corpus.styles:
        raise UserError(
            f"{config.parent_field}: its styles are {', '.join(styles)}, and the corpus's are "
            f"{', '.join(corpus.styles)}"
        )
    return corpus


def train_in(
    directory: Path,
    config: Config,
    origin: Origin,
    read_corpus: Callable[[], Corpus],
    reuse: Sequence[Location],
    pooled: bool = False,
) -> None:
    config = _resolve_paths(config)
    with _open_run(directory, config, origin, read_corpus, reuse, pooled) as run:
        method, data = methods.get_method(config), load_tokenized_corpus(run)
        if method.outline:
            finished = {*run.record.stages}.union(*(read_record(locate(x)).stages for x in reuse))
            arguments = config, data, method.outline.outline_stages, finished
            cluster.run_on_primary(partial(check_memory, *arguments))
        method.stages.train(run, config, data)


@contextmanager
def tokenize_corpus(config: Config) -> Iterator[TokenizedCorpus]:
    """Yield the corpus as `train` would tokenize it, from a temporary run directory."""
    log_message("Reading and tokenizing the corpus")
    read_corpus = partial(load_configured_corpus, config)
    with TemporaryDirectory() as directory:
        arguments = Path(directory), _resolve_paths(config), Origin(), read_corpus
        # The corpus summary would name files in `directory`.
        with silence_messages(), _open_run(*arguments, reuse=(), pooled=False) as run:
            data = load_tokenized_corpus(run)
        yield data


@contextmanager
def _open_run(
    directory: Path,
    config: Config,
    origin: Origin,
    read_corpus: Callable[[], Corpus],
    reuse: Sequence[Location],
    pooled: bool,
) -> Iterator[Run]:
    """Lock `directory`, and run the stages `tokenizer` and `tokens`."""
    runtime.keep_freed_memory()
    runtime.configure_jax()
    if config.init_from and not (config.parent_methods and config.parent_field == "init_from"):
        raise UserError(
            f"init_from: {methods.get_method_name(config)} can't start from another run"
        )
    method = methods.get_method(config)
    parents = [locate(config.parent)] if config.parent else []
    reused = [locate(run) for run in reuse]
    command = digest([flatten(config) | {"data": None}, str(directory)])
    if cluster.all_reduce_max(cluster.run_on_primary(lambda: command) != command):
        raise UserError("the processes were given different settings or run directories")

    def start() -> Record:
        """Only the primary process reads the text, which takes more memory than the arrays."""
        for donor in reused:
            read_record(donor)
        corpus = read_corpus() if is_run(directory) else _read_initial_corpus(config, read_corpus)
        record = stack.enter_context(
            acquire_run_lock(directory, config, origin, corpus, run_config, wait=pooled)
        )
        run = Run(directory, record, [*reused, *parents], pooled)
        prepare(run, config, corpus, method.tokenizer_class(config))
        return run.record

    with cluster.silence_other_processes(), ExitStack() as stack:
        run = Run(directory, cluster.run_on_primary(start, Record), [*reused, *parents], pooled)
        if cluster.all_reduce_max(not _wait_until_visible(directory)):
            raise UserError(
                f"not every process can see {directory}; use a shared directory or a bucket"
            )
        yield run
