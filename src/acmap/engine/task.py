"""What a method sees of the data."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from acmap.datasets.images import Images
from acmap.datasets.tasks import TaskData
from acmap.support.files import digest

# Images on disk, or a uint8 batch that is already framed. Both have a length and take a list of positions.
Inputs = Images | Tensor


@dataclass(frozen=True)
class Task:
    """One task's training images, which is all that a method ever sees of the data."""

    index: int  # from 0
    classes: int
    images: Images
    labels: Tensor  # from 0 within the task
    class_ids: tuple[int, ...] = ()  # of each label, among all classes; empty where all are new, and next in line
    known: tuple[bool, ...] = ()  # for each label, whether an earlier task had its class

    @classmethod
    def of(cls, data: TaskData) -> "Task":
        classes, labels = len(data.classes), torch.tensor(data.train.labels)
        return cls(data.index, classes, data.train.images, labels, data.class_ids[:classes], data.known)

    @cached_property
    def key(self) -> str:
        return digest(self.images.key, self.labels.tolist())

    def means(self, features: Tensor) -> Tensor:
        """The mean of each class's rows of `features`."""
        sums = features.new_zeros(self.classes, *features.shape[1:]).index_add_(0, self.labels, features)
        return sums / self.labels.bincount(minlength=self.classes).view(-1, *[1] * (features.dim() - 1))
