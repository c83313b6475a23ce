"""From features and class prototypes to scores."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from acmap.engine.learner import Learner
from acmap.engine.protocol import Adapters
from acmap.engine.task import Task
from acmap.engine.workbench import Workbench
from acmap.methods.state import Stateful
from acmap.support.documents import Typed
from acmap.support.names import pick

SHRINKAGE = 0.3
HeadName = Literal["cosine", "whitened", "whitened-cosine"]
HEAD = "from features and prototypes to scores"


class WithHead(Typed):
    head: HeadName = Field("cosine", description=HEAD)


def cosines(features: Tensor, prototypes: Tensor) -> Tensor:
    return functional.normalize(features) @ functional.normalize(prototypes).T


class CosineHead(Stateful):
    """The papers' head."""

    def observe(self, bench: Workbench, task: Task, adapters: Adapters | Learner) -> None:
        """See a task under the adapters whose features, joined, the head will score; or under a learner."""

    def score(self, features: Tensor, prototypes: Tensor) -> Tensor:
        return cosines(features, prototypes)


class WhitenedHead(CosineHead):
    """Linear discriminant analysis with one within-class covariance, summed task by task.

    Centroid mapping only shifts prototypes, so the sum needs no mapping.
    """

    remembers = ("scatter", "images")

    def __init__(self) -> None:
        self.scatter = torch.zeros((), dtype=torch.float64)
        self.images = 0

    def observe(self, bench: Workbench, task: Task, adapters: Adapters | Learner) -> None:
        if isinstance(adapters, Learner):
            self.add(task, bench.encode(task.images, adapters))
        else:
            self.add(task, bench.features(task.images, adapters).flatten(1))

    def add(self, task: Task, features: Tensor) -> None:
        features = features.double()
        deviations = features - task.means(features)[task.labels]
        self.scatter = self.scatter + deviations.T @ deviations
        self.images += len(features)
        self._prepare(self._shrunk_factor())

    def score(self, features: Tensor, prototypes: Tensor) -> Tensor:
        # Centring drops a large term that all classes share, and with it most of the rounding error.
        centre = prototypes.mean(0)
        directions = (prototypes - centre) @ self._inverse
        return (features - centre) @ directions.T - (directions * (prototypes - centre)).sum(1) / 2

    def load_state(self, state: Mapping[str, Any]) -> None:
        super().load_state(state)
        if self.images:
            self._prepare(self._shrunk_factor())

    def _prepare(self, factor: Tensor) -> None:
        self._inverse = torch.cholesky_inverse(factor).float()

    def _shrunk_factor(self) -> Tensor:
        covariance = self.scatter / self.images
        # With one image a class there is no spread yet, and the head is the nearest mean.
        scale = float(covariance.diagonal().mean()) or 1.0
        shrunk = (1 - SHRINKAGE) * covariance + SHRINKAGE * scale * torch.eye(len(covariance), dtype=torch.float64)
        factor: Tensor = torch.linalg.cholesky(shrunk)
        return factor


class WhitenedCosineHead(WhitenedHead):
    """The cosine, about the prototypes' mean, in the space where that covariance is the identity."""

    def score(self, features: Tensor, prototypes: Tensor) -> Tensor:
        centre = prototypes.mean(0) * (len(prototypes) > 1)
        return cosines((features - centre) @ self.whitening, (prototypes - centre) @ self.whitening)

    def _prepare(self, factor: Tensor) -> None:
        identity = torch.eye(len(factor), dtype=torch.float64)
        self.whitening: Tensor = torch.linalg.solve_triangular(factor.T, identity, upper=True).float()


_HEADS = {"cosine": CosineHead, "whitened": WhitenedHead, "whitened-cosine": WhitenedCosineHead}


def make_head(name: str) -> CosineHead:
    return _HEADS[pick("head", name, _HEADS)]()
