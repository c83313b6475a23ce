"""The lower bound: tune the whole backbone on each task, and do nothing against forgetting."""

from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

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
    plan: ClassVar[Literal["exact", "rough", "unknown"]] = "exact"
    timing_settings: ClassVar = {"epochs": 1}
    remembers: ClassVar[tuple[str, ...]] = ("learner",)

    def setup(self) -> None:
        self.learner = _WholeNetwork(self.bench.trainable_backbone(), Classifier(self.bench.width), self.settings)

    def learn(self, task: Task) -> None:
        self.learner.head.grow_uniformly(task.classes)
        self.bench.fit(task, self.learner, self.settings)
        rescue_lone_class(self.bench, task, self.learner)

    def score(self, images: Inputs) -> Tensor:
        scores: Tensor = self.learner.head(self.bench.encode(images, self.learner))
        return scores


class _WholeNetwork(TunedBackbone):
    def optimizer(self) -> Any:
        decay = self.settings.weight_decay if len(self.head.task_sizes) == 1 else self.settings.later_weight_decay
        trained = [each for each in self.parameters() if each.requires_grad]
        return torch.optim.SGD(trained, self.settings.lr, momentum=0.9, weight_decay=decay, fused=True)


class AllClasses(_WholeNetwork):
    """Finetune's network and optimiser, for the methods whose loss covers all classes so far."""

    learns_from_one_class = True

    def __init__(self, network: TunedBackbone) -> None:
        super().__init__(network.backbone, network.head, network.settings)
        self.old_classes = sum(self.head.task_sizes[:-1])

    def logits(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.head(self.backbone(pixels))
        return logits


def distillation(logits: Tensor, old_logits: Tensor) -> Tensor:
    """Over the old classes, at temperature 2."""
    return functional.cross_entropy(logits[:, : old_logits.shape[1]] / 2, (old_logits / 2).softmax(1))
