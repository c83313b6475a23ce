"""The lower bound: tune the whole backbone on each task, and do nothing against forgetting."""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from acmap.engine.settings import Schedule
from acmap.engine.task import Inputs, Task
from acmap.methods.base import Method
from acmap.methods.parts.classifier import Classifier, TunedBackbone, rescue_lone_class


class Finetune(Method):
    class Settings(Schedule):
        batch_size: int = Field(128, ge=1)
        lr: float = Field(1e-3, gt=0)
        weight_decay: float = Field(5e-4, ge=0)
        later_weight_decay: float = Field(2e-4, ge=0)

    title = "Finetune"
    citation = "the lower bound, as in PILOT"
    verified = "against a direct computation"
    complexity = "O(1)"
    passes = "1"
    plan = "exact"
    timing_settings: ClassVar = {"epochs": 1}
    remembers = ("learner",)

    def setup(self) -> None:
        self.learner = _WholeNetwork(self.bench.trainable_backbone(), Classifier(self.bench.width), self.settings)

    def learn(self, task: Task) -> None:
        bound = (3 / self.bench.width) ** 0.5
        self.learner.head.grow(task.classes, torch.empty(task.classes, self.bench.width).uniform_(-bound, bound))
        self.bench.fit(task, self.learner, self.settings)
        rescue_lone_class(self.bench, task, self.learner)

    def score(self, images: Inputs) -> Tensor:
        scores: Tensor = self.learner.head(self.bench.encode(images, self.learner))
        return scores


class _WholeNetwork(TunedBackbone):
    def optimizer(self) -> Any:
        decay = self.settings.weight_decay if len(self.head.task_sizes) == 1 else self.settings.later_weight_decay
        return torch.optim.SGD(self.parameters(), self.settings.lr, momentum=0.9, weight_decay=decay, fused=True)
