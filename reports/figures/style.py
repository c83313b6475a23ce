"""What all figures share: size, fonts, and one colour for each method."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from acmap.benchmarks.results import Run
from acmap.reports.pivot import METHOD_ORDER, Grid, backbone_name

# Okabe and Ito's colour-blind-safe set for the usual methods, then Paul Tol's for any others.
COLOURS = dict(zip(METHOD_ORDER, ("#56B4E9", "#009E73", "#0072B2", "#D55E00", "#E69F00", "#CC79A7"), strict=True))
_OTHER_COLOURS = ("#000000", "#332288", "#999933", "#882255", "#44AA99", "#777777")
_MARKERS = "os^DvPX*h<>"
_LINES = ("-", "--", ":", "-.")
_OTHER_SCRIPTS = ("Noto Sans CJK JP", "Noto Sans", "Arial Unicode MS", "Hiragino Sans", "Microsoft YaHei")


@dataclass(frozen=True)
class Picture:
    name: str  # of its files
    subject: str  # tells it from others of its name
    caption: str
    figure: Figure


@contextmanager
def house_style() -> Iterator[None]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    settings: Any = {
        "font.family": ["DejaVu Sans", *(name for name in _OTHER_SCRIPTS if name in installed)],
        "font.size": 10,
        "text.parse_math": False,  # A name with dollar signs stays text.
        "pdf.fonttype": 42,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": 10,
        "figure.titlesize": 11,
        "grid.alpha": 0.3,
    }
    with mpl.rc_context():
        mpl.rcdefaults()
        mpl.rcParams.update(settings)
        yield


def new_figure(heading: str, grid: Grid, run: Run, height: float = 4.0) -> Figure:
    figure = Figure(figsize=(6.4, height), layout="constrained")
    figure.suptitle(f"{wrapped(heading, 64)}\n{wrapped(f'{grid.column_of(run).title}, {backbone_name(run)}', 64)}")
    return figure


def whole_number_ticks(axis: Axis, most: int = 10) -> None:
    axis.set_major_locator(MaxNLocator(most, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=3, placeholder="…")


def looks(grid: Grid, runs: dict[str, Run]) -> dict[str, dict[str, Any]]:
    """By row: a method has its colour and marker, and its variants differ in line and fill."""
    others = [name for name in grid.methods if name not in COLOURS]
    colours = {**COLOURS, **dict(zip(others, cycle(_OTHER_COLOURS)))}
    markers = dict(zip(colours, cycle(_MARKERS)))
    styles = {}
    earlier: list[str] = []
    for row, run in runs.items():
        name = run.method.name
        variant = earlier.count(name)
        earlier.append(name)
        fill: Any = ("full", "none", "left", "top")[variant % 4]
        styles[row] = {
            "color": colours[name],
            "marker": markers[name],
            "linestyle": _LINES[variant % 4],
            "fillstyle": fill,
        }
    return styles


def finish(figure: Figure, axes: Axes, legend: dict[str, Artist]) -> None:
    """A grid, and a legend below the axes, where it hides nothing. The figure grows to hold it."""
    axes.grid(visible=True)
    labels = [wrapped(label, 34) for label in legend]
    columns = 4 if max(map(len, labels)) <= 14 else 2
    # matplotlib drops a label that starts with an underscore, so the texts are set afterwards.
    box = figure.legend(legend.values(), ["x"] * len(labels), loc="outside lower center", ncols=columns, frameon=False)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set_text(label)
    figure.set_figheight(figure.get_figheight() + 0.22 * sum(label.count("\n") + 1 for label in labels) / columns)
