"""Render an evaluation as one self-contained HTML file."""

import base64
import collections
import hashlib
import importlib.resources
import math
from typing import Any

import jinja2

from sst_jax.evaluation.report import cells
from sst_jax.evaluation.report.edits import compute_edits
from sst_jax.evaluation.results import COLUMNS, Evaluation

MAX_SENTENCES = 2000
"""Each rewrite adds about 130 bytes, so 30 systems stay under 10 MB."""
_REDUNDANT_COLUMNS = ("g_bleu", "t_ppl", "copies", "stock")
"""Omitted per sentence, where the edits and the other scores imply them."""


def html(evaluation: Evaluation) -> str:
    """Render the tables, the plot, and the rewrites of up to `MAX_SENTENCES` sentences."""
    from sst_jax.evaluation.report.plot import plot_tradeoff  # imports matplotlib

    files = importlib.resources.files(__package__)
    template, style, script = (
        (files / name).read_text("utf-8") for name in ("page.html.j2", "page.css", "page.js")
    )
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = environment.from_string(template).render(
        evaluation=evaluation,
        COLUMNS=COLUMNS,
        cells=cells,
        signatures={
            column: cells.label_signatures(evaluation, column) for column in evaluation.columns
        },
        plot=plot_tradeoff(evaluation),
        rewrites=_build_rewrite_data(evaluation),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    # A name that comes from a path may hold bytes that are not UTF-8.
    return page.encode(errors="backslashreplace").decode()


def _build_rewrite_data(evaluation: Evaluation) -> dict[str, Any]:
    """Return the data for the page's script: each system's edits and scores for each sentence."""
    systems = evaluation.systems
    columns = [
        name
        for name, column in COLUMNS.items()
        if column.sign
        and name not in _REDUNDANT_COLUMNS
        and any(name in s.by_sentence for s in systems)
    ]
    joined = _join_rewrites(evaluation)
    count = min(len(joined), MAX_SENTENCES)
    sentences = []
    for index in (k * len(joined) // count for k in range(count)):
        rewrites = {s: systems[s].system.rewrites[row] for s, row in joined[index].items()}
        first = next(iter(rewrites.values()))
        source_style = next((r.from_style for r in rewrites.values() if r.from_style), "?")
        edits_by_output = {
            output: compute_edits(first.source, output)
            for output in {r.output for r in rewrites.values()}
        }
        outputs: list[Any] = [None] * len(systems)
        for s, row in joined[index].items():
            by_sentence = systems[s].by_sentence
            values = [
                _round_score(by_sentence[name][row]) if name in by_sentence else None
                for name in columns
            ]
            outputs[s] = [edits_by_output[rewrites[s].output], values]
        sentences.append(
            {
                "number": index + 1,
                "direction": f"{source_style} → {first.to_style}",
                "source": first.source,
                "references": list(
                    dict.fromkeys(t for r in rewrites.values() for t in r.references)
                ),
                "outputs": outputs,
            }
        )
    names = [scores.system.name for scores in systems]
    return {"systems": names, "columns": columns, "total": len(joined), "sentences": sentences}


def _join_rewrites(evaluation: Evaluation) -> list[dict[int, int]]:
    """Return for each (source, target style) a map from system index to rewrite index."""
    rows: dict[tuple[str, str, int], dict[int, int]] = {}
    for s, scores in enumerate(evaluation.systems):
        occurrences = collections.Counter[tuple[str, str]]()  # a test set may repeat a sentence
        for row, rewrite in enumerate(scores.system.rewrites):
            key = rewrite.source, rewrite.to_style
            rows.setdefault((*key, occurrences[key]), {})[s] = row
            occurrences[key] += 1
    return list(rows.values())


def _round_score(value: float | None) -> float | None:
    return round(float(value), 1) if value is not None and math.isfinite(value) else None
