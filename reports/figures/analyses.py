"""Figures of the analyses: inference time, the landscape and prototype drift."""

from collections.abc import Iterator

import numpy as np
from matplotlib.patheffects import withStroke

from acmap.benchmarks.results import Analysis, Drift, Landscape, Run, Timed, Timing
from acmap.reports.figures.labels import Label, name_line_ends, name_points
from acmap.reports.figures.style import (
    COLOURS,
    Picture,
    finish,
    looks,
    new_figure,
    plain_log_ticks,
    quiet,
    shown_names,
    text_colour,
    whole_number_ticks,
)
from acmap.reports.pivot import Grid


def analysis_pictures(grid: Grid, analysis: Analysis) -> Iterator[Picture]:
    match findings := analysis.findings:
        case Timing() if grid.timed_rows(findings):
            yield from _accuracy_against_time(grid, analysis, findings)
            yield _time_against_tasks(grid, analysis, findings)
        case Landscape():
            yield _landscape(grid, analysis.run, findings)
        case Drift():
            yield _drift(grid, analysis.run, findings)


def _main_timed_rows(grid: Grid, analysis: Analysis, timing: Timing) -> dict[str, Timed]:
    rows, main = grid.timed_rows(timing), grid.column_of(analysis.run).main_rows
    return {row: timed for row, timed in rows.items() if row in main} or rows


def _accuracy_against_time(grid: Grid, analysis: Analysis, timing: Timing) -> Iterator[Picture]:
    figure = new_figure("Final accuracy against inference time", grid, analysis.run, 5.2)
    axes, rows, column = figure.subplots(), _main_timed_rows(grid, analysis, timing), grid.column_of(analysis.run)
    runs = {row: timed.run for row, timed in rows.items()}
    names, stressed, labels = shown_names(grid, runs), column.stressed_rows, []
    for row, look in looks(grid, runs).items():
        cell = grid.column_of(runs[row]).cells.get(row)
        if cell and (final := cell.summary("final")).mean is not None:
            seconds = float(np.median(rows[row].seconds[-1]))
            look = look if row in stressed else quiet(look) | {"marker": "o"}
            look["linestyle"] = "none"
            axes.errorbar(seconds, final.mean, final.std, color=look["color"], linewidth=1, alpha=0.5)
            axes.plot(seconds, final.mean, markersize=7 if row in stressed else 5, **look)
            labels.append(Label(names[row], seconds, final.mean, text_colour(look), row in stressed))
    if labels:
        axes.set(xscale="log", xlabel=f"Seconds for {timing.images:,} images (log scale)", ylabel="Final accuracy (%)")
        axes.margins(x=0.25)  # room for the names
        axes.grid(visible=True)
        plain_log_ticks(axes.xaxis)
        name_points(figure, axes, labels)
        caption = f"Up and left is better. Bars are one standard deviation. Timed on {analysis.environment.hardware}."
        yield Picture("accuracy-against-time", column.title, caption, figure)


def _time_against_tasks(grid: Grid, analysis: Analysis, timing: Timing) -> Picture:
    figure = new_figure("Inference time against tasks learned", grid, analysis.run)
    axes, rows, column = figure.subplots(), _main_timed_rows(grid, analysis, timing), grid.column_of(analysis.run)
    runs = {row: timed.run for row, timed in rows.items()}
    names, stressed, labels = shown_names(grid, runs), column.stressed_rows or list(rows), []
    counts = timing.task_counts
    for row, look in looks(grid, runs).items():
        seconds = rows[row].seconds
        medians = [float(np.median(each)) for each in seconds]
        look = look if row in stressed else quiet(look) | {"marker": "."}
        axes.plot(counts, medians, markersize=5, **look)
        labels.append(Label(names[row], counts[-1], medians[-1], text_colour(look), row in stressed))
        if row in stressed:
            low, high = ([pick(each) for each in seconds] for pick in (min, max))
            axes.fill_between(counts, low, high, color=look["color"], alpha=0.1, linewidth=0)
    axes.set(yscale="log", xlabel="Tasks learned, T", ylabel=f"Seconds for {timing.images:,} images (log scale)")
    axes.margins(x=0.02)
    axes.grid(visible=True)
    whole_number_ticks(axes.xaxis)
    plain_log_ticks(axes.yaxis)
    name_line_ends(figure, axes, labels)
    caption = f"Median, with a band from the fastest repeat to the slowest. Timed on {analysis.environment.hardware}."
    return Picture("time-against-tasks", column.title, caption, figure)


def _landscape(grid: Grid, run: Run, landscape: Landscape) -> Picture:
    first, second, third = landscape.tasks
    figure = new_figure(f"Test error between the adapters of tasks {first}, {second} and {third}", grid, run, 5.4)
    axes, steps = figure.subplots(), np.linspace(0, 1, len(landscape.errors))
    mesh = axes.pcolormesh(steps, steps, np.array(landscape.errors), shading="nearest", cmap="viridis_r")
    figure.colorbar(mesh, label="Test error (%)")
    axes.plot([1, 0, 0, 1], [0, 1, 0, 0], "o:", color="white", markeredgecolor="black")
    axes.plot(1 / 3, 1 / 3, "*", color=COLOURS["acmap"], markeredgecolor="white", markersize=18)
    for task, (u, v) in zip(landscape.tasks, ((1, 0), (0, 1), (0, 0)), strict=True):
        outline = [withStroke(linewidth=3, foreground="white")]
        offset, side = (-8 if u else 8, -14 if v else 8), "right" if u else "left"
        axes.annotate(f"task {task}", (u, v), offset, textcoords="offset points", ha=side, path_effects=outline)
    axes.set(xlabel=f"u, the share of task {first}", ylabel=f"v, the share of task {second}", aspect="equal")
    caption = f"Task {third} has the share 1 − u − v. The star is the even mix. Seed {run.seed}."
    return Picture("landscape", f"{grid.column_of(run).title} tasks {first} {second} {third}", caption, figure)


def _drift(grid: Grid, run: Run, drift: Drift) -> Picture:
    figure = new_figure(f"Prototype drift of task {drift.task}", grid, run)
    axes, tasks = figure.subplots(), np.arange(len(drift.mapped)) + drift.task
    marker = "." if len(tasks) <= 10 else ""
    unmapped = axes.plot(tasks, np.array(drift.unmapped), color="#777777", alpha=0.4, marker=marker)
    mapped = axes.plot(tasks, np.array(drift.mapped), color=COLOURS["acmap"], linewidth=1.2, marker=marker)
    axes.set(xlabel="Tasks learned, t", ylabel="Cosine with the true prototype")
    whole_number_ticks(axes.xaxis)
    axes.ticklabel_format(axis="y", useOffset=False)
    finish(figure, axes, {"With centroid mapping": mapped[0], "Without": unmapped[0]})
    caption = f"A line for each class, under ACMap with no early stop. Seed {run.seed}."
    return Picture("drift", f"{grid.column_of(run).title} task {drift.task}", caption, figure)
