"""What each cell cost, and how much it forgot."""

from functools import partial
from statistics import fmean
from typing import Any

from acmap.benchmarks.results import Result
from acmap.reports.pivot import Grid
from acmap.reports.summary import Summary
from acmap.reports.tables.notes import seed_count
from acmap.reports.tables.table import (
    SEEDS,
    WHERE,
    Heading,
    Record,
    Shown,
    Table,
    cell_record,
    frame_of,
    mean_and_deviation,
    text,
)


def cost_table(grid: Grid) -> Table:
    records = []
    for column, row, cell in grid.shown_cells():
        machines = cell.by_machine or {("", ""): []}
        for (hardware, precision), results in machines.items():
            seeds = seed_count(cell) if len(machines) == 1 else f"{len(results)} of {len(cell.planned_seeds)}"
            record = cell_record(column, row, **_costs(results), hardware=hardware, precision=precision, _seeds=seeds)
            records.append(record | _spread(results, "backward_transfer"))
    view = [
        *WHERE,
        Shown(Heading("Training (s)"), partial(_amount, "train_seconds", 1, 1)),
        Shown(Heading("Image passes"), partial(_amount, "image_passes", 1, 0)),
        Shown(Heading("Stored parameters"), partial(_amount, "stored_parameters", 1, 0)),
        Shown(Heading("Peak memory (MB)"), partial(_amount, "peak_memory_bytes", 1e6, 0)),
        mean_and_deviation("Forgetting", "forgetting"),
        mean_and_deviation("Backward transfer", "backward_transfer"),
        SEEDS,
    ]
    notes = [
        "Means over seeds; training time and passes are what the method costs alone, whatever the cache held.",
        "Forgetting is the mean fall from a task's best accuracy to its last, "
        "and backward transfer the mean change from its first to its last.",
    ]
    machines_used = {f"{record['precision']} on {record['hardware']}" for record in records if record["seeds"]}
    if len(machines_used) > 1:
        notes.append("Seeds from other hardware or another precision have a line of their own.")
        view += [text("Hardware", "hardware"), text("Precision", "precision")]
    else:
        notes += [f"All in {machine}." for machine in machines_used]
    return Table.of("cost", "Cost and forgetting", notes, frame_of(records), view)


def _costs(results: list[Result]) -> dict[str, float | None]:
    def mean(values: list[Any]) -> float | None:
        return fmean(values) if values and None not in values else None

    return {
        "train_seconds": mean([sum(task.train_seconds for task in result.tasks) for result in results]),
        "image_passes": mean([result.image_passes or None for result in results]),  # Format 1 has 0 for unknown.
        "stored_parameters": mean([result.stored_parameters for result in results]),
        "peak_memory_bytes": mean([result.peak_memory_bytes for result in results]),
        **_spread(results, "forgetting"),
        "seeds": len(results),
    }


def _spread(results: list[Result], measure: str) -> dict[str, float | None]:
    summary = Summary.of([value for result in results if (value := getattr(result, measure)) is not None])
    return summary.as_record(measure)


def _amount(key: str, unit: float, digits: int, record: Record) -> str:
    if record[key] is None:
        return "unknown" if record["seeds"] else "missing"
    return f"{record[key] / unit:,.{digits}f}"
