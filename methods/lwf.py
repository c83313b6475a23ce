"""LwF: while a task is learned, its images keep the old classes' logits that they had before."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from acmap.engine.learner import Vit
from acmap.engine.task import Task
from acmap.methods.finetune import AllClasses, Finetune, distillation
from acmap.methods.parts.classifier import TunedBackbone


class LwF(Finetune):
    class Settings(Finetune.Settings):
        distillation: float = Field(0.5, ge=0)

    title = "LwF"
    citation = "Li and Hoiem, ECCV 2016"
    departures = "It follows Mammoth, with Finetune's optimiser. The loss's weight was set for ResNets."
    plan = "exact"

    def learn(self, task: Task) -> None:
        network = self.learner
        network.head.grow_uniformly(task.classes)
        if task.index == 0:
            self.bench.fit(task, network, self.settings)
            return
        self.bench.fit(task, NewRows(network.backbone, network.head, self.settings), self.settings)
        old_logits = super().score(task.images)[:, : -task.classes].detach()
        self.bench.fit(task, Distilling(network, old_logits), self.settings)


class NewRows(TunedBackbone):
    """The head alone, so that random rows do not disturb the backbone."""

    def loss(self, vit: Vit, pixels: Tensor, labels: Tensor) -> Tensor:
        with torch.no_grad():
            features = self.backbone(pixels)
        return self.head.local_loss(features, labels)

    def optimizer(self) -> Any:
        return torch.optim.SGD(self.head.parameters(), self.settings.lr, momentum=0.9)


class Distilling(AllClasses):
    def __init__(self, network: TunedBackbone, old_logits: Tensor) -> None:
        super().__init__(network)
        self.old_logits = old_logits

    def loss_at(self, vit: Vit, pixels: Tensor, labels: Tensor, positions: Tensor) -> Tensor:
        logits = self.logits(pixels)
        forgetting = distillation(logits, self.old_logits[positions])
        return (
            functional.cross_entropy(logits, labels + self.old_classes) + float(self.settings.distillation) * forgetting
        )
