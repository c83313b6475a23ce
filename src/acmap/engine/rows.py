"""A method scores a row for each class of each task. A class that comes again has several, and takes the best."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from acmap.engine.task import Task


@dataclass
class Rows:
    class_ids: list[int] = field(default_factory=list)
    images: list[int] = field(default_factory=list)  # that each was taught with; 0 where that is not known

    def add(self, task: Task) -> None:
        self.class_ids += task.class_ids or range(len(self.class_ids), len(self.class_ids) + task.classes)
        self.images += task.labels.bincount(minlength=task.classes).tolist()

    def best(self, scores: Tensor, classes: int) -> Tensor:
        """From (image, row) to (image, class). A class with no row yet ranks last."""
        if self.class_ids == list(range(classes)):
            return scores
        owners = torch.tensor(self.class_ids).expand(scores.shape)
        return scores.new_full((len(scores), classes), -torch.inf).scatter_reduce(1, owners, scores, "amax")

    def summed(self, values: Tensor) -> Tensor:
        """Each row's values become the sum over its class's rows."""
        if not self._repeat(len(values)):
            return values
        owners = torch.tensor(self.class_ids, device=values.device)
        return values.new_zeros(max(self.class_ids) + 1, *values.shape[1:]).index_add(0, owners, values)[owners]

    def pooled(self, means: Tensor) -> Tensor:
        """Each row's mean, (row, width), becomes that of all its class's images."""
        if not self._repeat(len(means)):
            return means
        images = torch.tensor(self.images, dtype=means.dtype)[:, None]
        return torch.where(images > 0, self.summed(images * means) / self.summed(images), means)

    def _repeat(self, rows: int) -> bool:
        """A part of a method that holds only some of the rows keeps them apart."""
        return rows == len(self.class_ids) > len(set(self.class_ids))
