"""What keeping every image gives: one adapter, trained after each task on the images of all classes so far."""

from functools import reduce
from operator import add
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from acmap.engine.adapters.adapter import Adapter
from acmap.engine.task import Inputs, Task
from acmap.methods.base import Method
from acmap.methods.parts.adapter_training import LaterEpochs, WarmRecipe, recipe_for, train_warm
from acmap.methods.parts.heads import HEAD, HeadName, make_head


class Joint(Method):
    class Settings(WarmRecipe, LaterEpochs):
        head: HeadName = Field("whitened-cosine", description=HEAD)

    title = "Joint"
    citation = "a point of reference; it trains as ACMap+ does"
    verified = "it is shown to train on every image so far"
    complexity = "O(1)"
    passes = "1"
    keeps_images = True
    plan = "exact"
    needs_blocks = True
    timing_settings: ClassVar = {"epochs": 1}
    dataset_settings: ClassVar = {}
    remembers = ("tasks", "adapter", "prototypes", "head")

    def setup(self) -> None:
        self.tasks: list[Task] = []
        self.adapter: Adapter | None = None
        self.prototypes = torch.empty(0, self.bench.width)
        self.head = make_head(self.settings.head)

    def learn(self, task: Task) -> None:
        start = self.adapter or self.bench.fresh_adapter(task, self.settings)
        means = torch.cat([self.prototypes, self.bench.class_means(task, [start])[:, 0]])
        self.tasks.append(task)
        everything = Task(task.index, len(means), reduce(add, (each.images for each in self.tasks)), self._labels())
        self.adapter = train_warm(self.bench, everything, start, recipe_for(task, self.settings), means)
        self.head = make_head(self.settings.head)
        self.head.observe(self.bench, everything, [self.adapter])
        self.prototypes = self.bench.class_means(everything, [self.adapter])[:, 0]

    def score(self, images: Inputs) -> Tensor:
        return self.head.score(
            self.bench.features(images, [self.adapter])[:, 0], self.bench.rows.pooled(self.prototypes)
        )

    def _labels(self) -> Tensor:
        firsts = torch.tensor([0, *(each.classes for each in self.tasks)]).cumsum(0)
        return torch.cat([each.labels + first for each, first in zip(self.tasks, firsts, strict=False)])
