"""The self-contained HTML page."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from acmap.reports.collect import Collection
from acmap.reports.curves import Curves
from acmap.reports.figures.style import looks, shown_names
from acmap.reports.pivot import Column, Grid
from acmap.reports.tables.formats import as_latex
from acmap.reports.tables.notes import describe_columns
from acmap.reports.tables.table import Table
from acmap.support.names import show_settings

# The tables and figures that are shown open, in this order. Any other follows, folded.
_OPEN = (
    "main",
    "accuracy-against-time",
    "accuracy-curves",
    "long-tail",
    "few-shot",
    "tuning",
    "tuning-on-test",
    "sensitivity",
    "inference-time",
    "time-against-tasks",
    "ablation-ir-cm",
    "ablation-early-stop",
    "ablation-acmap-plus",
    "ablation-acmap-max",
)
_FIGURE_TITLES = {
    "accuracy-against-time": "Accuracy against inference time",
    "accuracy-curves": "Accuracy after each task",
    "sensitivity": "Sensitivity to each setting",
    "time-against-tasks": "Inference time against tasks",
    "landscape": "Test error between adapters",
    "drift": "Prototype drift",
    "task-accuracy": "Accuracy on each task",
    "losses": "Training losses",
}


class Image(NamedTuple):
    description: str
    caption: str
    png_base64: str
    name: str = ""
    subject: str = ""


class _Section(NamedTuple):
    name: str
    title: str
    table: Table | None
    images: list[Image]


def render_page(collection: Collection, grid: Grid, tables: list[Table], images: list[Image]) -> str:
    templates = Environment(
        loader=PackageLoader("acmap.reports"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters |= {"pairs": show_settings, "latex": as_latex}
    sections = _sections(tables, images)
    charts = {column.title: _chart(grid, column) for column in grid.columns if column.headline_rows}
    used = [each.environment for each in collection.results] + [each.environment for each in collection.analyses]
    return templates.get_template("report.html").render(
        collection=collection,
        columns=grid.columns,
        subject=describe_columns(grid.columns),
        as_published=sum(result.as_published for result in collection.results),
        warnings=_warnings(grid),
        open_sections=[sections[name] for name in _OPEN if name in sections],
        folded_sections=[section for name, section in sections.items() if name not in _OPEN],
        charts=charts,
        plotly=get_plotlyjs() if charts else "",
        environments=sorted(Counter((e.hardware, e.precision, show_settings(e.versions)) for e in used).items()),
    )


def _sections(tables: list[Table], images: list[Image]) -> dict[str, _Section]:
    sections = {table.name: _Section(table.name, table.title, table, []) for table in tables}
    for image in images:
        title = _FIGURE_TITLES.get(image.name, image.name)
        sections.setdefault(image.name, _Section(image.name, title, None, [])).images.append(image)
    return sections


def _chart(grid: Grid, column: Column) -> dict[str, Any]:
    """What report.js draws in the place of the accuracy curves."""
    curves, stressed = Curves.of(column), column.stressed_rows
    runs = {row: column.cells[row].run for row in curves.top1}
    styles, names = looks(grid, runs), shown_names(grid, runs)
    lines = [
        {
            "name": names[row],
            "top1": [None if np.isnan(value) else round(value, 2) for value in top1.mean(0).tolist()],
            "colour": styles[row]["color"],
            "isOn": row in stressed,
        }
        for row, top1 in curves.top1.items()
    ]
    return {"title": column.title, "unit": curves.unit, "seen": curves.seen, "lines": lines}


def _warnings(grid: Grid) -> list[str]:
    """Each once, with the columns that it is about."""
    places: dict[str, dict[str, None]] = defaultdict(dict)
    for column, _, cell in grid.shown_cells():
        said = [note for result in cell.results.values() for note in (*result.warnings, *result.environment.notes)]
        for note in filter(None, (cell.run.note, *cell.run.dataset.notes, *said)):
            places[note][column.title] = None
    return [f"{', '.join(titles)}: {note}" for note, titles in places.items()]
