"""EWC: a weight is held near its earlier value, as firmly as the earlier tasks depended on it."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from acmap.engine.learner import Vit
from acmap.engine.task import Task
from acmap.methods.finetune import AllClasses, Finetune
from acmap.methods.parts.classifier import TunedBackbone


class EWC(Finetune):
    class Settings(Finetune.Settings):
        elasticity: float = Field(10, ge=0)

    title = "EWC"
    citation = "Kirkpatrick et al., PNAS 2017"
    departures = "It follows Mammoth's online form, with Finetune's optimiser. The loss's weight was set for ResNets."
    plan = "exact"
    remembers = ("learner", "fisher")

    def setup(self) -> None:
        super().setup()
        self.fisher = [torch.zeros_like(each, device="cpu") for each in self.learner.parameters()]

    def learn(self, task: Task) -> None:
        self.learner.head.grow_uniformly(task.classes)
        pairs = zip(self.fisher, self.learner.parameters(), strict=True)
        self.fisher = [torch.cat([old, old.new_zeros(len(now) - len(old), *old.shape[1:])]) for old, now in pairs]
        self.bench.fit(task, Elastic(self.learner, self.fisher), self.settings)
        measure = FisherMeasure(self.learner)
        self.bench.fit(task, measure, self.settings.model_copy(update={"epochs": 1, "batch_size": 1}))
        self.fisher = [old + new.cpu() / len(task.images) for old, new in zip(self.fisher, measure.sums, strict=True)]


class Elastic(AllClasses):
    def __init__(self, network: TunedBackbone, fisher: list[Tensor]) -> None:
        super().__init__(network)
        self.fisher, self.anchors = fisher, [each.detach().clone() for each in self.parameters()]

    def loss(self, vit: Vit, pixels: Tensor, labels: Tensor) -> Tensor:
        loss = functional.cross_entropy(self.logits(pixels), labels + self.old_classes)
        if not self.old_classes:
            return loss
        weights = zip(self.fisher, self.parameters(), self.anchors, strict=True)
        return loss + float(self.settings.elasticity) * sum(
            (f * (now - then).square()).sum() for f, now, then in weights
        )


class FisherMeasure(AllClasses):
    """A "training" of one image a step, which moves no weight and sums p(y)·(∇ log p(y))²."""

    likelihood: Tensor

    def __init__(self, network: TunedBackbone) -> None:
        super().__init__(network)
        self.weights = list(self.parameters())
        self.sums = nn.ParameterList(nn.Parameter(torch.zeros_like(each), False) for each in self.weights)
        self.register_buffer("likelihood", torch.zeros(()))

    def loss(self, vit: Vit, pixels: Tensor, labels: Tensor) -> Tensor:
        loss = functional.cross_entropy(self.logits(pixels), labels + self.old_classes)
        self.likelihood.copy_(torch.exp(-loss.detach()))
        return loss

    def before_step(self) -> None:
        for total, weight in zip(self.sums, self.weights, strict=True):
            if weight.grad is not None:
                total.addcmul_(weight.grad, self.likelihood * weight.grad)
                weight.grad = None

    def optimizer(self) -> Any:
        return torch.optim.SGD(self.weights, lr=0)
