"""The self-contained HTML page."""

from collections import Counter, defaultdict
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from acmap.reports.collect import Collection
from acmap.reports.pivot import Grid
from acmap.reports.tables.notes import describe_columns
from acmap.reports.tables.table import Table
from acmap.support.names import show_value


class Image(NamedTuple):
    description: str
    caption: str
    png_base64: str
    name: str = ""


def render_page(collection: Collection, grid: Grid, tables: list[Table], images: list[Image]) -> str:
    templates = Environment(
        loader=PackageLoader("acmap.reports"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters["pairs"] = _pairs
    used = [each.environment for each in collection.results] + [each.environment for each in collection.analyses]
    return templates.get_template("report.html").render(
        collection=collection,
        columns=grid.columns,
        subject=describe_columns(grid.columns),
        as_published=sum(result.as_published for result in collection.results),
        tables={table.name: table for table in tables},
        warnings=_warnings(grid),
        images=images,
        environments=sorted(Counter((e.hardware, e.precision, _pairs(e.versions)) for e in used).items()),
    )


def _warnings(grid: Grid) -> list[str]:
    """Each once, with the columns that it is about."""
    places: dict[str, dict[str, None]] = defaultdict(dict)
    for column in grid.columns:
        for cell in column.shown.values():
            said = [note for result in cell.results.values() for note in (*result.warnings, *result.environment.notes)]
            for note in (*cell.run.dataset.notes, *said):
                places[note][column.title] = None
    return [f"{', '.join(titles)}: {note}" for note, titles in places.items()]


def _pairs(values: dict[str, object] | dict[str, str]) -> str:
    return ", ".join(f"{key}={show_value(value)}" for key, value in values.items())
