"""The pairs of a paired corpus: storing them as text, and scoring rewrites against them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from sst_jax import cluster
from sst_jax.data.alignment import find_changes
from sst_jax.data.corpus import Corpus, Split
from sst_jax.data.tables.json_lines import encode_json_line
from sst_jax.data.tokens import BoolArray, Ids, Ragged
from sst_jax.data.words import tokenize
from sst_jax.errors import UserError
from sst_jax.store.files import write_atomically
from sst_jax.terminal import log_message
from sst_jax.text.chunks import build_model_input
from sst_jax.text.processor import TextProcessor, normalise_line
from sst_jax.text.punctuation import split_ending
from sst_jax.text.surface import Conventions

DROPPED_PAIRS = "dropped-pairs.jsonl"
_MIN_LOWERCASE_SHARE = 0.2


class ReferenceSet(NamedTuple):
    """A sentence and its human rewrites into one style, as the corpus has them."""

    source: str
    source_style: int
    target_style: int
    references: list[str]


def save_reference_sets(directory: Path, corpus: Corpus) -> None:
    for name in "train", "dev":
        split = getattr(corpus, name)
        sets = [
            ReferenceSet(split.texts[index], split.labels[index], target, references)
            for target in range(len(corpus.styles))
            for index, references in corpus.group_references(name, target).items()
        ]
        write_atomically(directory / f"{name}.pairs.json", msgspec.json.encode(sets))


def load_reference_sets(directory: Path, split_name: str) -> list[ReferenceSet]:
    """Read the pairs of "train" or "dev" from the `directory` of the stage `tokens`."""
    content = (directory / f"{split_name}.pairs.json").read_bytes()
    return msgspec.json.decode(content, type=list[ReferenceSet])


def load_target_sets(
    directory: Path, styles: Sequence[str], targets: Sequence[str]
) -> tuple[list[ReferenceSet], list[ReferenceSet]]:
    """Return the train and dev sets whose target style is one of `targets`; by default, all."""
    if unknown := set(targets).difference(styles):
        raise UserError(
            f"targets: {min(unknown)!r} is not one of {', '.join(styles)}; correct it, in a "
            "new directory"
        )
    indices = [styles.index(style) for style in targets or styles]
    train_sets, dev_sets = (
        [item for item in load_reference_sets(directory, split) if item.target_style in indices]
        for split in ("train", "dev")
    )
    if not dev_sets:
        raise UserError(
            f"targets: no dev sentence has a reference in the style {targets[0]}, so it "
            "cannot be scored; add another style, in a new directory"
        )
    return train_sets, dev_sets


def detect_shared_conventions(corpus: Corpus) -> Conventions:
    """Return the conventions to write all styles in, so that preprocessing is not taken for style.

    Writers who were shown preprocessed sources restore case and spacing only some of the time.
    Case is a part of the style if the other styles nearly always have capitals.
    """
    texts: list[list[str]] = [[] for _ in corpus.styles]
    for text, label in zip(corpus.train.texts, corpus.train.labels, strict=True):
        texts[label].append(text)
    by_style = [Conventions.of(style_texts) for style_texts in texts]
    lowercase_share = min(sum(map(str.islower, group)) / len(group) for group in texts)
    return msgspec.structs.replace(
        next((found for found in by_style if found.tokenised), by_style[0]),
        lowercase=any(c.lowercase for c in by_style) and lowercase_share >= _MIN_LOWERCASE_SHARE,
    )


def normalise_split(split: Split, conventions: Conventions) -> Split:
    return Split([normalise_line(text, conventions) for text in split.texts], split.labels)


def _copy_spacing(source: str, rewrite: str) -> str:
    """Undo each edit that only tokenizes a contraction in another way: "do n't", "don 't"."""
    old, new = source.split(), rewrite.split()
    for i, i_end, j, j_end in reversed(find_changes(old, new)):
        before, after = " ".join(old[i:i_end]), " ".join(new[j:j_end])
        has_same_case = before.islower() == after.islower()
        if "'" in before and "'" in after and has_same_case and tokenize(before) == tokenize(after):
            new[j:j_end] = old[i:i_end]
    return " ".join(new)


def _split_line(text: str, processor: TextProcessor) -> tuple[str, str]:
    return split_ending(normalise_line(text, processor.conventions))


def normalise_pair(source: str, rewrite: str, processor: TextProcessor) -> tuple[str, str]:
    """Return both as the model reads and writes them, without edits that `transfer` would undo."""
    (body, ending), (new_body, new_ending) = (_split_line(x, processor) for x in (source, rewrite))
    if processor.conventions.tokenised:
        new_body = _copy_spacing(body, new_body)
    return (
        build_model_input(body, ending, processor),
        build_model_input(new_body, ending if processor.keeps_endings else new_ending, processor),
    )


def _report_dropped(path: Path, texts: list[tuple[str, str]], reasons: list[str]) -> None:
    counts = Counter(reasons)
    log_message(f"pairs: {counts.pop('', 0):,} to train on, counting each direction")
    if counts:
        records = (
            {"reason": reason, "source": source, "rewrite": rewrite}
            for (source, rewrite), reason in zip(texts, reasons, strict=True)
            if reason
        )
        write_atomically(path, b"".join(map(encode_json_line, records)))
        log_message(f"dropped, and listed in {path}:")
    for reason, count in counts.most_common():
        log_message(f"  {count:,} of {len(texts):,} pairs: {reason}")


def encode_pairs(
    sets: Sequence[ReferenceSet],
    processor: TextProcessor,
    run_directory: Path,
    checks: Mapping[str, Callable[[Ragged, Ragged], BoolArray]] = {},
) -> tuple[Ragged, Ragged, Ids]:
    """Return the sources, rewrites and target styles to train on, and report the other pairs.

    `checks` maps a further reason for dropping to a function that marks the pairs to keep.
    """
    texts = [(item.source, reference) for item in sets for reference in item.references]
    lines = [normalise_pair(*pair, processor) for pair in texts]
    sources, rewrites = (processor.encode_lines(side) for side in zip(*lines, strict=True))
    styles = np.array([item.target_style for item in sets for _ in item.references], np.int32)

    reasons = np.full(len(texts), "", object)
    reasons[[source == rewrite for source, rewrite in lines]] = "nothing to edit"
    lengths = np.maximum(sources.lengths, rewrites.lengths)
    reasons[lengths > processor.window] = f"more than {processor.window} tokens"
    for reason, check in checks.items():
        if len(rows := np.flatnonzero(reasons == "")):
            reasons[rows[~check(sources.take(rows), rewrites.take(rows))]] = reason
    if cluster.is_primary():
        _report_dropped(run_directory / DROPPED_PAIRS, texts, reasons.tolist())
    if not len(rows := np.flatnonzero(reasons == "")):
        raise UserError(f"no pair can be learned; see {run_directory / DROPPED_PAIRS}")
    return sources.take(rows), rewrites.take(rows), styles[rows]


def rewrite_sources(
    rewrite: Callable[[Ragged, Ids, Ids], Ragged],
    sets: Sequence[ReferenceSet],
    processor: TextProcessor,
) -> list[str]:
    """Return the rewrite of each source. One that exceeds the window stays as it is."""
    parts = [_split_line(item.source, processor) for item in sets]
    outputs = [body + ending for body, ending in parts]
    tokens = processor.encode_lines([build_model_input(*part, processor) for part in parts])
    rows = np.flatnonzero((tokens.lengths > 0) & (tokens.lengths <= processor.window))
    styles = np.array([(item.source_style, item.target_style) for item in sets], np.int32)[rows]
    rewrites = processor.tokenizer.decode(rewrite(tokens.take(rows), *styles.T).tolist())
    for row, text in zip(rows.tolist(), rewrites, strict=True):
        outputs[row] = split_ending(text)[0] + parts[row][1] if processor.keeps_endings else text
    return outputs
