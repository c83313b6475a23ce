"""Commands on an output folder: `status`, `cancel`, `report` and `cache`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from acmap.cli import options
from acmap.support.errors import UserError
from acmap.support.terminal import log, size_text

if TYPE_CHECKING:
    from acmap.benchmarks.execution.status import RunStatus
    from acmap.benchmarks.output import Folder

OutFolder = Annotated[Path, Argument(metavar="DIR", help="The --out folder of a sweep.")]


def status(out: OutFolder, as_json: options.AsJson = False) -> None:
    """Show each run as waiting, running, done, failed or lost."""
    from acmap.benchmarks.execution.status import current_statuses
    from acmap.benchmarks.output import Folder, read_all
    from acmap.benchmarks.results import Result

    folder = Folder.existing(out)
    planned = current_statuses(folder)
    results, problems = read_all(Result, folder.runs)
    rows = {result.id: _row(result.id, "run", result.title, "done") for result in results}
    for each in planned:
        if each.item.id not in rows or each.state != "done":
            rows[each.item.id] = _row(each.item.id, each.item.kind, each.item.title, each.state, each.detail, each.log)
    for problem in problems:
        log.warning("%s", problem)
    ordered = sorted(rows.values(), key=lambda row: (row["state"] != "done", row["state"], row["title"]))
    if as_json:
        options.print_json(ordered)
        return
    for row in ordered:
        print(_line(row))
    print(", ".join(f"{count} {state}" for state, count in Counter(row["state"] for row in ordered).items()))


def cancel(out: OutFolder) -> None:
    """Stop a sweep or a run, on SLURM or here. Finished tasks are kept."""
    from acmap.benchmarks.execution import status
    from acmap.benchmarks.output import Folder

    jobs = status.cancel(Folder.existing(out))
    print(f"Cancelled {jobs} job(s). The same sweep command goes on from here." if jobs else "Nothing is running.")


def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="The --out folders of one or more sweeps.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: report/ in the first folder.")] = None,
    rows: Annotated[list[str] | None, Option(metavar="NAME,...", help="These rows or methods, in this order.")] = None,
    columns: Annotated[
        list[str] | None, Option(metavar="NAME,...", help="These columns or datasets, in this order.")
    ] = None,
    reference: Annotated[
        str | None, Option(metavar="NAME", help="For differences and time ratios. Default: ACMap.")
    ] = None,
    published: Annotated[Path | None, Option(metavar="FILE.csv", help="Figures to quote in the main table.")] = None,
    all_versions: Annotated[
        bool, Option("--all-versions", help="Also the results of a method's earlier code.")
    ] = False,
) -> None:
    """Build the tables, figures and HTML page from result files."""
    from acmap.benchmarks.output import Folder
    from acmap.reports.choices import Choices

    sources, choices = (
        [Folder.existing(path) for path in folders],
        Choices(rows or (), columns or (), reference, published),
    )
    build_and_show_report(sources, out or sources[0].report, choices=choices, all_versions=all_versions)


def cache(
    out: Annotated[Path, Argument(metavar="DIR", help="An --out folder, or a --cache-dir.")],
    clear: Annotated[bool, Option("--clear", help="Remove it. Results and checkpoints stay.")] = False,
) -> None:
    """Show or clear the cache of shared work."""
    from acmap.benchmarks.output import Folder
    from acmap.engine.cache_folder import KINDS, cached_files, trim

    if not out.is_dir():
        raise UserError(f"{out} is not a folder.")
    folder = Folder(out).cache if Folder(out).cache.is_dir() else out
    files = cached_files(folder)
    for kind in KINDS:
        sizes = [file.size for file in files if file.kind == kind]
        print(f"{kind:<9} {len(sizes):>7,} files {size_text(sum(sizes)):>11}")
    if clear:
        trim(folder, 0)
    print(f"{'Cleared' if clear else 'In all'} {size_text(sum(file.size for file in files))} in {folder}")


def build_and_show_report(folders: list["Folder"], out: Path, **how: Any) -> None:
    from acmap.reports.build import build_report

    built = build_report(folders, out, **how)
    print(built.summary)
    print(f"Report: {built.page}")


def describe_standing(standing: "RunStatus") -> str:
    return str(standing)


def _row(name: str, kind: str, title: str, state: str, detail: str = "", log: Path | None = None) -> dict[str, str]:
    return {"id": name, "kind": kind, "title": title, "state": state, "detail": detail, "log": str(log or "")}


def _line(row: dict[str, str]) -> str:
    detail, log = f": {row['detail']}" if row["detail"] else "", f" (log: {row['log']})" if row["log"] else ""
    return f"{row['state']:<8} {row['title']}{detail}{log}"
