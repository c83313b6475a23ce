"""The tables in the papers' form, with Ā and A_T under each dataset: the main one, all rows, IR × CM, and L."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import pandas as pd

from acmap.benchmarks.results import Run
from acmap.reports.naming import backbone_name, family, head_of, value_order
from acmap.reports.pivot import Cell, Column, Grid, settings_besides
from acmap.reports.published import Quoted
from acmap.reports.summary import Summary
from acmap.reports.tables.notes import caveats
from acmap.reports.tables.notes import describe_columns as describe_columns
from acmap.reports.tables.notes import seed_count as seed_count
from acmap.reports.tables.table import (
    AVERAGE,
    FINAL,
    METHOD,
    Entry,
    Heading,
    Record,
    Shown,
    Table,
    frame_of,
    lines_by_method,
    text,
)

MEASURES = ("average", "final")
SYMBOLS = dict(zip(MEASURES, (AVERAGE, FINAL), strict=True))
_IR, _CM, _L = "initial_weight_replacement", "centroid_mapping", "early_stop"
_MOST_UNGROUPED = 6
Variants = dict[str, Run]  # by row


def main_table(grid: Grid) -> Table:
    """With each row's cost, and under the headings of their families where the rows are many."""
    rows: dict[str, dict[str, str]] = {row: {} for row in grid.main_rows}
    table = _accuracies("main", "Main comparison", rows, grid.columns, with_cost=True)
    families = list({record["method"]: record["family"] for record in table.records}.values())
    stand_together = len(list(groupby(families))) == len(set(families))  # The user's order may part them.
    if len(families) > _MOST_UNGROUPED and len(set(families)) > 1 and stand_together:
        table.families = families
    return table


def accuracy_table(rows: Sequence[str], columns: Sequence[Column]) -> Table:
    return _accuracies("accuracy", "Accuracy of every variant", {row: {} for row in rows}, columns)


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
    stops = sorted(((row, run.method.settings[_L]) for row, run in runs.items()), key=lambda each: value_order(each[1]))
    ordered = {row: {"L": "∞" if stop is None else str(stop)} for row, stop in stops}
    return _accuracies("ablation-early-stop", "Early-stopping threshold L", ordered, columns)


def _ablation(grid: Grid, keys: list[str], is_preferred: Callable[[list[Run]], bool]) -> tuple[Variants, list[Column]]:
    """The ACMap rows that differ from another in `keys` alone, and the columns that have most of them."""
    groups = [(column, group) for column in grid.columns for group in _variants(column, keys)]
    preferred = [(column, group) for column, group in groups if is_preferred(list(group.values()))] or groups
    largest = max((len(group) for _, group in preferred), default=0)
    kept = [(column, group) for column, group in preferred if 2 * len(group) > largest]
    columns = {column.title: column for column, _ in kept}
    return {row: run for _, group in kept for row, run in group.items()}, list(columns.values())


def _variants(column: Column, keys: list[str]) -> list[Variants]:
    groups: dict[str, Variants] = defaultdict(dict)
    for row, cell in column.cells.items():
        if cell.run.method.name == "acmap":
            groups[settings_besides(cell.run, keys)][row] = cell.run
    return [group for group in groups.values() if len(group) > 1]


def figures_of(cell: Cell) -> dict[str, Any]:
    figures = cell.summary("average").as_record("average") | cell.summary("final").as_record("final")
    counts = {"seeds": len(cell.results), "planned_seeds": len(cell.planned_seeds), "_seeds": seed_count(cell)}
    return {**figures, **counts, "backbone": backbone_name(cell.run), "keeps_images": cell.run.method.keeps_images}


def shown_figure(record: Record, measure: str, *, bold: bool) -> Entry:
    if record["seeds"] == 0:
        return Entry("missing")
    return Entry(str(Summary.from_record(measure, record)), bold)


def _measured(cell: Cell) -> dict[str, Any]:
    def most(cost: str) -> float | None:
        return max(cell.values(lambda result: getattr(result, cost)), default=None)

    about = {"quoted_from": None, "family": family(cell.run), "head": head_of(cell.run)}
    costs = {cost: most(cost) for cost in ("trained_parameters", "stored_bytes")}
    return {**figures_of(cell), **about, "passes": cell.run.method.passes or None, **costs}


def _quoted(figure: Quoted) -> dict[str, Any]:
    means = {"average_mean": figure.average, "average_std": None, "final_mean": figure.final, "final_std": None}
    seeds = {"seeds": None, "planned_seeds": None, "_seeds": None}
    about = {"backbone": figure.backbone, "keeps_images": False, "quoted_from": figure.source or "not stated"}
    return {**means, **seeds, **about, "family": "Quoted"}


def _frame(rows: Mapping[str, Mapping[str, str]], columns: Sequence[Column]) -> pd.DataFrame:
    records = []
    for row, extra in rows.items():
        for column in columns:
            where = {"method": row, **extra, "dataset": column.title}
            if row in column.cells:
                cell = column.cells[row]
                records.append(where | _measured(cell) | {"_name": column.name_of(row, cell.run)})
            elif row in column.quoted:
                records.append(where | _quoted(column.quoted[row]))
    frame = frame_of(records)
    for measure in MEASURES if records else ():
        competes = frame["quoted_from"].isna() & ~frame["keeps_images"].astype(bool)
        means = frame[f"{measure}_mean"].astype(float).round(2).where(competes)
        frame[f"_best_{measure}"] = means == means.groupby(frame["dataset"]).transform("max")
    return frame


def _accuracies(
    name: str, title: str, rows: Mapping[str, Mapping[str, str]], columns: Sequence[Column], *, with_cost: bool = False
) -> Table:
    """`rows` gives each row's further leading cells, by heading."""
    frame = _frame(rows, columns)
    lines = lines_by_method(frame)
    view = [METHOD, *(text(heading, heading) for heading in next(iter(rows.values()), {}))]
    for column in columns:
        view += [Shown(Heading(SYMBOLS[m], column.title), partial(_cell, column.title, m)) for m in MEASURES]
    counts = set(frame["_seeds"].dropna()) if lines else set()
    same_seeds = len(counts) == 1 and min(counts).isdecimal()
    if not same_seeds:
        view.append(Shown(Heading("Seeds"), _seeds))
    spread = f"mean ± standard deviation over {min(counts) + ' ' if same_seeds else ''}seeds"
    notes = [
        f"Top-1 accuracy in percent, averaged over the tasks ({AVERAGE}) and after the last ({FINAL}): "
        f"{'one seed' if counts == {'1'} else spread}, the best in bold.",
        describe_columns(columns),
    ]
    if with_cost and columns:
        view += _cost_view(columns[0].title)
        where = f", on {columns[0].title}" if len(columns) > 1 else ""
        notes.append(
            "Cost is backbone passes for a test image after T tasks, "
            f"millions of parameters trained in a task, and megabytes stored{where}."
        )
    notes += caveats(columns, [line["method"] for line in lines])
    return Table.of(name, title, notes, frame, view, lines)


def _cost_view(column: str) -> list[Shown]:
    def millions(key: str, line: Record) -> str:
        value = line["cells"].get(column, {}).get(key)
        return "–" if value is None else f"{value / 1e6:,.{2 if value < 1e7 else 0}f}"

    return [
        Shown(Heading("Passes", "Cost"), lambda line: line.get("passes") or "–"),
        Shown(Heading("Trained", "Cost"), partial(millions, "trained_parameters")),
        Shown(Heading("Stored", "Cost"), partial(millions, "stored_bytes")),
    ]


def _cell(column: str, measure: str, line: Record) -> Entry:
    record = line["cells"].get(column)
    return shown_figure(record, measure, bold=bool(record[f"_best_{measure}"])) if record else Entry("–")


def _seeds(line: Record) -> str:
    counts = [record["_seeds"] or "–" for record in line["cells"].values()]
    return counts[0] if len(set(counts)) == 1 else ", ".join(counts)
