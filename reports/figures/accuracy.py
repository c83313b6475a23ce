"""Figures of accuracy and loss over the tasks."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from acmap.reports.curves import Curves
from acmap.reports.figures.labels import Label, name_line_ends
from acmap.reports.figures.style import (
    Picture,
    looks,
    new_figure,
    panels,
    quiet,
    shown_names,
    text_colour,
    whole_number_ticks,
    wrapped,
)
from acmap.reports.pivot import Column, Grid

_SAME_CURVE = 0.5  # points


def accuracy_curves(grid: Grid, column: Column) -> Picture:
    curves, stressed = Curves.of(column), column.stressed_rows
    runs = {row: column.cells[row].run for row in curves.top1}
    figure = new_figure(f"Accuracy against {curves.unit.lower()} seen", grid, column.run, 4.6)
    axes, names, labels = figure.subplots(), shown_names(grid, runs), []
    drawn: list[NDArray[np.float64]] = []
    for row, look in looks(grid, runs).items():
        top1 = curves.top1[row]
        mean = top1.mean(0)
        if row in stressed:
            look |= _apart_from(drawn, mean)
            drawn.append(mean)
        else:
            look = quiet(look)
        axes.plot(curves.seen, mean, **look)
        labels.append(Label(names[row], curves.seen[-1], mean[-1], text_colour(look), row in stressed))
        if len(top1) > 1 and row in stressed:
            spread = top1.std(0, ddof=1)
            low, high = (mean - spread).clip(0, 100), (mean + spread).clip(0, 100)
            axes.fill_between(curves.seen, low, high, color=look["color"], alpha=0.1, linewidth=0)
    axes.set(xlabel=f"{curves.unit} seen", ylabel="Top-1 accuracy (%)", xmargin=0.02)
    axes.grid(visible=True)
    whole_number_ticks(axes.xaxis)
    name_line_ends(figure, axes, labels)
    caption = "Mean over seeds, with a band of one standard deviation."
    if len(stressed) < len(runs):
        caption += " The reference and the best exemplar-free methods are in colour."
    return Picture("accuracy-curves", column.title, caption, figure)


def _apart_from(drawn: list[NDArray[np.float64]], curve: NDArray[np.float64]) -> dict[str, object]:
    """Marks that take turns with the earlier curves', and a line through which an equal one shows."""
    step = math.ceil(len(curve) / 7)
    covered = sum(np.allclose(curve, other, atol=_SAME_CURVE, equal_nan=True) for other in drawn)
    look = {"linewidth": 1.6, "markersize": 5 + 3 * min(covered, 2), "markevery": (len(drawn) % step, step)}
    return {**look, "linestyle": (0, (2, 2 + covered)), "fillstyle": "none"} if covered else look


def task_accuracies(grid: Grid, column: Column) -> Picture:
    rows = column.headline_rows
    figure, every, room = panels("Accuracy matrix: each task over time", grid, column.run, len(rows))
    names = shown_names(grid, {row: column.cells[row].run for row in rows})
    for axes, row in zip(every, rows, strict=True):
        results = list(column.cells[row].results.values())
        tasks = len(results[0].tasks)
        padded = [[task.per_task + [None] * (tasks - len(task.per_task)) for task in r.tasks] for r in results]
        edges = np.arange(tasks + 1) + 0.5
        mesh = axes.pcolormesh(edges, edges, np.array(padded, dtype=float).mean(0).T, vmin=0, vmax=100, rasterized=True)
        axes.set_title(wrapped(names[row], room), fontsize=8)
        for axis in (axes.xaxis, axes.yaxis):
            whole_number_ticks(axis, 4)
    figure.supxlabel("After learning task", fontsize=10)
    figure.supylabel("Tested on task", fontsize=10)
    figure.colorbar(mesh, ax=every, label="Top-1 accuracy (%)", aspect=7 * figure.get_figheight())
    caption = "Mean over seeds. A row that darkens is a task being forgotten."
    return Picture("task-accuracy", column.title, caption, figure)


def losses(grid: Grid, column: Column) -> Iterator[Picture]:
    """Nothing, if no row trained."""
    first = {row: min(column.cells[row].results.items())[1] for row in column.headline_rows}
    if not (trained := {row: result for row, result in first.items() if any(task.losses for task in result.tasks)}):
        return
    figure, every, room = panels("Training loss", grid, column.run, len(trained))
    styles, names = looks(grid, dict(trained)), shown_names(grid, trained)
    for axes, (row, result) in zip(every, trained.items(), strict=True):
        for before, task in enumerate(result.tasks):
            epochs = before + np.arange(1, len(task.losses) + 1) / max(len(task.losses), 1)
            marker = "." if len(task.losses) == 1 else ""
            axes.plot(
                epochs, np.array(task.losses, dtype=float), color=styles[row]["color"], linewidth=1, marker=marker
            )
        axes.set_title(wrapped(names[row], room), fontsize=8)
        whole_number_ticks(axes.xaxis, 4)
    figure.supxlabel("Tasks trained", fontsize=10)
    figure.supylabel("Mean loss of an epoch", fontsize=10)
    yield Picture(
        "losses", column.title, "A stroke for each task, from the first seed. Each method has its own loss.", figure
    )
