"""EASE (Zhou et al., CVPR 2024): one adapter a task, and an ensemble over all of their subspaces."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from acmap.engine.adapters.adapter import Adapter
from acmap.engine.settings import Recipe
from acmap.engine.task import Inputs, Task
from acmap.methods.base import Method


class EASE(Method):
    class Settings(Recipe):
        alpha: float = Field(0.1, ge=0)

    title = "EASE"
    complexity = "O(T)"
    plan = "exact"
    remembers = ("adapters", "prototypes", "task_sizes")

    def setup(self) -> None:
        self.adapters: list[Adapter] = []
        self.prototypes = torch.empty(0, 0, self.bench.width)  # (class, adapter, width)
        self.task_sizes: list[int] = []

    def learn(self, task: Task) -> None:
        self.adapters.append(self.bench.train(task, self.bench.fresh_adapter(task, self.settings), self.settings))
        self.task_sizes.append(task.classes)
        with_blank_column = functional.pad(self.prototypes, (0, 0, 0, 1))
        self.prototypes = self._complete(torch.cat([with_blank_column, self.bench.class_means(task, self.adapters)]))

    def score(self, images: Inputs) -> Tensor:
        tasks = len(self.adapters)
        own = self._task_of_class()[:, None] == torch.arange(tasks)
        weights = torch.where(own, 1.0, self.settings.alpha / max(tasks - 1, 1))
        features = functional.normalize(self.bench.features(images, self.adapters), dim=-1)
        return features.flatten(1) @ (weights[..., None] * functional.normalize(self.prototypes, dim=-1)).flatten(1).T

    def _complete(self, prototypes: Tensor) -> Tensor:
        """An old class has no prototype under a later adapter: mix one from the similar classes that do."""
        task_of = self._task_of_class()
        real = task_of >= torch.arange(len(self.adapters))[:, None]  # (adapter, class)
        by_adapter = prototypes.transpose(0, 1)
        unit = functional.normalize(by_adapter, dim=-1)
        similarity = (unit @ unit.mT)[task_of, torch.arange(len(task_of))]  # each row under its class's own adapter
        shares = torch.where(real[:, None, :], similarity, -torch.inf).softmax(dim=-1)
        return torch.where(real[..., None], by_adapter, shares @ by_adapter).transpose(0, 1).contiguous()

    def _task_of_class(self) -> Tensor:
        return torch.repeat_interleave(torch.tensor(self.task_sizes))
