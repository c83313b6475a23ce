"""From features and class prototypes to scores."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from acmap.engine.protocol import Adapters
from acmap.engine.task import Task
from acmap.engine.workbench import Workbench
from acmap.methods.state import Stateful
from acmap.support.documents import Typed

SHRINKAGE = 0.3


class WithHead(Typed):
    head: Literal["cosine", "whitened"] = "cosine"


class CosineHead(Stateful):
    """The papers' head."""

    def observe(self, bench: Workbench, task: Task, adapters: Adapters) -> None:
        """See a task under the adapters whose features, joined, the head will score."""

    def score(self, features: Tensor, prototypes: Tensor) -> Tensor:
        return functional.normalize(features) @ functional.normalize(prototypes).T


class WhitenedHead(Stateful):
    """Linear discriminant analysis with one within-class covariance, summed task by task.

    Centroid mapping only shifts prototypes, so the sum needs no mapping.
    """

    remembers = ("scatter", "images")

    def __init__(self) -> None:
        self.scatter = torch.zeros((), dtype=torch.float64)
        self.images = 0

    def observe(self, bench: Workbench, task: Task, adapters: Adapters) -> None:
        features = bench.features(task.images, adapters).flatten(1).double()
        deviations = features - task.means(features)[task.labels]
        self.scatter = self.scatter + deviations.T @ deviations
        self.images += len(features)
        self._invert()

    def score(self, features: Tensor, prototypes: Tensor) -> Tensor:
        # Centring drops a large term that all classes share, and with it most of the rounding error.
        centre = prototypes.mean(0)
        directions = (prototypes - centre) @ self._inverse
        return (features - centre) @ directions.T - (directions * (prototypes - centre)).sum(1) / 2

    def load_state(self, state: Mapping[str, Any]) -> None:
        super().load_state(state)
        self._invert()

    def _invert(self) -> None:
        covariance = self.scatter / self.images
        # With one image a class there is no spread yet, and the head is the nearest mean.
        scale = float(covariance.diagonal().mean()) or 1.0
        shrunk = (1 - SHRINKAGE) * covariance + SHRINKAGE * scale * torch.eye(len(covariance), dtype=torch.float64)
        self._inverse = torch.cholesky_inverse(torch.linalg.cholesky(shrunk)).float()


def make_head(name: str) -> CosineHead | WhitenedHead:
    return WhitenedHead() if name == "whitened" else CosineHead()
