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
from acmap.reports.collect import Collection, collect
from acmap.reports.figures.accuracy import accuracy_curves, task_accuracies
from acmap.reports.figures.analyses import analysis_pictures
from acmap.reports.figures.style import Picture, house_style
from acmap.reports.page import Image, render_page
from acmap.reports.pivot import Grid
from acmap.reports.tables.accuracy import accuracy_table, describe_columns, early_stop_table, ir_cm_table
from acmap.reports.tables.comparison import cost_table, paired_table, published_table
from acmap.reports.tables.table import Table, as_csv, as_latex, as_markdown, as_text
from acmap.reports.tables.timing import timing_table
from acmap.support.errors import UserError, bullet_list
from acmap.support.files import replacing
from acmap.support.terminal import log

_TABLE_FORMATS = {"md": as_markdown, "csv": as_csv, "tex": as_latex}
_MANIFEST = ".acmap-files"
_OWN_FILE = re.compile(r"(tables|figures)/[\w.-]+")


class Built(NamedTuple):
    page: Path
    summary: str  # the accuracy table, for a terminal


def build_report(folders: list[Folder], out: Path) -> Built:
    collection = collect(folders)
    if not (collection.results or collection.gaps or collection.analyses):
        places = ", ".join(str(folder.path) for folder in folders)
        raise UserError(f"There is no readable result in {places}.{bullet_list(collection.damaged)}")
    for problem in collection.damaged:
        log.warning("Left out: %s", problem)
    grid = Grid(collection)
    tables = all_tables(collection, grid)
    files = {f"tables/{t.name}.{end}": write(t).encode() for t in tables for end, write in _TABLE_FORMATS.items()}
    images = _draw(collection, grid, files)
    files["index.html"] = render_page(collection, grid, tables, images).encode()
    _replace_files(out, files)
    blocks = [f"{describe_columns([c])}\n{as_text(accuracy_table(grid.rows, [c]))}\n" for c in grid.columns]
    return Built(out.absolute() / "index.html", "\n" + "\n".join(blocks))


def all_tables(collection: Collection, grid: Grid) -> list[Table]:
    """Those that have rows, and the comparison with the paper, which says so when it has none."""
    tables = [accuracy_table(grid.rows, grid.columns), timing_table(grid, collection.analyses)]
    tables += [ir_cm_table(grid), early_stop_table(grid), cost_table(grid), paired_table(grid)]
    return [*(table for table in tables if table.rows), published_table(grid)]


def all_pictures(collection: Collection, grid: Grid) -> Iterator[Picture]:
    finished = [column for column in grid.columns if column.headline_rows]
    yield from (accuracy_curves(grid, column) for column in finished)
    for kind in ("timing", "landscape", "drift"):
        for analysis in collection.analyses:
            yield from analysis_pictures(grid, analysis) if analysis.findings.kind == kind else ()
    yield from (task_accuracies(grid, column) for column in finished)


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
            images.append(Image(picture.figure.get_suptitle(), picture.caption, encoded))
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
