"""APER (Zhou et al., IJCV 2024): adapt on the first task, then join frozen and adapted features."""

import torch
from torch import Tensor

from acmap.engine.adapters.adapter import Adapter
from acmap.engine.task import Inputs, Task
from acmap.methods import paper
from acmap.methods.base import Method
from acmap.methods.paper import FirstTaskRecipe
from acmap.methods.parts.heads import WithHead, make_head


class APER(Method):
    class Settings(FirstTaskRecipe, WithHead):
        pass

    title = "APER"
    citation = "Zhou et al., IJCV 2024"
    verified = paper.PARITY
    complexity = "O(1)"
    passes = "2"
    plan = "exact"
    needs_blocks = True
    dataset_settings = paper.FIRST_TASK
    remembers = ("adapter", "prototypes", "head")

    def setup(self) -> None:
        self.adapter: Adapter | None = None
        self.prototypes = torch.empty(0, 2 * self.bench.width)
        self.head = make_head(self.settings.head)

    def learn(self, task: Task) -> None:
        if self.adapter is None:
            self.adapter = self.bench.train(task, self.bench.fresh_adapter(task, self.settings), self.settings)
        both = [None, self.adapter]
        self.head.observe(self.bench, task, both)
        self.prototypes = torch.cat([self.prototypes, self.bench.class_means(task, both).flatten(1)])

    def score(self, images: Inputs) -> Tensor:
        return self.head.score(
            self.bench.features(images, [None, self.adapter]).flatten(1), self.bench.rows.pooled(self.prototypes)
        )

    def sole_adapter(self) -> Adapter | None:
        return self.adapter
