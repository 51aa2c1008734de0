"""An SVG scatter plot of content and style scores, one point per system, coloured by CSS."""

import io
import itertools
import math
import unicodedata
import warnings
from typing import NamedTuple

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from sst_jax.evaluation.results import Evaluation, Scores
from sst_jax.terminal import escape_text

_STYLE_COLUMN = "acc_domain"
_FONT_SIZE = 9.0
_MAX_NAME_LENGTH = 30
_SETTINGS = {
    "font.size": _FONT_SIZE + 1,
    "text.parse_math": False,
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "report",  # makes element ids deterministic
    "xtick.major.size": 0,  # CSS cannot set the tick colour
    "ytick.major.size": 0,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


class Plot(NamedTuple):
    svg: str
    content_column: str
    omitted: list[str]
    """The names of the systems that lack the content or the style score."""


def plot_tradeoff(evaluation: Evaluation) -> Plot | None:
    """Return the plot, or None if no system has both a content and a style score."""
    with_style_score = [s for s in evaluation.systems if _STYLE_COLUMN in s.figures]
    # g_bleu needs references, so fall back to self_bleu if any system has none.
    content_column = (
        "g_bleu" if all("g_bleu" in s.figures for s in with_style_score) else "self_bleu"
    )
    plotted = [s for s in with_style_score if content_column in s.figures]
    if not plotted:
        return None
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=(11, 7.5 if len(plotted) > 10 else 4.5), dpi=72)
        axes = figure.add_axes((0.06, 0.1, 0.93, 0.88))
        _draw_points(axes, plotted, content_column, evaluation.thresholds)
        _draw_labels(axes, plotted, content_column)
        file = io.StringIO()
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(file, format="svg", transparent=True, metadata=metadata)
    svg = file.getvalue()
    omitted = [
        s.system.name
        for s in evaluation.systems
        if not {content_column, _STYLE_COLUMN} <= {*s.figures}
    ]
    return Plot(svg[svg.index("<svg") :], content_column, omitted)


def _draw_points(
    axes: Axes, systems: list[Scores], content_column: str, thresholds: dict[str, float]
) -> None:
    for i, scores in enumerate(systems):
        x, y = scores.figures[content_column], scores.figures[_STYLE_COLUMN]
        axes.plot(
            [x.low, x.high, math.nan, x.value, x.value],
            [y.value, y.value, math.nan, y.low, y.high],
            linewidth=1,
            gid=f"interval-{i}",
        )
        marker, kind = ("X", "unstable") if scores.unstable else ("o", "point")
        axes.plot(x.value, y.value, marker, ms=7, mew=0, zorder=3, gid=f"{kind}-{i}")
    for column, draw_line in (content_column, axes.axvline), (_STYLE_COLUMN, axes.axhline):
        if column in thresholds:
            draw_line(thresholds[column], linestyle="--", linewidth=1, gid=f"limit-{column}")
    axes.margins(0.08)
    axes.set(xlabel=f"Content kept: {content_column}", ylabel=f"Style reached: {_STYLE_COLUMN}")
    for limits, set_ticks, ticks in (
        (axes.get_xlim(), axes.set_xticks, axes.get_xticks()),
        (axes.get_ylim(), axes.set_yticks, axes.get_yticks()),
    ):
        set_ticks([t for t in ticks if max(limits[0], 0) <= t <= min(limits[1], 100)])


def _draw_labels(axes: Axes, systems: list[Scores], content_column: str) -> None:
    """Put each label at the nearest free position, in descending order of point density."""
    points = [(s.figures[content_column].value, s.figures[_STYLE_COLUMN].value) for s in systems]
    positions = axes.transData.transform(points).tolist()
    occupied = [Bbox.from_bounds(x - 6.5, y - 4, 13, 8) for x, y in positions]
    densities = [
        sum(math.dist(position, other) < 50 for other in positions) for position in positions
    ]
    for i in sorted(range(len(systems)), key=lambda i: -densities[i]):
        name = _truncate_name(escape_text(systems[i].system.name).plain)
        (x, y), (dx, dy) = (
            positions[i],
            _find_label_offset(positions[i], _estimate_label_width(name), occupied, axes.bbox),
        )
        leader = {"arrowstyle": "-", "linewidth": 0.6, "relpos": (int(dx < 0), 0.5), "shrinkB": 4}
        axes.annotate(
            name,
            points[i],
            (dx, dy),
            textcoords="offset points",
            ha="right" if dx < 0 else "left",
            va="center",
            fontsize=_FONT_SIZE,
            arrowprops=leader | {"patchA": None, "shrinkA": 1} if math.hypot(dx, dy) > 10 else None,
        )
        occupied.append(_make_label_box(x, y, dx, dy, _estimate_label_width(name)))
        # Reserve points on the leader line, so that later labels do not overlap it.
        occupied += [Bbox.from_bounds(x + dx * k / 8, y + dy * k / 8, 0, 0) for k in range(2, 8)]


def _find_label_offset(
    position: list[float], width: float, occupied: list[Bbox], bounds: Bbox
) -> tuple[float, float]:
    """Return the nearest offset from `position` that minimizes the label's overlap count."""
    best_offset, min_overlap_count = (7.0, 0.0), math.inf
    angles = (0, 180, 30, -30, 150, -150, 60, -60, 120, -120, 85, -85, 95, -95)
    for radius, angle in itertools.product(range(7, 200, 7), map(math.radians, angles)):
        dx, dy = radius * math.cos(angle), radius * math.sin(angle)
        box = _make_label_box(position[0], position[1], dx, dy, width)
        if bounds.contains(box.x0, box.y0) and bounds.contains(box.x1, box.y1):
            overlap_count = box.count_overlaps(occupied)
            if overlap_count == 0:
                return dx, dy
            if overlap_count < min_overlap_count:
                best_offset, min_overlap_count = (dx, dy), overlap_count
    return best_offset


def _make_label_box(x: float, y: float, dx: float, dy: float, width: float) -> Bbox:
    return Bbox.from_bounds(
        x + dx - width * (dx < 0), y + dy - 0.6 * _FONT_SIZE, width, 1.2 * _FONT_SIZE
    )


def _estimate_label_width(name: str) -> float:
    """Return the width of `name` in points. The page uses a monospace font for labels."""
    return (
        0.61 * _FONT_SIZE * sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in name)
    )


def _truncate_name(name: str) -> str:
    """Elide the middle of a long `name`: paths and setting lists may differ at either end."""
    half = _MAX_NAME_LENGTH // 2
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[: half - 1]}…{name[-half:]}"
