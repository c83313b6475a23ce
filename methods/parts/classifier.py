"""A trained head that gains rows task by task."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from acmap.engine.learner import Backbone, Learner, Vit
from acmap.engine.task import Task
from acmap.engine.workbench import Workbench
from acmap.methods.parts.heads import cosines

_LONE_CLASS_LEAD = 10  # in logits, for its typical image


class Classifier(nn.Module):
    """Linear with a bias, or a plain cosine."""

    def __init__(self, width: int, *, cosine: bool = False) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(0, width))
        self.bias = None if cosine else nn.Parameter(torch.empty(0))
        self.task_sizes: list[int] = []

    def grow(self, classes: int, weight: Tensor | None = None, bias: Tensor | None = None) -> None:
        """New weights start N(0, 0.02²) and new biases at 0, unless they are given."""
        weight = 0.02 * torch.randn(classes, self.weight.shape[1]) if weight is None else weight
        self.weight = nn.Parameter(torch.cat([self.weight, weight]).detach())
        if self.bias is not None:
            self.bias = nn.Parameter(torch.cat([self.bias, torch.zeros(classes) if bias is None else bias]).detach())
        self.task_sizes.append(classes)

    def grow_as_torch(self, classes: int) -> None:
        """Weights and biases uniform in ±1/√width."""
        rows = nn.Linear(self.weight.shape[1], classes)
        self.grow(classes, rows.weight, rows.bias)

    def grow_uniformly(self, classes: int) -> None:
        """Weights in ±√(3/width), as PILOT has them."""
        bound = (3 / self.weight.shape[1]) ** 0.5
        self.grow(classes, torch.empty(classes, self.weight.shape[1]).uniform_(-bound, bound))

    def forward(self, features: Tensor) -> Tensor:
        if self.bias is None:
            return cosines(features, self.weight)
        return functional.linear(features, self.weight, self.bias)

    @torch.no_grad()
    def fit_lone_class(self, features: Tensor) -> None:
        """A lesson of one class trains no row. Let the last one win for features as near to their mean as these are."""
        assert self.bias is not None
        direction = functional.normalize(features.mean(0), dim=0)
        nearness = features @ direction
        spread = torch.maximum(nearness.mean() - nearness.min(), 0.01 * nearness.mean())
        to_beat = self(features)[:, :-1].max() if len(self.weight) > 1 else 0
        self.weight[-1] = _LONE_CLASS_LEAD * direction / spread
        self.bias[-1] = to_beat - _LONE_CLASS_LEAD * (nearness.min() / spread - 0.1)

    def local_loss(self, features: Tensor, labels: Tensor, scale: float = 1, margin: float = 0) -> Tensor:
        """Cross-entropy over the newest task's classes alone."""
        logits = self(features)[:, -self.task_sizes[-1] :]
        if margin:
            logits = logits - margin * functional.one_hot(labels, self.task_sizes[-1])
        return functional.cross_entropy(scale * logits, labels)

    @property
    def task_of_class(self) -> Tensor:
        return torch.repeat_interleave(torch.tensor(self.task_sizes))


def rescue_lone_class(bench: Workbench, task: Task, learner: Any) -> None:
    """In a lasting model alone: in a benchmark the method stays as its authors have it."""
    if task.classes == 1 and bench.task_count is None:
        learner.head.fit_lone_class(bench.encode(task.images, learner))


class TunedBackbone(Learner):
    """A private backbone under a linear head. A subclass says how they are optimised."""

    learns_from_one_class = False

    def __init__(self, backbone: Backbone, head: Classifier, settings: Any) -> None:
        super().__init__()
        self.backbone, self.head, self.settings = backbone, head, settings

    def features(self, vit: Vit, pixels: Tensor) -> Tensor:
        features: Tensor = self.backbone(pixels)
        return features

    def loss(self, vit: Vit, pixels: Tensor, labels: Tensor) -> Tensor:
        return self.head.local_loss(self.backbone(pixels), labels)
