"""The summary printed before training: corpus statistics, and the dropped rows."""

from pathlib import Path

import numpy as np

from sst_jax.data.corpus import Corpus
from sst_jax.data.dropped import Dropped
from sst_jax.data.style_cues import find_style_cues
from sst_jax.data.tables.json_lines import encode_json_line
from sst_jax.data.tokens import Ids, Ragged
from sst_jax.store.files import open_atomically
from sst_jax.terminal import log_message

DROPPED, TOO_LONG = "dropped.jsonl", "too-long.jsonl"
_MAX_REASONS, _MAX_LOCATIONS = 12, 3


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _describe_dropped(dropped: Dropped) -> list[str]:
    groups = sorted(dropped.rows.items(), key=lambda group: -len(group[1]))
    lines = []
    for (reason, origin), numbers in groups[:_MAX_REASONS]:
        more = [*map(str, numbers[1:_MAX_LOCATIONS]), *["..."] * (len(numbers) > _MAX_LOCATIONS)]
        locations = ", ".join([origin.format_location(numbers[0]), *more])
        lines.append(f"{_format_count(len(numbers), 'row')}: {reason} ({locations})")
    if rest := sum(len(numbers) for _, numbers in groups[_MAX_REASONS:]):
        lines.append(f"{_format_count(rest, 'row')}: other reasons")
    return lines + [
        f"{_format_count(len(texts), 'sentence')}: {reason}"
        for reason, texts in dropped.sentences.items()
    ]


def log_corpus_summary(
    corpus: Corpus, train: tuple[Ragged, Ids], dev_labels: Ids, window: int, run: Path, stage: Path
) -> None:
    """Print the summary, and write the dropped rows to the run directory."""
    lengths, labels = train[0].lengths, train[1]
    log_message(f"corpus: {len(corpus.styles)} styles")
    for label, style in enumerate(corpus.styles):
        sizes = lengths[labels == label]
        log_message(
            f"  {style}: {len(sizes):,} train, {np.count_nonzero(dev_labels == label):,} dev and "
            f"{corpus.test.labels.count(label):,} test sentences; {sizes.min()} to {sizes.max()} "
            f"tokens, median {np.median(sizes):.0f}"
        )
    log_message(
        "what separates the styles most (share of its sentences, against the other styles'):"
    )
    for style, cues in zip(
        corpus.styles, find_style_cues(corpus.train, len(corpus.styles)), strict=True
    ):
        listing = "; ".join(
            f"{cue.description} ({cue.share:.0%} against {cue.other_share:.0%})" for cue in cues
        )
        log_message(f"  {style}: {listing or 'no single feature'}")
    if reasons := _describe_dropped(corpus.dropped):
        with open_atomically(run / DROPPED) as file:
            file.writelines(map(encode_json_line, corpus.dropped.iter_records()))
        log_message(f"dropped, and listed in {run / DROPPED}:")
        for line in reasons:
            log_message(f"  {line}")
    if too_long := (stage / TOO_LONG).read_bytes().count(b"\n"):
        log_message(f"dropped, and listed in {stage / TOO_LONG}:")
        log_message(f"  {_format_count(too_long, 'sentence')}: more than {window} tokens")
