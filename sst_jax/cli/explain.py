"""The `explain` command."""

import dataclasses
from collections.abc import Sequence
from json import dumps
from typing import TYPE_CHECKING, Annotated, Any

import tyro
from rich.console import Group
from rich.table import Table
from rich.text import Text

import sst_jax
from sst_jax.cli import parse
from sst_jax.cli.options import Run, Source, get_given_settings, make_setting_flags
from sst_jax.terminal import escape_text, stdout

if TYPE_CHECKING:
    from sst_jax.methods.sst.explain import Explanation

_SettingFlags: Any = make_setting_flags(["sst"])


def _get_colour(importance: float, largest: float) -> str:
    """Red for a word that carries the source style, blue for one that works against it."""
    pale = round(255 - 170 * abs(importance) / (largest or 1))
    return (
        f"black on rgb(255,{pale},{pale})" if importance > 0 else f"black on rgb({pale},{pale},255)"
    )


def _make_table(headings: Sequence[str], rows: Sequence[Sequence[Text | str]]) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(escape_text(heading))
    for row in rows:
        table.add_row(*(escape_text(cell) if isinstance(cell, str) else cell for cell in row))
    return table


def _render_explanation(explanation: Explanation) -> Group:
    largest = max(abs(word.importance) for word in explanation.words)
    words = [(w, _get_colour(w.importance, largest)) for w in explanation.words]
    probability_label = f"p({explanation.source})"
    scores = [
        (escape_text(w.text.strip(), colour), f"{w.importance:+6.2f}", f"{w.probability_drop:+.3f}")
        for w, colour in words
    ]
    removals = [(r.word, f"{r.probability:.3f}", r.left) for r in explanation.removals]
    return Group(
        Text.assemble(*(escape_text(w.text, colour) for w, colour in words)),
        escape_text(f"{probability_label} = {explanation.probability:.3f}"),
        "",
        _make_table(("word", "importance (log-odds)", f"drop in {probability_label}"), scores),
        "",
        _make_table(("deleted", probability_label, "what is left"), removals),
        "",
        _make_table(
            (f"share of {explanation.target}", "style walk"),
            [(f"{x:.2f}", s) for x, s in explanation.walk],
        ),
    )


def explain(
    text: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="TEXT")],
    model: Run,
    to: Annotated[str | None, tyro.conf.arg(metavar="STYLE")] = None,
    source: Source = None,
    json: bool = False,
    *,
    settings: _SettingFlags,
) -> None:
    """Show each word's importance, the deletion steps, and a walk between two styles.

    Args:
        text: One sentence, in quotes.
        model: A finished run directory, or a hub name: OWNER/NAME[@REVISION].
        to: The style to walk to. By default, the classifier's least likely.
        source: The style that the sentence has. By default, the classifier's likeliest.
        json: Print JSON in place of the tables.
    """
    explanation = sst_jax.load(model).explain(text, to, source, **get_given_settings(settings))
    if json:
        print(dumps(dataclasses.asdict(explanation), indent=2))
    else:
        stdout.print(_render_explanation(explanation))


def main(arguments: Sequence[str]) -> None:
    parse(explain, "explain", arguments)
