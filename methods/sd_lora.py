"""SD-LoRA: each task's LoRA keeps its direction, and only its magnitude goes on training."""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from acmap.engine.learner import Backbone
from acmap.engine.settings import Schedule
from acmap.engine.task import Inputs, Task
from acmap.methods.base import Method
from acmap.methods.parts.classifier import Classifier, TunedBackbone, rescue_lone_class

_FIRST_MAGNITUDE = 0.8


class SDLoRA(Method):
    class Settings(Schedule):
        batch_size: int = Field(128, ge=1)
        lr: float = Field(0.008, gt=0)
        later_lr_share: float = Field(1, gt=0)  # of `lr`, for the tasks after the first
        milestones: tuple[int, ...] = ()  # epochs after which the rate falls to a twentieth
        rank: int = Field(10, ge=1, le=4096)

    title = "SD-LoRA"
    citation = "Wu et al., ICLR 2025"
    verified = "scores and losses match its authors' code"
    departures = "It takes any number of tasks; the authors' code fails after 21."
    complexity = "O(1)"
    passes = "1"
    plan = "exact"
    needs_blocks = True
    timing_settings: ClassVar = {"epochs": 1}
    dataset_settings: ClassVar = {
        "imagenet-r": {"lr": 0.01},
        "imagenet-a": {"lr": 0.01, "later_lr_share": 0.5, "milestones": (10, 15)},
    }
    remembers = ("learner",)

    def setup(self) -> None:
        self.learner = Decoupled(self.bench.private_backbone(), Classifier(self.bench.width), self.settings)

    def learn(self, task: Task) -> None:
        self.learner.begin()
        self.learner.head.grow_uniformly(task.classes)
        self.bench.fit(task, self.learner, self.settings)
        rescue_lone_class(self.bench, task, self.learner)

    def score(self, images: Inputs) -> Tensor:
        scores: Tensor = self.learner.head(self.bench.encode(images, self.learner))
        return scores


class Decoupled(TunedBackbone):
    def __init__(self, backbone: Backbone, head: Classifier, settings: Any) -> None:
        super().__init__(backbone, head, settings)
        self.magnitudes = Magnitudes()
        for block in backbone.model.blocks:
            block.attn.qkv = QueriesAndValues(block.attn.qkv, self.magnitudes)

    def begin(self) -> None:
        """All magnitudes start again in every task."""
        self.magnitudes.values = nn.Parameter(torch.full([len(self.head.task_sizes) + 1], _FIRST_MAGNITUDE))
        for block in self.backbone.model.blocks:
            block.attn.qkv.begin(self.settings.rank)

    def optimizer(self) -> Any:
        settings, trained = self.settings, [each for each in self.parameters() if each.requires_grad]
        lr = settings.lr if len(self.head.task_sizes) == 1 else settings.lr * settings.later_lr_share
        optimizer = torch.optim.SGD(trained, lr, momentum=0.9)
        return optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, settings.milestones, gamma=0.05)


class Magnitudes(nn.Module):
    """One for each task, which all blocks share."""

    def __init__(self) -> None:
        super().__init__()
        self.values = nn.Parameter(torch.empty(0))


class QueriesAndValues(nn.Module):
    """A qkv layer with an update of each. peft's LoRA has no trained scale, and cannot leave out the keys."""

    earlier_down: Tensor  # (queries or values, the tasks' ranks, width)
    earlier_up: Tensor

    def __init__(self, qkv: nn.Linear, magnitudes: Magnitudes) -> None:
        super().__init__()
        self.qkv, self.magnitudes, width = qkv, magnitudes, qkv.in_features
        self.down, self.up = nn.Parameter(torch.empty(2, 0, width)), nn.Parameter(torch.empty(2, width, 0))
        self.register_buffer("earlier_down", self.down.detach().clone())
        self.register_buffer("earlier_up", self.up.detach().clone())

    @torch.no_grad()
    def begin(self, rank: int) -> None:
        norms = torch.linalg.matrix_norm(self.down, keepdim=True) * torch.linalg.matrix_norm(self.up, keepdim=True)
        self.earlier_down = torch.cat([self.earlier_down, self.down], dim=1)
        self.earlier_up = torch.cat([self.earlier_up, self.up / norms.clamp(min=1e-30)], dim=2)
        width = self.qkv.in_features
        self.down = nn.Parameter(torch.empty(2, rank, width).uniform_(-(width**-0.5), width**-0.5))
        self.up = nn.Parameter(torch.zeros(2, width, rank))

    def forward(self, x: Tensor) -> Tensor:
        down, up = torch.cat([self.earlier_down, self.down], dim=1), torch.cat([self.earlier_up, self.up], dim=2)
        up = up * self.magnitudes.values.repeat_interleave(self.down.shape[1])
        to_queries, to_values = (x @ down[part].T @ up[part].T for part in range(2))
        qkv: Tensor = self.qkv(x)
        return qkv + torch.cat([to_queries, torch.zeros_like(to_queries), to_values], dim=-1)
