"""An evaluation and sample rewrites, formatted for a terminal or as JSON."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from sst_jax.evaluation.results import COLUMNS, Evaluation, Scores
from sst_jax.evaluation.systems import System
from sst_jax.terminal import escape_text


def _round_floats(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _round_floats(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_round_floats(item) for item in value]
    return round(value, 4) if isinstance(value, float) else value


def _to_json_object(scores: Scores, evaluation: Evaluation) -> dict[str, Any]:
    estimates, references = scores.figures, scores.system.references
    return {
        "system": scores.system.name,
        **{name: estimates[name].value if name in estimates else None for name in COLUMNS},
        "stock_word": scores.stock_word,
        "sentences": len(references),
        "referenced": sum(map(bool, references)),
        "references": max(map(len, references)),
        "intervals": {name: [estimate.low, estimate.high] for name, estimate in estimates.items()},
        "signatures": {name: estimate.signature for name, estimate in estimates.items()},
        "missing": evaluation.missing,
        "directions": [
            {
                "from": direction.from_style,
                "to": direction.to_style,
                "sentences": direction.sentence_count,
                **direction.figures,
            }
            for direction in scores.directions
        ],
        "baseline": evaluation.baseline,
        "differences": {
            name: difference._asdict() for name, difference in scores.differences.items()
        },
        "unstable": scores.unstable,
        "thresholds": evaluation.thresholds,
    }


def format_json(evaluation: Evaluation) -> str:
    """Return a JSON list with one object per system."""
    objects = [_to_json_object(scores, evaluation) for scores in evaluation.systems]
    return json.dumps(_round_floats(objects), indent=2, allow_nan=False)


def format_sentence_json_lines(evaluation: Evaluation) -> str:
    """Return JSON Lines in the evaluator's input format, with each sentence's scores added."""
    records = (
        {
            "system": scores.system.name,
            **rewrite.to_record(),
            **{name: values[i] for name, values in scores.by_sentence.items()},
        }
        for scores in evaluation.systems
        for i, rewrite in enumerate(scores.system.rewrites)
    )
    return "".join(json.dumps(_round_floats(record), allow_nan=False) + "\n" for record in records)


def _build_difference_table(evaluation: Evaluation) -> Table:
    table = Table("system", "column", box=None, pad_edge=False)
    for heading in escape_text(f"less {evaluation.baseline}"), "95% interval", "p":
        table.add_column(heading, justify="right")
    for scores in evaluation.systems:
        for name, difference in scores.differences.items():
            cells = (
                f"{difference.value:+.1f}",
                f"{difference.low:+.1f} to {difference.high:+.1f}",
                f"{difference.p:.3f}",
            )
            table.add_row(escape_text(scores.system.name), name, *cells)
    return table


def _format_cell(scores: Scores, name: str) -> Text:
    if name not in scores.figures:
        return Text("-")
    text = f"{scores.figures[name].value:.1f}"
    return Text(f"!{text}", "red") if name in (scores.unstable or ()) else Text(text)


def format_signature_notes(systems: Sequence[Scores]) -> list[str]:
    """Return a line per column and signature, naming the systems if their signatures differ."""
    notes = []
    for name in (name for name, column in COLUMNS.items() if column.sign):
        names_by_signature: dict[str, list[str]] = {}
        for scores in systems:
            if name in scores.figures:
                names_by_signature.setdefault(scores.figures[name].signature, []).append(
                    scores.system.name
                )
        for signature, names in names_by_signature.items():
            qualifier = f" of {', '.join(names)}" if len(names_by_signature) > 1 else ""
            notes.append(f"{name}{qualifier}: {signature}")
    return notes


def build_score_table(evaluation: Evaluation) -> Group:
    """Return the table with one row per system, the baseline differences and the signatures."""
    table, columns = Table("system", box=None, pad_edge=False), evaluation.columns
    for name in columns:
        table.add_column(name, justify="right")
    table.add_column("stock_word")
    for scores in evaluation.systems:
        cells = (_format_cell(scores, name) for name in columns)
        table.add_row(escape_text(scores.system.name), *cells, escape_text(scores.stock_word))
    parts: list[RenderableType] = [table, ""]
    if evaluation.baseline is not None and len(evaluation.systems) > 1:
        parts += [_build_difference_table(evaluation), ""]
    notes = format_signature_notes(evaluation.systems)
    if thresholds := evaluation.thresholds:
        threshold_list = ", ".join(
            f"{name} {threshold:.1f}" for name, threshold in thresholds.items()
        )
        notes.append(f"! unstable, as worse than: {threshold_list}")
    parts += [escape_text(note, "dim") for note in notes]
    parts += [
        escape_text(f"{name} is missing: {reason}") for name, reason in evaluation.missing.items()
    ]
    return Group(*parts)


def format_samples(system: System, count: int = 6) -> Group:
    """Format `count` evenly spaced rewrites of `system`, so that each direction is sampled."""
    rewrites = system.rewrites
    width = max(len(name or "") for r in rewrites for name in (r.from_style, r.to_style))
    lines = []
    for i in sorted({k * len(rewrites) // count for k in range(count)}):
        r = rewrites[i]
        for style, text in (r.from_style or "", r.source), (r.to_style, r.output):
            lines.append(
                Text.assemble(escape_text(style.ljust(width), "dim"), "  ", escape_text(text))
            )
        lines.append(Text())
    return Group(*lines)
