"""What all figures share: size, fonts, and one colour for each method."""

import math
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from rich.cells import cell_len

from acmap.benchmarks.results import Run
from acmap.reports.naming import backbone_name
from acmap.reports.pivot import Grid

# Okabe and Ito's colours, Paul Tol's, and darker shades of them, so that each is readable as text.
_PALETTE = {
    "finetune": "777777", "lwf": "8C6D1F", "ewc": "6B8E9E", "slca": "882255",
    "l2p": "B8A000", "dualprompt": "77772A", "coda-prompt": "AA7744", "inflora": "7B4FD0", "sd-lora": "C2549D",
    "simplecil": "2F9BD6", "aper": "009E73", "ranpac": "CC79A7", "fecam": "2F8F80",
    "ease": "0072B2", "ssiat": "332288", "mos": "AA4499", "tuna": "117733", "min": "5D9C00", "care": "00899B",
    "acmap": "D55E00", "acmap-plus": "CC0022", "acmap-max": "7A0A3C", "acmap-bank": "D19000",
    "er": "4D6070", "derpp": "70504D", "icarl": "506B4D", "joint": "000000",
}  # fmt: skip
COLOURS = {name: f"#{colour}" for name, colour in _PALETTE.items()}
_QUIET_LINE, _QUIET_TEXT = "#BBBBBB", "#666666"
_OTHER_COLOURS = ("#6F2DBD", "#00A6A6", "#5C4033", "#EE3377", "#555555", "#66AA00")
_MARKERS = "osD^vPX<>pdh*"
_LINES = ("-", "--", ":", "-.")
_FILLS: Any = ("full", "none", "left", "top")
_WIDTH, _LEGEND_CHARACTERS = 6.4, 84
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
    figure = Figure(figsize=(_WIDTH, height), layout="constrained")
    title = grid.column_of(run).title
    subject = title if run.backbone.label else f"{title}, {backbone_name(run)}"
    figure.suptitle(f"{wrapped(heading, 64)}\n{wrapped(subject, 64)}")
    return figure


def whole_number_ticks(axis: Axis, most: int = 10) -> None:
    axis.set_major_locator(MaxNLocator(most, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=3, placeholder="…")


def plain_log_ticks(axis: Axis) -> None:
    """The usual labels are mathematical text, which is switched off."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(
        LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5)) if high > 5 * low else MaxNLocator(6)
    )
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.3g}"))
    axis.set_minor_locator(NullLocator())


def looks(grid: Grid, runs: dict[str, Run]) -> dict[str, dict[str, Any]]:
    """By row. A method has its colour and marker, and a few variants differ in line and fill. Many get a ramp."""
    others = [name for name in grid.methods if name not in COLOURS]
    colours = {**COLOURS, **dict(zip(others, cycle(_OTHER_COLOURS)))}
    markers = dict(zip(COLOURS, cycle(_MARKERS))) | dict(zip(others, cycle("osD^vPX")))
    names = [run.method.name for run in runs.values()]
    many = [row for row, run in runs.items() if names.count(run.method.name) > len(_LINES)]
    styles = {}
    for place, (row, name) in enumerate(zip(runs, names, strict=True)):
        variant = names[:place].count(name)
        colour, marker = colours[name], markers[name]
        if row in many:
            colour, marker = to_hex(mpl.colormaps["turbo"](many.index(row) / (len(many) - 1))), "osD^vPX"[variant % 7]
        styles[row] = {
            "color": colour,
            "marker": marker,
            "linestyle": _LINES[variant % 4],
            "fillstyle": _FILLS[variant % 4],
        }
    return styles


def quiet(look: dict[str, Any]) -> dict[str, Any]:
    """For a row that is not stressed."""
    return look | {"color": _QUIET_LINE, "marker": "", "linestyle": "-", "linewidth": 0.8, "zorder": 1.8}


def text_colour(look: dict[str, Any]) -> str:
    return _QUIET_TEXT if look["color"] == _QUIET_LINE else str(look["color"])


def shown_names(grid: Grid, runs: Mapping[str, Run]) -> dict[str, str]:
    return {row: grid.column_of(run).name_of(row, run) for row, run in runs.items()}


def finish(figure: Figure, axes: Axes, legend: dict[str, Artist]) -> None:
    """A grid, and a legend below the axes, where it hides nothing. The figure grows to hold it."""
    axes.grid(visible=True)
    labels = [wrapped(label, 70) for label in legend]
    longest = max(cell_len(line) for label in labels for line in label.splitlines() or [""])
    # matplotlib drops a label that starts with an underscore, so the texts are set afterwards.
    for columns in range(max(1, min(4, _LEGEND_CHARACTERS // (longest + 6))), 0, -1):
        box = figure.legend(
            legend.values(), ["x"] * len(labels), loc="outside lower center", ncols=columns, frameon=False, fontsize=9
        )
        for text, label in zip(box.get_texts(), labels, strict=True):
            text.set_text(label)
        size = box.get_window_extent().transformed(figure.dpi_scale_trans.inverted())
        if size.width < _WIDTH - 0.1 or columns == 1:
            break
        box.remove()
    figure.set_size_inches(max(_WIDTH, size.width + 0.1), figure.get_figheight() + size.height)
    if len(labels) > 10:
        figure.set_figheight(figure.get_figheight() + 0.8)


def panels(heading: str, grid: Grid, run: Run, count: int, **sharing: Any) -> tuple[Figure, list[Axes], int]:
    """A figure of small panels, and how many characters fit in one's title."""
    across = min(count, 2 if count <= 4 else 3 if count <= 9 else 4)
    down = math.ceil(count / across)
    figure = new_figure(heading, grid, run, 1.1 + down * {3: 1.9, 4: 1.55}.get(across, 2.5))
    every = list(figure.subplots(down, across, squeeze=False, **sharing).flatten())
    for unused in every[count:]:
        unused.remove()
    for axes in every[:count]:
        axes.tick_params(labelsize=8)
    return figure, every[:count], 64 // across
