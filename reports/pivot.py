"""Sorting runs into rows (a method's variant) and columns (data, split, backbone and protocol).

Only runs that differ in nothing but the seed share a cell.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from acmap.benchmarks.results import Result, Run, Timed, Timing
from acmap.engine.settings import Recipe
from acmap.methods.paper import ABLATED
from acmap.reports import naming
from acmap.reports.collect import Collection
from acmap.reports.published import Quoted
from acmap.reports.summary import Summary

_MOST_STRESSED = 6


@dataclass
class Cell:
    run: Run  # any one of its runs
    results: dict[int, Result] = field(default_factory=dict)  # by seed
    planned_seeds: set[int] = field(default_factory=set)

    def values(self, measure: Callable[[Result], float | None]) -> list[float]:
        return [value for _, result in sorted(self.results.items()) if (value := measure(result)) is not None]

    def summary(self, measure: str) -> Summary:
        return Summary.of(self.values(lambda result: getattr(result, measure)))

    @property
    def merit(self) -> tuple[int, float, float]:
        """Orders a grid's points: by final accuracy and then the average, among those with the most seeds."""
        return len(self.results), round(self.summary("final").mean or 0, 9), self.summary("average").mean or 0

    @property
    def by_machine(self) -> dict[tuple[str, str], list[Result]]:
        """By hardware and precision."""
        groups: dict[tuple[str, str], list[Result]] = {}
        for _, result in sorted(self.results.items()):
            groups.setdefault((result.environment.hardware, result.environment.precision), []).append(result)
        return groups


@dataclass
class Column:
    title: str
    run: Run  # any one of its runs
    cells: dict[str, Cell] = field(default_factory=dict)  # by row
    chosen_rows: list[str] | None = None  # by the user
    chosen_reference: str | None = None
    quoted: dict[str, Quoted] = field(default_factory=dict)  # by row

    @property
    def reference(self) -> str | None:
        """The user's choice, or else the ACMap that is nearest to the paper's default."""
        if self.chosen_reference is not None:
            return self.chosen_reference or None
        return reference_row({row: cell.run for row, cell in self.cells.items() if cell.results})

    @property
    def shown(self) -> dict[str, Cell]:
        """The cells of the user's rows, or all."""
        return {row: self.cells[row] for row in self.chosen_rows or self.cells if row in self.cells}

    @property
    def main_rows(self) -> list[str]:
        """The user's rows; or each method once, and whatever has a label. A lone method shows its variants."""
        if self.chosen_rows:
            return list(self.shown)
        methods = dict.fromkeys(cell.run.method.name for cell in self.cells.values())
        if len(methods) == 1 and "acmap" not in methods:
            return list(self.cells)
        leading = {row for method in methods for row in self.leading_rows(method)}
        return [row for row, cell in self.cells.items() if row in leading or _has_own_label(cell.run)]

    @property
    def headline_rows(self) -> list[str]:
        """The main rows that have results."""
        return [row for row in self.main_rows if self.cells[row].results]

    @property
    def stressed_rows(self) -> list[str]:
        """For a figure: all of a few rows; or else the reference, and the best exemplar-free ones."""
        rows = self.headline_rows
        if len(rows) <= _MOST_STRESSED:
            return rows
        rivals = [row for row in rows if row != self.reference and not self.cells[row].run.method.keeps_images]
        best = sorted(rivals, key=lambda row: self.cells[row].summary("final").mean or 0, reverse=True)[:4]
        return [row for row in rows if row in best or row == self.reference]

    def name_of(self, row: str, run: Run) -> str:
        """As people see it. Where the rows differ in their head, any but the papers' cosine is named."""
        heads = {naming.head_of(cell.run) for cell in self.shown.values()} - {None}
        head = naming.head_of(run)
        if len(heads) > 1 and head and head != naming.USUAL["head"] and head not in row:
            row = f"{row[:-1]}, {head})" if row.endswith(")") else f"{row} ({head})"
        return naming.marked(row, run.method.keeps_images)

    def leading_rows(self, method: str) -> list[str]:
        """The rows that stand for a method: its usual variant, or else the best of a grid on validation images."""
        cells = {row: cell for row, cell in self.cells.items() if cell.run.method.name == method}
        runs = {row: cell.run for row, cell in cells.items() if not naming.grid_point(cell.run)}
        if not runs:  # Nothing is ever chosen by its test accuracy.
            return [max(cells, key=lambda row: cells[row].merit)] if cells and self.run.is_validation else list(cells)
        usual = runs[reference_row(runs) or next(iter(runs))]
        return [row for row, run in runs.items() if _variant(run) == _variant(usual)]


class Grid:
    def __init__(self, collection: Collection) -> None:
        runs = sorted([*collection.planned_runs, *collection.analysed_runs], key=naming.row_order)
        labels = {run.id: run.label for run in reversed(collection.planned_runs)}
        self._titles = naming.distinct_names(runs, naming.column_title, naming.column_facts)
        self._rows: dict[str, str] = {}
        by_title = naming.grouped(runs, lambda run: self._titles[run.id])
        for members in by_title.values():
            self._rows |= naming.distinct_names(members, lambda run: labels.get(run.id, run.label), naming.row_facts)
        planned = sorted(collection.planned_runs, key=naming.row_order)
        self._columns = {title: Column(title, members[0]) for title, members in by_title.items()}
        for run in planned:
            cell = self.column_of(run).cells.setdefault(self.row_of(run), Cell(run))
            cell.planned_seeds.add(run.seed)
            if isinstance(run, Result):
                cell.results[run.seed] = run
        filled = [column for column in self._columns.values() if column.cells]
        self.columns = sorted(filled, key=lambda column: (naming.column_order(column.run), column.title))
        self.rows = list(dict.fromkeys(map(self.row_of, planned)))
        self.methods = list(dict.fromkeys(run.method.name for run in runs))

    @property
    def main_rows(self) -> list[str]:
        main = {row for column in self.columns for row in (*column.main_rows, *column.quoted)}
        return [row for row in self.rows if row in main]

    def shown_cells(self) -> Iterator[tuple[Column, str, Cell]]:
        return ((column, row, cell) for column in self.columns for row, cell in column.shown.items())

    def shows(self, run: Run) -> bool:
        """Whether its column was chosen. An analysis without runs has no column to leave out."""
        column = self.column_of(run)
        return not column.cells or any(column is each for each in self.columns)

    def row_of(self, run: Run) -> str:
        return self._rows[run.id]

    def timed_rows(self, timing: Timing) -> dict[str, Timed]:
        ordered = sorted(timing.methods, key=lambda timed: naming.row_order(timed.run))
        rows = {self.row_of(timed.run): timed for timed in ordered}
        return {row: rows[row] for row in self.column_of(ordered[0].run).chosen_rows or rows if row in rows}

    def column_of(self, run: Run) -> Column:
        return self._columns[self._titles[run.id]]


def _variant(run: Run) -> tuple[object, ...]:
    """What makes a row a variant of its method. Rows that differ in anything else, such as the rate, are peers."""
    own = {key: value for key, value in run.method.changed.items() if key not in Recipe.model_fields}
    return (
        own,
        [run.method.settings.get(key, usual) for key, usual in {**naming.USUAL, **ABLATED}.items()],
        _has_own_label(run),
    )


def _has_own_label(run: Run) -> bool:
    return run.label != run.caption and not naming.grid_point(run)


def reference_row(runs: Mapping[str, Run]) -> str | None:
    def departures(row: str) -> tuple[int, ...]:
        usual = {**naming.USUAL, **ABLATED}
        settings = runs[row].method.settings
        differs = [settings.get(key) != value for key, value in usual.items()]
        return *differs, settings.get("early_stop") is not None, len(runs[row].method.changed)

    return min((row for row, run in runs.items() if run.method.name == "acmap"), key=departures, default=None)


def settings_besides(run: Run, keys: Iterable[str]) -> str:
    return json.dumps({key: value for key, value in run.method.settings.items() if key not in keys}, sort_keys=True)
