"""RanPAC (McDonnell et al., NeurIPS 2023): a first-task adapter, a random projection, and ridge regression."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from acmap.engine.adapters.adapter import Adapter
from acmap.engine.task import Inputs, Task
from acmap.methods import paper
from acmap.methods.base import Method
from acmap.methods.paper import FirstTaskRecipe
from acmap.methods.parts.adapter_training import first_adapter

_PENALTIES = [10.0**power for power in range(-8, 9)]
_HELD_OUT_SHARE = 0.2
_MAX_IMAGES = 5000  # expanded at one time, and used to choose the penalty


class RanPAC(Method):
    class Settings(FirstTaskRecipe):
        projection: int = Field(10_000, ge=1, le=50_000)

    title = "RanPAC"
    citation = "McDonnell et al., NeurIPS 2023"
    verified = "against a direct solve on all the data"
    departures = (
        "It solves in float64, chooses the penalty on at most 5,000 images, and trains its adapter with APER's "
        "settings. The authors resize CIFAR's test images with no crop, and pick a tuner and backbone for each dataset."
    )
    complexity = "O(1)"
    passes = "1"
    plan = "exact"
    plan_settings: ClassVar[Mapping[str, Any]] = {"projection": 4}
    dataset_settings = paper.FIRST_TASK
    remembers = ("adapter", "projection", "gram", "class_sums", "penalty", "weights")

    def setup(self) -> None:
        size, device = self.settings.projection, self.bench.device
        self._device = device if device.type == "cuda" else torch.device("cpu")  # MPS has no float64.
        generator = self.bench.generator("projection")
        self.adapter: Adapter | None = None
        self.projection = torch.randn(self.bench.width, size, generator=generator).to(self._device)
        self.gram = torch.zeros(size, size, dtype=torch.float64, device=self._device)
        self.class_sums = torch.zeros(size, 0, dtype=torch.float64, device=self._device)
        self.penalty = 0.0
        self.weights = torch.zeros(size, 0, device=self._device)

    def learn(self, task: Task) -> None:
        if task.index == 0:
            self.adapter = first_adapter(self.bench, task, self.settings)
        features = self.bench.features(task.images, [self.adapter])[:, 0]
        targets = functional.one_hot(task.labels, task.classes).double().to(self._device)
        self.class_sums = functional.pad(self.class_sums, (0, task.classes))
        for part, part_targets in zip(features.split(_MAX_IMAGES), targets.split(_MAX_IMAGES), strict=True):
            expanded = self.expand(part).double()
            self.gram.addmm_(expanded.T, expanded)
            self.class_sums[:, -task.classes :] += expanded.T @ part_targets
        sample = torch.randperm(len(features), generator=self.bench.generator("held out", task.index))[:_MAX_IMAGES]
        self.penalty = self._choose_penalty(self.expand(features[sample]).double(), targets[sample])
        self.weights = self._solve()

    def score(self, images: Inputs) -> Tensor:
        weights = self.bench.rows.summed(self.weights.T).T  # The solution is linear in the targets.
        return self.expand(self.bench.features(images, [self.adapter])[:, 0]) @ weights

    def sole_adapter(self) -> Adapter | None:
        return self.adapter

    def expand(self, features: Tensor) -> Tensor:
        return (features.to(self._device) @ self.projection).relu()

    def _choose_penalty(self, expanded: Tensor, targets: Tensor) -> float:
        """The one with the least squared error on a held-out fifth of this task's training images."""
        # A smaller penalty would be lost in the rounding of the Gram matrix.
        usable = [penalty for penalty in _PENALTIES if penalty >= 1e-12 * float(self.gram.trace())] or _PENALTIES[-1:]
        held = round(len(expanded) * _HELD_OUT_SHARE)
        if held == 0:
            return max(self.penalty, usable[len(usable) // 2])
        u, s, vh = torch.linalg.svd(expanded[held:], full_matrices=False)
        left, right = expanded[:held] @ vh.T, u.T @ targets[held:]
        return min(usable, key=lambda p: float(functional.mse_loss(left * (s / (s * s + p)) @ right, targets[:held])))

    def _solve(self) -> Tensor:
        diagonal = self.gram.diagonal().clone()  # In place, because a copy of the matrix takes 0.8 GB.
        self.gram.diagonal().add_(self.penalty)
        factor = torch.linalg.cholesky(self.gram)
        self.gram.diagonal().copy_(diagonal)
        halfway = torch.linalg.solve_triangular(factor, self.class_sums, upper=False)
        weights: Tensor = torch.linalg.solve_triangular(factor.T, halfway, upper=True)
        return weights.float().contiguous()
