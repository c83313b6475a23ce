"""The tables in the papers' form, with Ā and A_T under each dataset: the main one, all rows, IR × CM, and L."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from acmap.benchmarks.results import Run
from acmap.reports.naming import backbone_name, value_order
from acmap.reports.pivot import Cell, Column, Grid, settings_besides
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
    records_of,
    text,
)

MEASURES = ("average", "final")
SYMBOLS = dict(zip(MEASURES, (AVERAGE, FINAL), strict=True))
_IR, _CM, _L = "initial_weight_replacement", "centroid_mapping", "early_stop"
Family = dict[str, Run]  # by row


def main_table(grid: Grid) -> Table:
    return _accuracies("main", "Main comparison", {row: {} for row in grid.main_rows}, grid.columns)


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


def _ablation(grid: Grid, keys: list[str], is_preferred: Callable[[list[Run]], bool]) -> tuple[Family, list[Column]]:
    """The ACMap rows that differ from another in `keys` alone, and the columns that have most of them."""
    families = [(column, family) for column in grid.columns for family in _families(column, keys)]
    preferred = [(column, family) for column, family in families if is_preferred(list(family.values()))] or families
    largest = max((len(family) for _, family in preferred), default=0)
    kept = [(column, family) for column, family in preferred if 2 * len(family) > largest]
    columns = {column.title: column for column, _ in kept}
    return {row: run for _, family in kept for row, run in family.items()}, list(columns.values())


def _families(column: Column, keys: list[str]) -> list[Family]:
    families: dict[str, Family] = defaultdict(dict)
    for row, cell in column.cells.items():
        if cell.run.method.name == "acmap":
            families[settings_besides(cell.run, keys)][row] = cell.run
    return [family for family in families.values() if len(family) > 1]


def figures_of(cell: Cell) -> dict[str, Any]:
    summaries = {measure: cell.summary(measure) for measure in MEASURES}
    figures = {
        f"{measure}_{part}": getattr(summaries[measure], part) for measure in MEASURES for part in ("mean", "std")
    }
    counts = {"seeds": len(cell.results), "planned_seeds": len(cell.planned_seeds), "_seeds": seed_count(cell)}
    return {**figures, **counts, "backbone": backbone_name(cell.run), "keeps_images": cell.run.method.keeps_images}


def shown_figure(record: Record, measure: str, *, bold: bool) -> Entry:
    if record["seeds"] == 0:
        return Entry("missing")
    return Entry(str(Summary(record[f"{measure}_mean"], record[f"{measure}_std"], record["seeds"])), bold)


def _frame(rows: Mapping[str, Mapping[str, str]], columns: Sequence[Column]) -> pd.DataFrame:
    records = []
    for row, extra in rows.items():
        for column in columns:
            where = {"method": row, **extra, "dataset": column.title}
            if row in column.cells:
                records.append({**where, **figures_of(column.cells[row]), "quoted_from": None})
            elif figure := column.quoted.get(row):
                figures = {
                    "average_mean": figure.average,
                    "average_std": None,
                    "final_mean": figure.final,
                    "final_std": None,
                }
                others = {
                    "seeds": None,
                    "planned_seeds": None,
                    "_seeds": None,
                    "backbone": figure.backbone,
                    "keeps_images": False,
                }
                records.append({**where, **figures, **others, "quoted_from": figure.source or "not stated"})
    frame = frame_of(records)
    for measure in MEASURES if records else ():
        competes = frame["quoted_from"].isna() & ~frame["keeps_images"].astype(bool)
        means = frame[f"{measure}_mean"].astype(float).round(2).where(competes)
        frame[f"_best_{measure}"] = means == means.groupby(frame["dataset"]).transform("max")
    return frame


def _accuracies(name: str, title: str, rows: Mapping[str, Mapping[str, str]], columns: Sequence[Column]) -> Table:
    """`rows` gives each row's further leading cells, by heading."""
    frame, lines = _frame(rows, columns), dict[str, dict[str, Any]]()
    for record in records_of(frame):
        lines.setdefault(record["method"], {**record, "cells": {}})["cells"][record["dataset"]] = record
    view = [METHOD, *(text(heading, heading) for heading in next(iter(rows.values()), {}))]
    for column in columns:
        view += [Shown(Heading(SYMBOLS[m], column.title), partial(_cell, column.title, m)) for m in MEASURES]
    counts = set(frame["_seeds"].dropna()) if lines else set()
    is_even = len(counts) == 1 and (count := min(counts)).isdecimal()
    spread = "mean ± standard deviation over " + (f"{count} seeds" if is_even else "seeds")
    notes = [
        f"Top-1 accuracy in percent, averaged over the tasks ({AVERAGE}) and after the last ({FINAL}):",
        f"{'one seed' if counts == {'1'} else spread}, the best in bold.",
        describe_columns(columns),
        *caveats(columns, list(lines)),
    ]
    return Table.of(
        name, title, notes, frame, view + [Shown(Heading("Seeds"), _seeds)] * (not is_even), list(lines.values())
    )


def _cell(column: str, measure: str, line: Record) -> Entry:
    record = line["cells"].get(column)
    return shown_figure(record, measure, bold=bool(record[f"_best_{measure}"])) if record else Entry("–")


def _seeds(line: Record) -> str:
    counts = [record["_seeds"] or "–" for record in line["cells"].values()]
    return counts[0] if len(set(counts)) == 1 else ", ".join(counts)
