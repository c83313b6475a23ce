"""Writing a whole report."""

import base64
import io
import re
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from acmap.benchmarks.output import Folder
from acmap.reports.choices import Choices
from acmap.reports.collect import Collection, collect
from acmap.reports.figures.accuracy import accuracy_curves, losses, task_accuracies
from acmap.reports.figures.analyses import analysis_pictures
from acmap.reports.figures.style import Picture, house_style
from acmap.reports.figures.tuning import sensitivities
from acmap.reports.page import Image, render_page
from acmap.reports.pivot import Column, Grid
from acmap.reports.tables.accuracy import accuracy_table, early_stop_table, ir_cm_table, main_table
from acmap.reports.tables.comparison import confusion_table, published_table
from acmap.reports.tables.cost import cost_table
from acmap.reports.tables.formats import as_csv, as_latex, as_markdown, as_text
from acmap.reports.tables.notes import caveats, describe_columns, own_settings
from acmap.reports.tables.paired import ablation_table, paired_table, plus_ablation_table
from acmap.reports.tables.scenarios import few_shot_table, frequency_table
from acmap.reports.tables.settings import settings_table
from acmap.reports.tables.table import Table
from acmap.reports.tables.timing import timing_table
from acmap.reports.tables.tuning import tuning_table
from acmap.reports.tuning import best_suite
from acmap.support.errors import UserError, bullet_list
from acmap.support.files import replacing
from acmap.support.terminal import log

_TABLE_FORMATS = {"md": as_markdown, "csv": as_csv, "tex": as_latex}
_MANIFEST = ".acmap-files"
_OWN_FILE = re.compile(r"(tables|figures)/[\w.-]+|best\.toml")


class Built(NamedTuple):
    page: Path
    summary: str  # the accuracy table, for a terminal


def build_report(
    folders: list[Folder], out: Path, choices: Choices | None = None, *, all_versions: bool = False
) -> Built:
    collection = collect(folders, all_versions=all_versions)
    if not (collection.results or collection.gaps or collection.analyses):
        places = ", ".join(str(folder.path) for folder in folders)
        raise UserError(f"There is no readable result in {places}.{bullet_list(collection.damaged)}")
    for problem in collection.damaged:
        log.warning("Left out: %s", problem)
    return write_report(collection, out, choices or Choices())


def write_report(collection: Collection, out: Path, choices: Choices) -> Built:
    grid = Grid(collection)
    choices.apply_to(grid)
    tables = all_tables(collection, grid)
    files = {f"tables/{t.name}.{end}": write(t).encode() for t in tables for end, write in _TABLE_FORMATS.items()}
    for empty in (table for table in tables if not table.rows):  # LaTeX could not say why it is empty.
        del files[f"tables/{empty.name}.tex"]
    if suite := best_suite(grid):
        files["best.toml"] = suite.encode()
    images = _draw(collection, grid, files)
    files["index.html"] = render_page(collection, grid, tables, images).encode()
    _replace_files(out, files)
    blocks = [_for_terminal(grid, column) for column in grid.columns]
    blocks += [collection.about_older, f"The best settings: {out.absolute() / 'best.toml'}" if suite else ""]
    return Built(out.absolute() / "index.html", "".join(f"\n{block}\n" for block in blocks if block))


def _for_terminal(grid: Grid, column: Column) -> str:
    suites_notes = dict.fromkeys(cell.run.note for cell in column.shown.values())
    table = as_text(accuracy_table(grid.rows, [column]))
    parts = [describe_columns([column]), table, *caveats([column], grid.rows), own_settings(column), *suites_notes]
    return "\n".join(filter(None, parts))


def all_tables(collection: Collection, grid: Grid) -> list[Table]:
    """Those that have rows, and the comparison with the papers, which says so when it has none."""
    accuracies = [main_table(grid), accuracy_table(grid.rows, grid.columns), ir_cm_table(grid), early_stop_table(grid)]
    for table in accuracies if collection.older else ():
        table.notes.append(collection.about_older)
    tables = [
        *accuracies,
        settings_table(grid),
        timing_table(grid, collection.analyses),
        cost_table(grid),
        paired_table(grid),
        frequency_table(grid),
        few_shot_table(grid),
        plus_ablation_table(grid),
        ablation_table(grid, "acmap-max"),
        tuning_table(grid, validation=True),
        tuning_table(grid, validation=False),
        confusion_table(grid),
    ]
    return [*(table for table in tables if table.rows), published_table(grid)]


def all_pictures(collection: Collection, grid: Grid) -> Iterator[Picture]:
    finished = [column for column in grid.columns if column.headline_rows]
    yield from (accuracy_curves(grid, column) for column in finished)
    for kind in ("timing", "landscape", "drift"):
        for analysis in collection.analyses:
            if analysis.findings.kind == kind and grid.shows(analysis.run):
                yield from analysis_pictures(grid, analysis)
    yield from sensitivities(grid)
    for column in finished:
        yield from (task_accuracies(grid, column), *losses(grid, column))


def _draw(collection: Collection, grid: Grid, files: dict[str, bytes]) -> list[Image]:
    """Add each figure to `files`."""
    images = []
    with house_style(), warnings.catch_warnings(record=True, action="always") as complaints:
        for picture in all_pictures(collection, grid):
            plain = unicodedata.normalize("NFKD", picture.subject).encode("ascii", "ignore").decode().lower()
            stem = first = f"figures/{picture.name}_{re.sub('[^a-z0-9]+', '-', plain).strip('-')[:100]}"
            copies = 1
            while f"{stem}.png" in files:
                stem = f"{first}_{(copies := copies + 1)}"
            for kind, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
                picture.figure.savefig(buffer := io.BytesIO(), format=kind, dpi=150, metadata=metadata)
                picture.figure.set_layout_engine("none")  # The PDF keeps the PNG's layout, which is slow to find.
                files[f"{stem}.{kind}"] = buffer.getvalue()
            encoded = base64.b64encode(files[f"{stem}.png"]).decode()
            images.append(Image(picture.figure.get_suptitle(), picture.caption, encoded, picture.name, picture.subject))
    if any("missing from font" in str(complaint.message) for complaint in complaints):
        log.warning("The figures lack a font for some characters. Installing Noto Sans CJK or Noto Sans may mend it.")
    return images


def _replace_files(out: Path, files: dict[str, bytes]) -> None:
    """Remove what an earlier report wrote and this one does not, and nothing else: `out` may be a paper's folder."""
    earlier: list[str] = []
    with suppress(OSError, ValueError):
        earlier = (out / _MANIFEST).read_text().split()
    try:
        for name, content in {**files, _MANIFEST: "\n".join(files).encode()}.items():
            with replacing(out / name, durable=False) as temporary:
                temporary.write_bytes(content)
        for name in set(earlier) - set(files):
            if _OWN_FILE.fullmatch(name):
                (out / name).unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write the report in {out}: {error.strerror}. Choose another --out.") from None
