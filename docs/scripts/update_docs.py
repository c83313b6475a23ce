"""Rebuild the docs' tables and pictures from the files in docs/results.

A table stands between `<!-- table NAME FOLDER [OPTIONS] -->` and `<!-- end -->`. NAME is one of the report's tables or
of SHORT, and OPTIONS are `rows=`, `columns=` and `reference=`, as `acmap report` takes them.
"""

import re
import shlex
import shutil
import tempfile
from functools import cache, partial
from pathlib import Path

from acmap.benchmarks.output import Folder
from acmap.reports.build import all_tables, write_report
from acmap.reports.choices import Choices
from acmap.reports.collect import Collection, collect
from acmap.reports.pivot import Grid
from acmap.reports.tables.accuracy import main_table, shown_figure
from acmap.reports.tables.comparison import published_table
from acmap.reports.tables.formats import as_markdown
from acmap.reports.tables.table import METHOD, Entry, Heading, Record, Shown, Table, cell_record, frame_of, text

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "docs" / "results.md", ROOT / "docs" / "reproduce.md"]
TABLE = re.compile(r"(<!-- table (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


@cache
def results(folder: str) -> Collection:
    return collect([Folder(ROOT / "docs" / "results" / folder)])


def headline(grid: Grid) -> Table:
    """The main table's final accuracies beside each method's passes, the best on the first dataset first."""
    figures, first = {(r["method"], r["dataset"]): r for r in main_table(grid).records}, grid.columns[0]
    lines = [
        cell_record(first, row, passes=cell.run.method.passes)
        for row, cell in sorted(first.cells.items(), key=lambda each: each[1].merit, reverse=True)
        if row in grid.main_rows
    ]

    def final(dataset: str, line: Record) -> Entry:
        rivals = [r["final_mean"] for r in figures.values() if r["dataset"] == dataset and not r["keeps_images"]]
        record = figures[line["method"], dataset]
        return shown_figure(record, "final", bold=record["final_mean"] == max(rivals) and not line["keeps_images"])

    view = [METHOD, text("Passes an image", "passes")]
    view += [Shown(Heading(column.run.dataset.name), partial(final, column.title)) for column in grid.columns]
    return Table.of("headline", "", [], frame_of(lines), view)


def reproduced(grid: Grid) -> Table:
    """The published table's final accuracies, and the precision that each run had."""
    whole = published_table(grid)
    wanted = [Heading("Method", numeric=False), Heading("Measured", "Final"), Heading("Published", "Final")]
    rows = [[row[whole.headings.index(heading)] for heading in wanted] for row in whole.rows]
    cells = {(column.title, row): cell for column, row, cell in grid.shown_cells()}
    for row, record in zip(rows, whole.records, strict=True):
        results = cells[record["dataset"], record["method"]].results.values()
        row.append(Entry(", ".join(sorted({result.environment.precision for result in results}))))
    rows.sort(key=lambda row: float(row[2].text))  # Keeps a method's precisions together.
    return Table("reproduced", "", [], [*wanted, Heading("Precision", numeric=False)], rows)


SHORT = {"headline": headline, "reproduced": reproduced}


def table(request: str) -> str:
    name, folder, *pairs = shlex.split(request)
    options = dict(pair.split("=", 1) for pair in pairs)
    rows, columns = ([options[key]] if key in options else [] for key in ("rows", "columns"))
    Choices(rows, columns, options.get("reference")).apply_to(grid := Grid(results(folder)))
    tables = [SHORT[name](grid)] if name in SHORT else all_tables(results(folder), grid)
    built = next(each for each in tables if each.name == name)
    if name != "inference-time":  # Its notes name the hardware; the others' repeat what the page says once.
        built.notes = []
    return as_markdown(built).rstrip() + "\n"


def updated(page: str) -> str:
    return TABLE.sub(lambda match: f"{match[1]}{table(match[2])}{match[3]}", page)


def main() -> None:
    for page in PAGES:
        page.write_text(updated(page.read_text()))
    with tempfile.TemporaryDirectory() as report:
        write_report(results("comparison"), Path(report), Choices())
        for name in {name for page in PAGES for name in re.findall(r"pictures/(\S+\.png)", page.read_text())}:
            shutil.copy(Path(report, "figures", name), ROOT / "docs" / "pictures")


if __name__ == "__main__":
    main()
