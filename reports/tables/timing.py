"""The table of inference times."""

from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import Any

from acmap.benchmarks.results import Analysis, Timing
from acmap.reports.naming import backbone_name
from acmap.reports.pivot import Grid, reference_row
from acmap.reports.published import published_time_ratio
from acmap.reports.tables.table import WHERE, Heading, Record, Shown, Table, frame_of, text


def timing_table(grid: Grid, analyses: list[Analysis]) -> Table:
    timings = [(each, each.findings) for each in analyses if isinstance(each.findings, Timing) and grid.shows(each.run)]
    notes = ["Median and range of the time to score the same decoded images after the last task, with no cache."]
    records: list[dict[str, Any]] = []
    for number, (analysis, timing) in enumerate(timings, 1):
        counts, title = timing.task_counts, grid.column_of(analysis.run).title
        if sum(grid.column_of(other.run).title == title for other, _ in timings) > 1:
            title += f" #{number}"
        notes.append(
            f"{title}: {timing.images:,} images, {len(timing.methods[0].seconds[0])} repeats, "
            f"{backbone_name(analysis.run)} in {analysis.environment.precision} on {analysis.environment.hardware}; "
            f"growth is from {counts[0]} to {counts[-1]} tasks."
        )
        notes += [f"Not timed: {failure}." for failure in timing.failures]
        records += ({"dataset": title, **record} for record in _records(grid, analysis, timing))
    references = " or ".join(sorted({record["_reference"] for record in records if record["_reference"]})) or "ACMap"
    view = [
        *WHERE,
        Shown(Heading("Seconds"), lambda record: f"{record['seconds_median']:.3f}"),
        Shown(Heading("Range"), lambda record: f"{record['seconds_min']:.3f}–{record['seconds_max']:.3f}"),
        Shown(Heading(f"Ratio to {references}"), partial(_factor, "ratio_to_reference")),
        text("Complexity", "complexity"),
        Shown(Heading("Measured growth"), partial(_factor, "growth")),
    ]
    if any(record["published_ratio"] for record in records):
        view.append(Shown(Heading("Published ratio to ACMap"), partial(_factor, "published_ratio")))
    return Table.of("inference-time", "Inference time", notes, frame_of(records), view)


def _records(grid: Grid, analysis: Analysis, timing: Timing) -> Iterator[dict[str, Any]]:
    runs = {grid.row_of(timed.run): timed.run for timed in timing.methods}
    seconds = {grid.row_of(timed.run): median(timed.seconds[-1]) for timed in timing.methods}
    acmap, chosen = reference_row(runs) or "", grid.column_of(analysis.run).chosen_reference
    reference = acmap if chosen is None else chosen
    for row, timed in grid.timed_rows(timing).items():
        run, last = timed.run, timed.seconds[-1]
        yield {
            "method": row,
            "tasks": timing.task_counts[-1],
            "images": timing.images,
            "seconds_median": seconds[row],
            "seconds_min": min(last),
            "seconds_max": max(last),
            "ratio_to_acmap": seconds[row] / seconds[acmap] if acmap else None,
            "complexity": run.method.complexity,
            "growth_from_tasks": timing.task_counts[0],
            "growth": seconds[row] / median(timed.seconds[0]) if len(timing.task_counts) > 1 else None,
            "published_ratio": published_time_ratio(run.caption, run.dataset.name) if run.as_published else None,
            "reference": reference or None,
            "ratio_to_reference": seconds[row] / seconds[reference] if reference in seconds else None,
            "keeps_images": run.method.keeps_images,
            "_reference": chosen,
        }


def _factor(key: str, record: Record) -> str:
    return "–" if record[key] is None else f"×{record[key]:.2f}"
