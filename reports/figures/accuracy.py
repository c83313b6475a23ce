"""Figures of accuracy and loss over the tasks."""

import math
from collections.abc import Iterator

import numpy as np
from matplotlib.artist import Artist
from numpy.typing import NDArray

from acmap.reports.figures.style import (
    Picture,
    finish,
    legend_name,
    looks,
    new_figure,
    panels,
    whole_number_ticks,
    wrapped,
)
from acmap.reports.pivot import Column, Grid

_MOST_BANDS = 8
_SAME_CURVE = 0.5  # points


def accuracy_curves(grid: Grid, column: Column) -> Picture:
    rows = column.headline_rows
    seen = {
        tuple(task.classes for task in result.tasks) for row in rows for result in column.cells[row].results.values()
    }
    classes, unit = list(min(seen)), "Classes"
    if len(seen) > 1 or len(set(classes)) < len(classes):  # They differ by seed, or tasks bring no new ones.
        classes, unit = list(range(1, len(classes) + 1)), "Tasks"
    figure = new_figure(f"Accuracy against {unit.lower()} seen", grid, column.run)
    axes = figure.subplots()
    legend: dict[str, Artist] = {}
    drawn: list[NDArray[np.float64]] = []
    for row, look in looks(grid, {row: column.cells[row].run for row in rows}).items():
        results = list(column.cells[row].results.values())
        top1 = np.array([[task.top1 for task in result.tasks] for result in results], dtype=float)
        mean, step = top1.mean(0), math.ceil(len(classes) / 7)
        covers = sum(np.allclose(mean, other, atol=_SAME_CURVE, equal_nan=True) for other in drawn)
        if covers:  # The curve below must show through.
            look |= {"linestyle": (0, (2, 2 + covers)), "fillstyle": "none"}
        look |= {"markersize": 5 + 3 * min(covers, 2), "markevery": (len(drawn) % step, step)}
        legend[legend_name(row, results[0])] = axes.plot(classes, mean, linewidth=1.3, **look)[0]
        drawn.append(mean)
        if len(results) > 1 and len(rows) <= _MOST_BANDS:
            spread = top1.std(0, ddof=1)
            low, high = (mean - spread).clip(0, 100), (mean + spread).clip(0, 100)
            axes.fill_between(classes, low, high, color=look["color"], alpha=0.12, linewidth=0)
    axes.set(xlabel=f"{unit} seen", ylabel="Top-1 accuracy (%)")
    whole_number_ticks(axes.xaxis)
    finish(figure, axes, legend)
    caption = f"Mean over seeds{', with a band of one standard deviation' * (len(rows) <= _MOST_BANDS)}."
    return Picture("accuracy-curves", column.title, caption, figure)


def task_accuracies(grid: Grid, column: Column) -> Picture:
    rows = column.headline_rows
    figure, every, room = panels("Accuracy matrix: each task over time", grid, column.run, len(rows))
    for axes, row in zip(every, rows, strict=True):
        results = list(column.cells[row].results.values())
        tasks = len(results[0].tasks)
        padded = [[task.per_task + [None] * (tasks - len(task.per_task)) for task in r.tasks] for r in results]
        edges = np.arange(tasks + 1) + 0.5
        mesh = axes.pcolormesh(edges, edges, np.array(padded, dtype=float).mean(0).T, vmin=0, vmax=100, rasterized=True)
        axes.set_title(wrapped(legend_name(row, results[0]), room), fontsize=8)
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
    styles = looks(grid, dict(trained))
    for axes, (row, result) in zip(every, trained.items(), strict=True):
        for before, task in enumerate(result.tasks):
            epochs = before + np.arange(1, len(task.losses) + 1) / max(len(task.losses), 1)
            marker = "." if len(task.losses) == 1 else ""
            axes.plot(
                epochs, np.array(task.losses, dtype=float), color=styles[row]["color"], linewidth=1, marker=marker
            )
        axes.set_title(wrapped(legend_name(row, result), room), fontsize=8)
        whole_number_ticks(axes.xaxis, 4)
    figure.supxlabel("Tasks trained", fontsize=10)
    figure.supylabel("Mean loss of an epoch", fontsize=10)
    yield Picture(
        "losses", column.title, "A stroke for each task, from the first seed. Each method has its own loss.", figure
    )
