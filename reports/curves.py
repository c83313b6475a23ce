"""A column's accuracy after each task, for the figure and for the page's chart."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from acmap.reports.pivot import Column


@dataclass(frozen=True)
class Curves:
    unit: str  # "Classes" or "Tasks"
    seen: list[int]
    top1: dict[str, NDArray[np.float64]]  # by row: (seed, task)

    @classmethod
    def of(cls, column: Column) -> "Curves":
        results = {row: list(column.cells[row].results.values()) for row in column.headline_rows}
        counts = {tuple(task.classes for task in result.tasks) for each in results.values() for result in each}
        top1 = {
            row: np.array([[task.top1 for task in result.tasks] for result in each], dtype=float)
            for row, each in results.items()
        }
        classes = list(min(counts))
        if len(counts) > 1 or len(set(classes)) < len(classes):  # They differ by seed, or tasks bring no new ones.
            return cls("Tasks", list(range(1, len(classes) + 1)), top1)
        return cls("Classes", classes, top1)
