"""The three tables of accuracies: all methods, IR × CM, and L."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter

from acmap.benchmarks.results import Run
from acmap.reports.pivot import Cell, Column, Grid, backbone_name, settings_besides
from acmap.reports.summary import Summary
from acmap.reports.tables.table import Entry, Heading, Table

MEASURES = ("average", "final")
_IR, _CM, _L = "initial_weight_replacement", "centroid_mapping", "early_stop"


def accuracy_table(rows: Sequence[str], columns: Sequence[Column]) -> Table:
    present = [row for row in rows if any(row in column.cells for column in columns)]
    return _accuracies("accuracy", "Accuracy", {row: {} for row in present}, columns)


def ir_cm_table(grid: Grid) -> Table:
    runs, columns = _ablation(grid, [_IR, _CM], lambda runs: any(not run.method.settings[_CM] for run in runs))
    switches = {
        row: {name: "yes" if run.method.settings[key] else "no" for name, key in (("IR", _IR), ("CM", _CM))}
        for row, run in runs.items()
    }
    ordered = dict(sorted(switches.items(), key=lambda row: list(row[1].values())))
    return _accuracies("ablation-ir-cm", "Initial weight replacement (IR) and centroid mapping (CM)", ordered, columns)


def early_stop_table(grid: Grid) -> Table:
    runs, columns = _ablation(grid, [_L], lambda runs: runs[0].method.settings[_IR] and runs[0].method.settings[_CM])
    stops = {row: float("inf") if (stop := run.method.settings[_L]) is None else stop for row, run in runs.items()}
    ordered = {row: {"L": str(stops[row]).replace("inf", "∞")} for row in sorted(stops, key=stops.__getitem__)}
    return _accuracies("ablation-early-stop", "Early-stopping threshold L", ordered, columns)


def describe_columns(columns: Sequence[Column]) -> str:
    by_backbone: dict[str, list[str]] = defaultdict(list)
    for column in columns:
        by_backbone[f"{backbone_name(column.run)} at {column.run.protocol.get('image_size')} px"].append(column.title)
    return " ".join(f"Measured on {', '.join(titles)} with {backbone}." for backbone, titles in by_backbone.items())


def _ablation(
    grid: Grid, keys: list[str], is_preferred: Callable[[list[Run]], bool]
) -> tuple[dict[str, Run], list[Column]]:
    """The ACMap rows that differ from another in `keys` alone, and the columns that have most of them."""
    families: dict[tuple[str, str], dict[str, Run]] = defaultdict(dict)
    for column in grid.columns:
        for row, cell in column.cells.items():
            if cell.run.method.name == "acmap":
                families[column.title, settings_besides(cell.run, keys)][row] = cell.run
    varied = {key: family for key, family in families.items() if len(family) > 1}
    varied = {key: family for key, family in varied.items() if is_preferred(list(family.values()))} or varied
    largest = max(map(len, varied.values()), default=0)
    kept = {key: family for key, family in varied.items() if 2 * len(family) > largest}
    titles = {title for title, _ in kept}
    runs = {row: run for family in kept.values() for row, run in family.items()}
    return runs, [column for column in grid.columns if column.title in titles]


def _accuracies(name: str, title: str, rows: Mapping[str, Mapping[str, str]], columns: Sequence[Column]) -> Table:
    """`rows` gives each row's further leading cells, by heading."""
    leading = ["Method", *next(iter(rows.values()), {})]
    headings = [Heading(text, numeric=False) for text in leading]
    headings += [Heading(text, column.title) for column in columns for text in ("Average", "Final", "Seeds")]
    notes = ["Top-1 accuracy in percent: mean ± standard deviation over seeds, the best in bold."]
    table = Table(name, title, [*notes, describe_columns(columns)], headings)
    summaries = {
        (row, column.title): [Summary.of(cell.values(attrgetter(measure))) for measure in MEASURES]
        for column in columns
        for row, cell in column.cells.items()
        if row in rows
    }
    best: dict[tuple[str, str], float] = defaultdict(float)
    for (_, column_title), pair in summaries.items():
        for measure, summary in zip(MEASURES, pair, strict=True):
            best[column_title, measure] = max(best[column_title, measure], round(summary.mean or 0, 2))
    for row, extra in rows.items():
        entries = [Entry(text) for text in (row, *extra.values())]
        for column in columns:
            if row not in column.cells:
                entries += [Entry("–")] * 3
                continue
            record: dict[str, object] = {"method": row, **extra, "dataset": column.title}
            for measure, summary in zip(MEASURES, summaries[row, column.title], strict=True):
                is_best = summary.mean is not None and round(summary.mean, 2) == best[column.title, measure]
                entries.append(Entry(str(summary) if summary.seeds else "missing", is_best))
                record |= {f"{measure}_mean": summary.mean, f"{measure}_std": summary.std}
            cell = column.cells[row]
            entries.append(Entry(seed_count(cell)))
            counts = {"seeds": len(cell.results), "planned_seeds": len(cell.planned_seeds)}
            table.records.append({**record, **counts, "backbone": backbone_name(column.run)})
        table.add(*entries)
    return table


def seed_count(cell: Cell) -> str:
    done, planned = len(cell.results), len(cell.planned_seeds)
    return str(done) if done == planned else f"{done} of {planned}"
