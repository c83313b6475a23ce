"""The table of inference times."""

from statistics import median

from acmap.benchmarks.results import Analysis, Timing
from acmap.reports.pivot import Grid, backbone_name, reference_row
from acmap.reports.published import published_time_ratio
from acmap.reports.tables.comparison import LEADING
from acmap.reports.tables.table import Heading, Table


def timing_table(grid: Grid, analyses: list[Analysis]) -> Table:
    timings = [(each, each.findings) for each in analyses if isinstance(each.findings, Timing)]
    runs = [timed.run for _, timing in timings for timed in timing.methods]
    printed = {run.id: published_time_ratio(run.caption, run.dataset.name) for run in runs if run.as_published}
    with_published = any(printed.values())
    headings = [*LEADING, *map(Heading, ("Seconds", "Range", "Ratio to ACMap"))]
    headings += [Heading("Complexity", numeric=False), Heading("Measured growth")]
    notes = ["Median and range of the time to score the same decoded images after the last task, with no cache."]
    table = Table("inference-time", "Inference time", notes, headings + [Heading("Published ratio")] * with_published)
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
        by_row = grid.timed_rows(timing)
        reference = reference_row({row: timed.run for row, timed in by_row.items()})
        for row, timed in by_row.items():
            last, paper = timed.seconds[-1], printed.get(timed.run.id)
            ratio = median(last) / median(by_row[reference].seconds[-1]) if reference else None
            growth = median(last) / median(timed.seconds[0]) if len(counts) > 1 else None
            times = f"{median(last):.3f}", f"{min(last):.3f}–{max(last):.3f}"
            extra = [_factor(paper)] * with_published
            table.add(title, row, *times, _factor(ratio), timed.run.method.complexity, _factor(growth), *extra)
            table.records.append(
                {
                    **{"dataset": title, "method": row, "tasks": counts[-1], "images": timing.images},
                    **{"seconds_median": median(last), "seconds_min": min(last), "seconds_max": max(last)},
                    **{"ratio_to_acmap": ratio, "complexity": timed.run.method.complexity},
                    **{"growth_from_tasks": counts[0], "growth": growth, "published_ratio": paper},
                }
            )
    return table


def _factor(value: float | None) -> str:
    return "–" if value is None else f"×{value:.2f}"
