"""SLCA: tune the whole backbone slowly, then align a copy of the head on the classes' statistics."""

import copy
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from acmap.engine.settings import Schedule
from acmap.engine.task import Inputs, Task
from acmap.methods.base import Method
from acmap.methods.parts.alignment import Alignment, align
from acmap.methods.parts.classifier import Classifier, TunedBackbone
from acmap.methods.parts.statistics import ClassStatistics

_LONGER = {"epochs": 50, "slow_down_after": 0.8}


class SLCA(Method):
    class Settings(Schedule, Alignment):
        batch_size: int = Field(128, ge=1)
        lr: float = Field(1e-4, gt=0)
        head_lr: float = Field(0.01, gt=0)
        weight_decay: float = Field(5e-4, ge=0)
        slow_down_after: float = Field(0.9, gt=0, le=1)  # this share of the epochs, the rates fall to a tenth

    title = "SLCA"
    citation = "Zhang et al., ICCV 2023"
    verified = "against a direct computation"
    departures = (
        "The authors reset the final norm, normalise pixels and jitter brightness; here the pretrained norm and the "
        "common protocol stay. The other settings are theirs, not PILOT's. A class's task is right when tasks differ "
        "in size."
    )
    complexity = "O(1)"
    passes = "1"
    plan = "exact"
    plan_settings: ClassVar = {"align_epochs": 0}
    timing_settings: ClassVar = {"epochs": 1, "align_epochs": 0}
    dataset_settings: ClassVar = {"imagenet-r": _LONGER, "cub": _LONGER}
    remembers = ("backbone", "head", "aligned", "statistics")

    def setup(self) -> None:
        self.backbone = self.bench.trainable_backbone()
        self.head, self.aligned = Classifier(self.bench.width), Classifier(self.bench.width)
        self.statistics = ClassStatistics(self.bench.width)

    def learn(self, task: Task) -> None:
        rows = Classifier(self.bench.width)  # The old rows neither train nor decay.
        rows.grow(task.classes)
        learner = _SlowLearner(self.backbone, rows, self.settings)
        self.bench.fit(task, learner, self.settings)
        self.head.grow(task.classes, rows.weight, rows.bias)
        self.statistics.add(task, self.bench.encode(task.images, learner))
        self.aligned = copy.deepcopy(self.head)
        options = {"samples": 256, "weight_decay": self.settings.weight_decay, "logits": self.normalised}
        align(self.aligned, self.statistics, self.settings, self.bench.device, **options)

    def normalised(self, logits: Tensor) -> Tensor:
        norms = torch.stack([part.norm(dim=1) + 1e-7 for part in logits.split(self.head.task_sizes, dim=1)])
        return logits / (0.1 * norms.mean(0)[:, None])

    def score(self, images: Inputs) -> Tensor:
        scores: Tensor = self.aligned(self.bench.encode(images, TunedBackbone(self.backbone, self.head, self.settings)))
        return scores


class _SlowLearner(TunedBackbone):
    def optimizer(self) -> Any:
        settings = self.settings
        groups = [{"params": self.backbone.parameters()}, {"params": self.head.parameters(), "lr": settings.head_lr}]
        optimizer = torch.optim.SGD(groups, settings.lr, momentum=0.9, weight_decay=settings.weight_decay, fused=True)
        milestone = max(1, round(settings.slow_down_after * settings.epochs))
        return optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, [milestone], gamma=0.1)
