"""SimpleCIL (Zhou et al., IJCV 2024): class means of the frozen backbone's features."""

import torch
from torch import Tensor

from acmap.engine.task import Inputs, Task
from acmap.methods import paper
from acmap.methods.base import Method
from acmap.methods.parts.heads import WithHead, make_head


class SimpleCIL(Method):
    class Settings(WithHead):
        pass

    title = "SimpleCIL"
    citation = "Zhou et al., IJCV 2024"
    verified = paper.PARITY
    complexity = "O(1)"
    passes = "1"
    plan = "exact"
    remembers = ("prototypes", "head")

    def setup(self) -> None:
        self.prototypes = torch.empty(0, self.bench.width)
        self.head = make_head(self.settings.head)

    def learn(self, task: Task) -> None:
        self.head.observe(self.bench, task, [None])
        self.prototypes = torch.cat([self.prototypes, self.bench.class_means(task, [None])[:, 0]])

    def score(self, images: Inputs) -> Tensor:
        return self.head.score(self.bench.features(images, [None])[:, 0], self.bench.rows.pooled(self.prototypes))
