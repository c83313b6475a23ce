"""FeCAM: a first-task adapter, and the Mahalanobis distance under each class's own shrunk correlations."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from acmap.engine.adapters.adapter import Adapter
from acmap.engine.task import Inputs, Task
from acmap.methods.base import Method
from acmap.methods.paper import FirstTaskRecipe
from acmap.methods.parts.adapter_training import first_adapter
from acmap.methods.parts.statistics import from_upper_triangle, upper_triangle


class FeCAM(Method):
    class Settings(FirstTaskRecipe):
        diagonal_shrinkage: float = Field(1, gt=0)
        off_diagonal_shrinkage: float = Field(0, ge=0)

    title = "FeCAM"
    citation = "Goswami et al., NeurIPS 2023"
    verified = "scores match its authors' classifier"
    departures = "The classifier is the authors' and the adapter is PILOT's. PILOT's own classifier differs from both."
    complexity = "O(1)"
    passes = "1"
    plan = "exact"
    dataset_settings: ClassVar = {
        "imagenet-r": {"batch_size": 16, "lr": 0.05, "weight_decay": 5e-3, "epochs": 10}
        | {"diagonal_shrinkage": 10, "off_diagonal_shrinkage": 10}
    }
    remembers = ("adapter", "means", "triangles")

    def setup(self) -> None:
        self.adapter: Adapter | None = None
        self.means = torch.empty(0, self.bench.width)
        self.triangles: list[Tensor] = []  # of each class's inverse, which is symmetric
        self._inverses: list[Tensor] = []  # whole, a task at a time, on the device

    def learn(self, task: Task) -> None:
        if task.index == 0:
            self.adapter = first_adapter(self.bench, task, self.settings)
        features = self._unit_features(task.images)
        self.means = torch.cat([self.means, task.means(features)])
        inverses = [self._inverse(features[task.labels == label]) for label in range(task.classes)]
        self.triangles.append(torch.stack([upper_triangle(inverse) for inverse in inverses]))
        self._inverses.append(self._whole(self.triangles[-1]))

    def score(self, images: Inputs) -> Tensor:
        features, means = self._unit_features(images).to(self.bench.device), self.means.to(self.bench.device)
        distances = []
        for own_means, inverses in zip(
            means.split([len(each) for each in self._inverses]), self._inverses, strict=True
        ):
            offsets = (part - own_means[:, None] for part in features.split(256))  # (class, image, width)
            distances.append(torch.cat([(each @ inverses * each).sum(-1) for each in offsets], dim=1))
        return -torch.cat(distances).T

    def sole_adapter(self) -> Adapter | None:
        return self.adapter

    def load_state(self, state: Mapping[str, Any]) -> None:
        super().load_state(state)
        self._inverses = [self._whole(triangles) for triangles in self.triangles]

    def _unit_features(self, images: Inputs) -> Tensor:
        return functional.normalize(self.bench.features(images, [self.adapter])[:, 0])

    def _inverse(self, features: Tensor) -> Tensor:
        identity = torch.eye(self.bench.width, dtype=torch.float64)
        if (features == features[0]).all():
            return identity.float()
        covariance = features.double().T.cov()
        others = covariance * (1 - identity)
        on_diagonal = self.settings.diagonal_shrinkage * covariance.diagonal().mean()
        off_diagonal = self.settings.off_diagonal_shrinkage * others.sum() / others.count_nonzero().clamp(min=1)
        shrunk = covariance + on_diagonal * identity + off_diagonal * (1 - identity)
        deviations = shrunk.diagonal().sqrt()
        correlations: Tensor = shrunk / deviations.outer(deviations)
        return correlations.inverse().float()

    def _whole(self, triangles: Tensor) -> Tensor:
        upper = torch.stack([from_upper_triangle(each, self.bench.width, self.bench.width) for each in triangles])
        return (upper + upper.triu(1).mT).to(self.bench.device)
