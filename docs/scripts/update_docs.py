"""Rebuild the docs' tables and pictures from the files in results/.

A table stands between `<!-- table NAME FOLDER... -->` and `<!-- end -->`. NAME is one of the report's tables, or
`headline` for the accuracy table without ablations.
"""

import re
import shutil
import tempfile
from pathlib import Path

from acmap.benchmarks.output import Folder
from acmap.reports.build import all_tables, build_report
from acmap.reports.collect import collect
from acmap.reports.pivot import Grid
from acmap.reports.tables.accuracy import accuracy_table
from acmap.reports.tables.formats import as_markdown

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "docs" / "results.md"]
TABLE = re.compile(r"(<!-- table (\S+) (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(name: str, folders: list[str]) -> str:
    collection = collect([Folder(ROOT / "docs" / "results" / folder) for folder in folders])
    grid = Grid(collection)
    tables = {each.name: each for each in all_tables(collection, grid)}
    tables["headline"] = accuracy_table(grid.columns[0].headline_rows, grid.columns)
    return as_markdown(tables[name])


def updated(text: str) -> str:
    return TABLE.sub(lambda match: f"{match[1]}{table(match[2], match[3].split())}{match[4]}", text)


def main() -> None:
    for page in PAGES:
        page.write_text(updated(page.read_text()))
    with tempfile.TemporaryDirectory() as report:
        build_report([Folder(path) for path in sorted((ROOT / "docs" / "results").iterdir())], Path(report))
        for name in {name for page in PAGES for name in re.findall(r"pictures/(\S+\.png)", page.read_text())}:
            shutil.copy(Path(report, "figures", name), ROOT / "docs" / "pictures")


if __name__ == "__main__":
    main()
