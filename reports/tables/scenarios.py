"""The figures that long-tailed and few-shot papers give beside the accuracy."""

from collections.abc import Callable, Mapping
from functools import partial

from acmap.benchmarks.results import Result
from acmap.reports.pivot import Grid
from acmap.reports.summary import Summary
from acmap.reports.tables.table import (
    FINAL,
    WHERE,
    Table,
    cell_record,
    frame_of,
    mean_and_deviation,
)

Measures = Mapping[str, tuple[str, Callable[[Result], float | None]]]  # by key, with their headings


def frequency_table(grid: Grid) -> Table:
    measures: Measures = {
        "final": (FINAL, lambda result: result.final),
        **{name: (name.title(), partial(_of_group, name)) for name in ("many", "some", "few")},
    }
    note = "Final accuracy on the classes with many (over 100), some (20 to 100) and few (under 20) training images."
    return _table("long-tail", "Accuracy along the tail", note, grid, "imbalance", measures)


def few_shot_table(grid: Grid) -> Table:
    measures: Measures = {
        "final": (FINAL, lambda result: result.final),
        "fall": ("Fall", lambda result: result.fall),
        "base": ("Base", partial(_of_group, "base")),
        "later": ("Later", partial(_of_group, "later")),
        "harmonic_mean": ("Harmonic mean", lambda result: result.harmonic_mean),
    }
    note = "The fall is from the first accuracy to the last. Base classes are the first task's, later ones the rest."
    return _table("few-shot", "Few-shot learning", note, grid, "shots", measures)


def _of_group(name: str, result: Result) -> float | None:
    return result.groups.get(name)


def _table(name: str, title: str, note: str, grid: Grid, setting: str, measures: Measures) -> Table:
    """For the columns that have the setting."""
    records = []
    for column in (column for column in grid.columns if column.run.protocol.get(setting)):
        for row, cell in column.shown.items():
            record = cell_record(column, row)
            for key, (_, measure) in measures.items():
                record |= Summary.of(cell.values(measure)).as_record(key)
            records.append(record | {"seeds": len(cell.results)})
    view = [*WHERE, *(mean_and_deviation(heading, key) for key, (heading, _) in measures.items())]
    return Table.of(name, title, [note], frame_of(records), view)
