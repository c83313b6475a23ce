"""Each row less a reference, paired by seed."""

from functools import partial
from typing import Any, NamedTuple

from acmap.engine.settings import Recipe
from acmap.reports.pivot import Column, Grid
from acmap.reports.summary import Summary, holm, number
from acmap.reports.tables.accuracy import MEASURES
from acmap.reports.tables.table import WHERE, Entry, Heading, Record, Shown, Table, cell_record, frame_of

_LEVEL = 0.05


class _Comparison(NamedTuple):
    column: Column
    rows: list[str]
    reference: str


def paired_table(grid: Grid) -> Table:
    comparisons = [_Comparison(each, list(each.shown), each.reference) for each in grid.columns if each.reference]
    return _differences("paired", "Difference from {}", comparisons)


def plus_ablation_table(grid: Grid) -> Table:
    return ablation_table(grid, "acmap-plus")


def ablation_table(grid: Grid, method: str) -> Table:
    """Each variant of a method less the whole: the row that changes nothing but its training's settings."""
    comparisons = []
    for column in grid.columns:
        runs = {row: cell.run for row, cell in column.cells.items()}
        changes = {row: run.method.changed for row, run in runs.items() if run.method.name == method and not run.grids}
        whole = [row for row, changed in changes.items() if changed.keys() <= Recipe.model_fields.keys()]
        if column.chosen_reference in changes:
            comparisons.append(_Comparison(column, list(changes), column.chosen_reference))
        elif whole:
            comparisons.append(_Comparison(column, list(changes), min(whole, key=lambda row: len(changes[row]))))
    return _differences(f"ablation-{method}", "The share of each step of {}", comparisons)


def _differences(name: str, title: str, comparisons: list[_Comparison]) -> Table:
    records = [record for comparison in comparisons for record in _records(comparison)]
    view = list(WHERE)
    for measure in MEASURES:
        group = measure.capitalize()
        view.append(Shown(Heading("Difference", group), partial(_difference, measure)))
        view.append(Shown(Heading("95% interval", group), partial(_interval, measure)))
        view.append(Shown(Heading("p", group), partial(_p_value, measure)))
    view.append(Shown(Heading("Pairs"), lambda record: str(record["pairs"])))
    references = " or ".join(sorted({record["reference"] for record in records}))
    notes = [
        f"Each method less {references}, in points, paired by seed, with Student's 95% interval over the seeds.",
        "p is from the paired t-test, with Holm's correction for the number of rows on that dataset; "
        f"bold where it is below {_LEVEL}, and other gaps may be noise.",
    ]
    titles = " or ".join(sorted({record["_reference_title"] for record in records}))
    return Table.of(name, title.format(titles), notes, frame_of(records), view)


def _records(comparison: _Comparison) -> list[dict[str, Any]]:
    column, rows, reference = comparison
    base = column.cells[reference]
    records: list[dict[str, Any]] = []
    for row in (row for row in rows if row != reference):
        results = column.cells[row].results
        pairs = [(results[seed], base.results[seed]) for seed in sorted(results.keys() & base.results.keys())]
        figures: dict[str, float | None] = {}
        p_values = {}
        for measure in MEASURES:
            gap = Summary.of([getattr(own, measure) - getattr(other, measure) for own, other in pairs])
            low, high = gap.interval or (None, None)
            figures |= {f"{measure}_difference": gap.mean, f"{measure}_low": low, f"{measure}_high": high}
            p_values[f"{measure}_p"] = gap.p_value
        record = cell_record(column, row, reference=reference, **figures, pairs=len(pairs))
        records.append(record | p_values | {"_reference_title": base.run.method.title})
    for measure in MEASURES:
        for record, corrected in zip(records, holm([record[f"{measure}_p"] for record in records]), strict=True):
            record[f"{measure}_p_holm"] = corrected
    return records


def _difference(measure: str, record: Record) -> Entry:
    mean, p_value = record[f"{measure}_difference"], record[f"{measure}_p_holm"]
    is_clear = p_value is not None and p_value < _LEVEL and not record["keeps_images"]
    return Entry("missing" if mean is None else number(mean, signed=True), is_clear)


def _interval(measure: str, record: Record) -> str:
    ends = [record[f"{measure}_{end}"] for end in ("low", "high")]
    return "–" if None in ends else " to ".join(number(end, signed=True) for end in ends)


def _p_value(measure: str, record: Record) -> str:
    if (p_value := record[f"{measure}_p_holm"]) is None:
        return "–"
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"
