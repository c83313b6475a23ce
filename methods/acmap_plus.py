"""ACMap+, this project's own: ACMap's one pass and one merged adapter, with another way to train, map and score."""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from acmap.engine.adapters.adapter import Adapter
from acmap.engine.task import Inputs, Task
from acmap.methods.base import Method
from acmap.methods.parts.adapter_training import WarmRecipe, train_warm
from acmap.methods.parts.heads import HEAD, HeadName, make_head


class ACMapPlus(Method):
    class Settings(WarmRecipe):
        go_on_from: Literal["last", "first"] = "last"
        mapping: Literal["shift", "none"] = "shift"
        head: HeadName = Field("whitened-cosine", description=HEAD)

    title = "ACMap+"
    citation = "this project's own"
    verified = "against a direct computation"
    complexity = "O(1)"
    passes = "1"
    plan = "exact"
    dataset_settings: ClassVar = {}
    remembers = ("tasks", "start", "merged", "prototypes", "head")

    def setup(self) -> None:
        self.tasks = 0
        self.start: Adapter | None = None
        self.merged: Adapter | None = None
        self.prototypes = torch.empty(0, self.bench.width)
        self.head = make_head(self.settings.head)

    def learn(self, task: Task) -> None:
        self.tasks += 1
        start, earlier = self.start or self.bench.fresh_adapter(task, self.settings), self.merged
        newest = train_warm(self.bench, task, start, self.settings)
        self.start = newest if self.tasks == 1 or self.settings.go_on_from == "last" else start
        self.merged = Adapter.mix([earlier, newest], [1 - 1 / self.tasks, 1 / self.tasks]) if earlier else newest
        self.head.observe(self.bench, task, [self.merged])
        now = self.bench.class_means(task, [self.merged])[:, 0]
        if earlier and self.settings.mapping == "shift":
            self.prototypes = self.prototypes + (now - self.bench.class_means(task, [earlier])[:, 0]).mean(0)
        self.prototypes = torch.cat([self.prototypes, now])

    def score(self, images: Inputs) -> Tensor:
        return self.head.score(self.bench.features(images, [self.merged])[:, 0], self.prototypes)

    def sole_adapter(self) -> Adapter | None:
        return self.merged
