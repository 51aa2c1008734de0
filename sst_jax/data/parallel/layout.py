"""The split, style and reference number that the path of each file of a paired corpus indicates."""

import itertools
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from sst_jax.data.directory import OTHER_FORMAT, SPLITS, is_unrelated, list_candidates
from sst_jax.data.lines import strip_compression_suffix
from sst_jax.errors import UserError

logger = logging.getLogger(__name__)

_SPLITS = SPLITS | {"training": "train", "tune": "dev", "tuning": "dev", "testing": "test"}
_SPLIT = re.compile(rf"(?:^|[/._ -])({'|'.join(_SPLITS)})(?=$|[/._ -])", re.IGNORECASE)
_NUMBERED = re.compile(r"(.+?)(?:[._-]ref(?:erence)?[._-]?(\d*)|[._-]?(\d+))", re.IGNORECASE)
_PART_PATTERNS = (
    re.compile(r"(?P<part>.+)[._-](?P<style>[^._-]+)"),
    re.compile(r"(?P<style>[^._-]+)[._-](?P<part>.+)"),
)
_MAX_DEPTH = 3


class AlignedFiles(NamedTuple):
    """Files whose lines correspond."""

    split: str
    paths: dict[str, list[Path]]
    """By style."""


class _File(NamedTuple):
    path: Path
    split: str
    style: str
    part: str = ""
    """Distinguishes several sets of aligned files in one split, such as the plays of an author."""
    reference_number: int | None = None


def _list_files(directory: Path, depth: int = _MAX_DEPTH) -> list[Path]:
    # ASSET's sources end in .orig, which otherwise marks a backup of the file beside it.
    originals = [x for x in directory.glob("[!.]*.orig") if not x.with_suffix("").exists()]
    paths = sorted(list_candidates(directory) + originals)
    for child in sorted(directory.iterdir()) if depth > 1 else ():
        if child.is_dir() and not is_unrelated(child.name):
            paths += _list_files(child, depth - 1)
    return paths


def _parse_split(path: Path, directory: Path) -> _File:
    """Return the file's split, or "", and the rest of its relative path as its style."""
    name = strip_compression_suffix(path).relative_to(directory).as_posix()
    match = _SPLIT.search(name)
    rest = _SPLIT.sub("", name).replace("/", ".").strip("._- ")
    return _File(path, _SPLITS[match[1].lower()] if match else "", rest)


def _select_files(
    directory: Path, accept: Callable[[Path], bool]
) -> tuple[list[_File], list[Path]]:
    """Return the accepted files that are least deeply nested in their split, and the others."""
    paths = _list_files(directory)
    files = [_parse_split(path, directory) for path in paths if accept(path)]
    depths: dict[str, int] = {}
    for file in files:
        depths[file.split] = min(len(file.path.parts), depths.get(file.split, len(file.path.parts)))
    # Files without a split are the training text only if nothing else is, and none is nested less.
    if "train" in depths or depths.get("", 0) > min(depths.values(), default=0):
        depths.pop("", None)
    selected = [file for file in files if len(file.path.parts) == depths.get(file.split)]
    return selected, sorted({file.path for file in files} - {file.path for file in selected})


def find_split_tables(directory: Path) -> list[tuple[str, Path]]:
    """Return the files in `directory`, each after its split, if any path names a split."""
    files = _select_files(directory, bool)[0]
    return [(f.split or "train", f.path) for f in files] if any(f.split for f in files) else []


def _remove_common_components(files: list[_File]) -> list[_File]:
    """Remove the extensions and prefixes that all files have, and any ".txt"."""
    names = [re.sub(r"(?i)\.txt$", "", file.style).split(".") for file in files]
    common = set(names[0]).intersection(*names)
    return [
        file._replace(style=".".join(x for x in name if x not in common) or name[-1])
        for file, name in zip(files, names, strict=True)
    ]


def _parse_reference_numbers(files: list[_File]) -> list[_File]:
    numbered = [
        file._replace(style=match[1], reference_number=int(match[2] or match[3] or 0))
        if (match := _NUMBERED.fullmatch(file.style))
        else file
        for file in files
    ]
    # In style1.txt and style2.txt, the numbers are all that tells the styles apart.
    return numbered if len({file.style for file in numbered}) > 1 else files


def _list_partitions(files: list[_File]) -> list[list[_File]]:
    """Return each way to read the names as several parts that all have the same styles."""
    partitions = []
    for pattern in _PART_PATTERNS:
        matches = [match for file in files if (match := pattern.fullmatch(file.style))]
        styles_by_part: dict[str, set[str]] = {}
        for match in matches:
            styles_by_part.setdefault(match["part"], set()).add(match["style"])
        styles = {match["style"] for match in matches}
        is_complete = all(found == styles for found in styles_by_part.values())
        if len(matches) == len(files) and is_complete and min(len(styles), len(styles_by_part)) > 1:
            pairs = zip(files, matches, strict=True)
            partitions.append([f._replace(style=m["style"], part=m["part"]) for f, m in pairs])
    return partitions


def _remove_variants(files: list[_File]) -> list[_File]:
    """Remove a name that extends another, as spellchecked.src does src, or that train lacks."""
    components = {file.style: set(file.style.split(".")) for file in files}
    train_styles = {file.style for file in files if file.split in ("train", "")}
    return [
        file
        for file in files
        if not any(other < components[file.style] for other in components.values())
        and (not train_styles or file.style in train_styles)
    ]


def _rename_styles(files: list[_File], names_by_style: Mapping[str, Sequence[str]]) -> list[_File]:
    new_names = {name: style for style, names in names_by_style.items() for name in names}
    found = sorted({file.style for file in files})
    if unknown := [name for name in new_names if name not in found]:
        raise UserError(
            f"table.columns: no file has the style {unknown[0]!r}; the files' styles are: "
            + ", ".join(found)
        )
    return [f._replace(style=new_names[f.style]) for f in files if f.style in new_names]


def _align_files(split: str, files: list[_File]) -> list[AlignedFiles]:
    plain, numbered = dict[str, list[Path]](), dict[str, list[Path]]()
    for file in sorted(files, key=lambda file: (file.reference_number or 0, file.path)):
        group = plain if file.reference_number is None else numbered
        group.setdefault(file.style, []).append(file.path)
    numbers = [{x.reference_number for x in files if x.style == style} for style in numbered]
    if not plain and len(numbers) > 1 and numbers.count(numbers[0]) == len(numbers):
        # No style has a single file of sources, so the numbers are those of shards.
        shards = zip(*(numbered[style] for style in sorted(numbered)), strict=False)
        return [
            AlignedFiles(split, {s: [x] for s, x in zip(sorted(numbered), shard, strict=True)})
            for shard in shards
        ]
    if len(plain.keys() & numbered.keys()) > 1:  # Each direction has its own sources.
        return [AlignedFiles(split, numbered | {style: plain[style]}) for style in plain]
    styles = sorted(plain.keys() | numbered.keys())
    return [AlignedFiles(split, {s: plain.get(s, []) + numbered.get(s, []) for s in styles})]


def _group_files(files: list[_File]) -> list[AlignedFiles]:
    groups = itertools.groupby(
        sorted(files, key=lambda file: (file.split, file.part)), lambda f: (f.split, f.part)
    )
    return [x for (split, _), group in groups for x in _align_files(split or "train", list(group))]


def find_aligned_files(
    directory: Path,
    names_by_style: Mapping[str, Sequence[str]],
    score_fn: Callable[[AlignedFiles], float],
) -> tuple[list[AlignedFiles], list[Path]]:
    """Return the sets of aligned files in `directory`, and the files that belong to none.

    `names_by_style`, unless empty, selects and renames the styles. Of two readings of the names,
    that with the higher `score_fn` is used.
    """
    candidates, skipped = _select_files(
        directory, lambda path: not OTHER_FORMAT.fullmatch(strip_compression_suffix(path).suffix)
    )
    if len(candidates) < 2:
        return [], skipped
    # One file without a split can't be the training text of two styles.
    has_stray_file = sum(not file.split for file in candidates) == 1
    files = [file for file in candidates if file.split or not has_stray_file]
    files = _parse_reference_numbers(_remove_common_components(files))
    if partitions := _list_partitions(files):
        files = max(partitions, key=lambda partition: score_fn(_group_files(partition)[0]))
    files = _rename_styles(files, names_by_style) if names_by_style else _remove_variants(files)
    skipped += {file.path for file in candidates} - {file.path for file in files}
    return _group_files(files), sorted(skipped)


def list_layout_files(directory: Path) -> list[Path]:
    """Return the files in `directory` that a paired corpus may consist of."""
    return [file.path for file in _select_files(directory, bool)[0]]
