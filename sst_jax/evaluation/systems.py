"""A system is a named list of rewrites, read from files or made by a model."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np

from sst_jax.data.corpus import Corpus
from sst_jax.data.lines import DEFAULT_ENCODING, strip_compression_suffix
from sst_jax.errors import UserError
from sst_jax.evaluation.prefix_files import get_prefix_paths, read_prefix_files
from sst_jax.evaluation.rewrite import Rewrite, get_naming_hint
from sst_jax.evaluation.rewrite_tables import read_rewrite_table

RUN_LABEL_FILE = "label.txt"


@dataclasses.dataclass(frozen=True)
class System:
    """The input for one row of the score table."""

    name: str
    rewrites: list[Rewrite]
    run: Path | None = None
    """The run directory that produced `rewrites`. Its classifiers are rejected as judges."""

    def __post_init__(self) -> None:
        if not self.rewrites:
            raise UserError(f"{self.name} has no rewrites")

    @property
    def sources(self) -> list[str]:
        return [rewrite.source for rewrite in self.rewrites]

    @property
    def outputs(self) -> list[str]:
        return [rewrite.output for rewrite in self.rewrites]

    @property
    def references(self) -> list[Sequence[str]]:
        return [rewrite.references for rewrite in self.rewrites]


class Rewriter(Protocol):
    """The part of a loaded model that evaluation needs."""

    @property
    def styles(self) -> tuple[str, ...]: ...

    def transfer(self, text: list[str], to: str, source: str, **options: Any) -> list[str]: ...


def read_system(
    path: str | Path,
    corpus: Corpus,
    style_names: Sequence[str] = (),
    encoding: str = DEFAULT_ENCODING,
) -> System:
    """Read a table of rewrites, or the two files `path.0` and `path.1`.

    `style_names` are those that `corpus` was loaded with: records may still use 0 or 1 for them.
    """
    path = Path(path)
    if any(file.exists() for file in get_prefix_paths(path)):
        return System(path.name, read_prefix_files(path, corpus, encoding))
    if not path.exists():
        raise UserError(f"found neither a JSON Lines file {path} nor the files {path}.0 and .1")
    if path.suffix in (".0", ".1"):
        raise UserError(f"give the prefix {path.with_suffix('')} instead of the file {path}")
    rewrites, label = read_rewrite_table(path, corpus.styles, style_names, encoding)
    return System(label or strip_compression_suffix(path).stem, rewrites)


def read_systems(
    paths: Sequence[str | Path],
    corpus: Corpus,
    style_names: Sequence[str] = (),
    encoding: str = DEFAULT_ENCODING,
) -> list[System]:
    """Read each of `paths`. If two names collide, as for a/out and b/out, paths are the names."""
    if len(set(map(str, paths))) < len(paths):
        raise UserError("the same system is given twice")
    systems = [read_system(path, corpus, style_names, encoding) for path in paths]
    if len({system.name for system in systems}) == len(systems):
        return systems
    return [dataclasses.replace(s, name=str(path)) for s, path in zip(systems, paths, strict=True)]


def get_run_label(run: Path) -> str:
    """Return the label that a sweep gave `run`, or else the directory's name."""
    path = run / RUN_LABEL_FILE
    return (path.exists() and path.read_bytes().decode(errors="replace").strip()) or run.name


def list_system_files(path: str | Path) -> list[Path]:
    """Return the existing files that the system argument `path` refers to."""
    return [file for file in (Path(path), *get_prefix_paths(Path(path))) if file.is_file()]


def run_model(
    name: str,
    model: Rewriter,
    corpus: Corpus,
    split_name: Literal["dev", "test"] = "test",
    max_sentences: int | None = None,
    run: Path | None = None,
    **options: Any,
) -> System:
    """Rewrite a split into every other style, using dev if the corpus has no test split.

    `max_sentences` limits the sources to a deterministic sample, divided equally among the styles.
    """
    _check_styles(corpus.styles, model.styles)
    split_name = split_name if getattr(corpus, split_name) else "dev"
    split = getattr(corpus, split_name)
    count_per_style = None if max_sentences is None else -(-max_sentences // len(corpus.styles))
    rewrites = []
    for source, target in itertools.permutations(corpus.styles, 2):
        if target not in getattr(model, "targets", corpus.styles):
            continue
        indices = np.flatnonzero(np.equal(split.labels, corpus.styles.index(source)))
        references = corpus.group_references(split_name, corpus.styles.index(target))
        if corpus.pairs:  # Its dev split also lists the references, as sentences of their style.
            indices = np.intersect1d(indices, list(references)).astype(int)
        sample = np.random.default_rng(0).permutation(indices)[:count_per_style].tolist()
        rows = sorted(index for index in sample if split.texts[index])
        texts = [split.texts[i] for i in rows]
        outputs = model.transfer(texts, to=target, source=source, **options) if texts else []
        rewrites += [
            Rewrite(text, source, target, output, references.get(i, ()))
            for i, text, output in zip(rows, texts, outputs, strict=True)
        ]
    return System(name, rewrites, run)


def _check_styles(styles: Sequence[str], model_styles: Sequence[str]) -> None:
    if not set(styles) <= set(model_styles):
        raise UserError(
            f"the corpus has the styles {', '.join(styles)}, but the model has "
            f"{', '.join(model_styles)}{get_naming_hint(styles)}"
        )
