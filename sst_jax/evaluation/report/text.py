"""The scores as GitHub-flavoured Markdown."""

import re

from sst_jax.evaluation.report import cells
from sst_jax.evaluation.results import COLUMNS, Evaluation
from sst_jax.terminal import escape_text, format_code_span


def markdown(evaluation: Evaluation) -> str:
    """Render the scores, the missing columns, the baseline differences and the signatures."""
    blocks = _format_scores(evaluation)
    if evaluation.missing:
        reasons = (
            f"- `{name}`: {escape_markdown(reason)}" for name, reason in evaluation.missing.items()
        )
        blocks += ["## Missing", "\n".join(reasons)]
    blocks += _format_differences(evaluation)
    blocks += _format_columns(evaluation)
    return "\n\n".join(blocks) + "\n"


def _format_scores(evaluation: Evaluation) -> list[str]:
    columns = evaluation.columns
    letters = {column: cells.label_signatures(evaluation, column) for column in columns}
    has_stability = any(scores.unstable is not None for scores in evaluation.systems)
    rows = []
    for scores in evaluation.systems:
        row = dict.fromkeys(columns, "-")
        for column, estimate in scores.figures.items():
            parts = [cells.format_value(estimate), f"({cells.format_interval(estimate)})"]
            if column in (scores.unstable or ()):
                parts[0] = f"**{parts[0]}** †"
            if letter := letters[column][estimate.signature]:
                parts.append(f"({letter})")
            if column == "stock" and estimate.value:
                parts.append(f"“{escape_markdown(scores.stock_word)}”")
            row[column] = " ".join(parts)
        sentence_count = f"{len(scores.system.rewrites):,}"
        stability = [cells.format_stability(scores)] * has_stability
        rows.append(
            [escape_markdown(scores.system.name), *stability, sentence_count, *row.values()]
        )
    header = [
        "system",
        *["verdict"] * has_stability,
        "sentences",
        *map(cells.format_heading, columns),
    ]
    note = (
        f"† marks an unstable figure: {cells.format_thresholds(evaluation)}."
        if has_stability
        else "There are too few systems for a stability verdict."
    )
    return [
        "## Scores",
        format_markdown_table(header, rows),
        f"In brackets are 95% bootstrap intervals. {note}",
    ]


def _format_differences(evaluation: Evaluation) -> list[str]:
    compared = [scores for scores in evaluation.systems if scores.differences]
    if evaluation.baseline is None or not compared:
        return []
    columns = [c for c in evaluation.columns if any(c in s.differences for s in compared)]
    rows = []
    for scores in compared:
        row = dict.fromkeys(columns, "-")
        for column, d in scores.differences.items():
            row[column] = (
                f"{cells.format_value(d)} ({cells.format_interval(d)}), {cells.format_p_value(d.p)}"
            )
        rows.append([escape_markdown(scores.system.name), *row.values()])
    return [
        f"## Differences from {escape_markdown(evaluation.baseline)}",
        format_markdown_table(["system", *map(cells.format_heading, columns)], rows),
        "p is by a two-sided paired randomisation test, uncorrected for the number of comparisons.",
    ]


def _format_columns(evaluation: Evaluation) -> list[str]:
    lines = []
    for column in evaluation.columns:
        lines.append(f"- `{column}`: {COLUMNS[column].description}")
        for signature, letter in cells.label_signatures(evaluation, column).items():
            if signature:
                lines.append(f"  - {f'({letter}) ' if letter else ''}{format_code_span(signature)}")
    return ["## Columns and signatures", "\n".join(lines)]


def format_markdown_table(header: list[str], rows: list[list[str]]) -> str:
    delimiter_row = [":--", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, delimiter_row, *rows))


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", escape_text(" ".join(text.split())).plain)
