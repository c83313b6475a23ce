"""ACMap+, this project's own: ACMap's one pass and one merged adapter, with another way to train, map and score."""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from acmap.engine.adapters.adapter import Adapter
from acmap.engine.task import Inputs, Task
from acmap.methods.base import Method
from acmap.methods.parts.adapter_training import WarmRecipe, running_mean, train_warm
from acmap.methods.parts.drift import Drift, MappingName
from acmap.methods.parts.heads import HEAD, HeadName, make_head


class ACMapPlus(Method):
    class Settings(WarmRecipe):
        go_on_from: Literal["last", "first"] = "last"
        mapping: MappingName = "ridge"
        head: HeadName = Field("whitened-cosine", description=HEAD)

    title = "ACMap+"
    citation = "this project's own"
    verified = "against a direct computation"
    complexity = "O(1)"
    passes = "1"
    plan = "exact"
    needs_blocks = True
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
        self.merged = running_mean(earlier, newest, self.tasks)
        self.head.observe(self.bench, task, [self.merged])
        if earlier and self.settings.mapping != "none":
            before, after = self.bench.features(task.images, [earlier, self.merged]).unbind(1)
            self.prototypes = Drift(before, after, self.settings.mapping).move_points(self.prototypes)
        self.prototypes = torch.cat([self.prototypes, self.bench.class_means(task, [self.merged])[:, 0]])

    def score(self, images: Inputs) -> Tensor:
        return self.head.score(
            self.bench.features(images, [self.merged])[:, 0], self.bench.rows.pooled(self.prototypes)
        )

    def sole_adapter(self) -> Adapter | None:
        return self.merged
