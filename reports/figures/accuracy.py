"""Figures of accuracy over the tasks."""

import math

import numpy as np
from matplotlib.artist import Artist

from acmap.reports.figures.style import Picture, finish, looks, new_figure, whole_number_ticks, wrapped
from acmap.reports.pivot import Column, Grid


def accuracy_curves(grid: Grid, column: Column) -> Picture:
    figure = new_figure("Accuracy against classes seen", grid, column.run)
    axes = figure.subplots()
    legend: dict[str, Artist] = {}
    for row, look in looks(grid, {row: column.cells[row].run for row in column.headline_rows}).items():
        results = list(column.cells[row].results.values())
        classes = [task.classes for task in results[0].tasks]
        top1 = np.array([[task.top1 for task in result.tasks] for result in results], dtype=float)
        mean = top1.mean(0)
        legend[row] = axes.plot(classes, mean, markersize=5, markevery=math.ceil(len(classes) / 10), **look)[0]
        if len(results) > 1:
            spread = top1.std(0, ddof=1)
            low, high = (mean - spread).clip(0, 100), (mean + spread).clip(0, 100)
            axes.fill_between(classes, low, high, color=look["color"], alpha=0.12, linewidth=0)
    axes.set(xlabel="Classes seen", ylabel="Top-1 accuracy (%)")
    whole_number_ticks(axes.xaxis)
    finish(figure, axes, legend)
    caption = "Mean over seeds, with a band of one standard deviation. ACMap's ablations are in the tables."
    return Picture("accuracy-curves", column.title, caption, figure)


def task_accuracies(grid: Grid, column: Column) -> Picture:
    rows = column.headline_rows
    across = min(len(rows), 2 if len(rows) <= 4 else 3)
    down = math.ceil(len(rows) / across)
    figure = new_figure("Accuracy on each task over time", grid, column.run, 1.1 + down * (2.5 if across < 3 else 1.9))
    panels = figure.subplots(down, across, squeeze=False).flatten()
    for axes, row in zip(panels, rows, strict=False):
        results = list(column.cells[row].results.values())
        tasks = len(results[0].tasks)
        padded = [[task.per_task + [None] * (tasks - len(task.per_task)) for task in r.tasks] for r in results]
        edges = np.arange(tasks + 1) + 0.5
        mesh = axes.pcolormesh(edges, edges, np.array(padded, dtype=float).mean(0).T, vmin=0, vmax=100, rasterized=True)
        axes.set_title(wrapped(row, 60 // across), fontsize=9)
        for axis in (axes.xaxis, axes.yaxis):
            whole_number_ticks(axis, 5)
    for unused in panels[len(rows) :]:
        unused.set_axis_off()
    figure.supxlabel("After learning task", fontsize=10)
    figure.supylabel("Tested on task", fontsize=10)
    figure.colorbar(mesh, ax=list(panels), label="Top-1 accuracy (%)", aspect=15 + 10 * down)
    return Picture(
        "task-accuracy", column.title, "Mean over seeds. A row that darkens is a task being forgotten.", figure
    )
