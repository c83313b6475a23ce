"""The table of inference times."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median
from typing import Any

from acmap.benchmarks.results import Analysis, Timing
from acmap.reports.naming import backbone_name
from acmap.reports.pivot import Grid, reference_row
from acmap.reports.published import published_time_ratio
from acmap.reports.tables.table import METHOD, Heading, Record, Shown, Table, frame_of, lines_by_method, text


def timing_table(grid: Grid, analyses: list[Analysis]) -> Table:
    """A line for each method, and a group of columns for each timing."""
    timings = [(each, each.findings) for each in analyses if isinstance(each.findings, Timing) and grid.shows(each.run)]
    titles = [grid.column_of(analysis.run).title for analysis, _ in timings]
    records: list[dict[str, Any]] = []
    view, conditions, failures = [METHOD, text("Complexity", "complexity")], defaultdict(list), []
    for number, (title, (analysis, timing)) in enumerate(zip(titles, timings, strict=True), 1):
        title = f"{title} #{number}" if titles.count(title) > 1 else title
        own = [{"dataset": title, **record} for record in _records(grid, analysis, timing)]
        records += own
        view += _columns(title, own, with_range=len(timings) == 1)
        conditions[_conditions(analysis, timing)].append(title)
        failures += [f"Not timed: {failure}." for failure in timing.failures]
    references = " or ".join(sorted({record["_reference"] for record in records if record["_reference"]})) or "ACMap"
    notes = [
        "Median seconds to score the same decoded images after the last task, with no cache; "
        f"the ratio to {references}; and the growth since the first task that was timed.",
        *(f"{', '.join(places)}: {condition}." for condition, places in conditions.items()),
        *failures,
    ]
    frame = frame_of(records)
    lines = sorted(lines_by_method(frame), key=lambda line: (*grid.rows, line["method"]).index(line["method"]))
    return Table.of("inference-time", "Inference time", notes, frame, view, lines)


def _conditions(analysis: Analysis, timing: Timing) -> str:
    where = f"{backbone_name(analysis.run)} in {analysis.environment.precision} on {analysis.environment.hardware}"
    return f"{timing.images:,} images, {len(timing.methods[0].seconds[0])} repeats, {where}"


def _columns(title: str, records: list[dict[str, Any]], *, with_range: bool) -> list[Shown]:
    def column(heading: str, form: str, *keys: str) -> Shown:
        def cell(line: Record) -> str:
            values = [line["cells"].get(title, {}).get(key) for key in keys]
            return "–" if None in values else form.format(*values)

        return Shown(Heading(heading, title), cell)

    columns = [column("Seconds", "{:.3f}", "seconds_median")]
    if with_range:
        columns.append(column("Range", "{:.3f}–{:.3f}", "seconds_min", "seconds_max"))
    columns += [column("Ratio", "×{:.2f}", "ratio_to_reference"), column("Growth", "×{:.2f}", "growth")]
    if any(record["published_ratio"] for record in records):
        columns.append(column("Published ratio", "×{:.2f}", "published_ratio"))
    return columns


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
            "_name": grid.column_of(run).name_of(row, run),
        }
