"""EASE (Zhou et al., CVPR 2024): one adapter a task, and an ensemble over all of their subspaces."""

import logging
from collections.abc import Mapping
from typing import Any

import torch
from pydantic import Field, field_validator
from torch import Tensor
from torch.nn import functional

from acmap.engine.adapters.adapter import Adapter
from acmap.engine.settings import Recipe
from acmap.engine.task import Inputs, Task
from acmap.methods import paper
from acmap.methods.base import Method
from acmap.methods.parts.heads import HEAD, CosineHead, HeadName, make_head
from acmap.support.terminal import say_once


class EASE(Method):
    class Settings(Recipe):
        alpha: float = Field(0.1, ge=0)
        head: HeadName = Field("cosine", description=HEAD)

        @field_validator("head")
        @classmethod
        def _bounded(cls, head: str) -> str:
            if head == "whitened":  # Its scores have no common scale to sum over the subspaces.
                say_once(logging.WARNING, "EASE has no head=whitened, and keeps the cosine. Try whitened-cosine.")
            return "cosine" if head == "whitened" else head

    title = "EASE"
    citation = "Zhou et al., CVPR 2024"
    verified = "scores match its authors' code"
    departures = "Its ImageNet-R settings are the authors' for Inc20. Their OmniBenchmark config and log run APER."
    complexity = "O(T)"
    passes = "T"
    plan = "exact"
    needs_blocks = True
    dataset_settings = paper.EVERY_TASK
    remembers = ("adapters", "prototypes", "task_sizes", "heads")

    def setup(self) -> None:
        self.adapters: list[Adapter] = []
        self.prototypes = torch.empty(0, 0, self.bench.width)  # (class, adapter, width)
        self.task_sizes: list[int] = []
        self.heads: list[CosineHead] = []  # one for each subspace, unless it is the plain cosine

    def learn(self, task: Task) -> None:
        self.adapters.append(self.bench.train(task, self.bench.fresh_adapter(task, self.settings), self.settings))
        self.task_sizes.append(task.classes)
        if self.settings.head != "cosine":
            self.heads.append(make_head(self.settings.head))
            for head, adapter in zip(self.heads, self.adapters, strict=True):
                head.observe(self.bench, task, [adapter])
        with_blank_column = functional.pad(self.prototypes, (0, 0, 0, 1))
        self.prototypes = self._complete(torch.cat([with_blank_column, self.bench.class_means(task, self.adapters)]))
        self._weigh()

    def score(self, images: Inputs) -> Tensor:
        features = self.bench.features(images, self.adapters)
        if not self.heads:
            return functional.normalize(features, dim=-1).flatten(1) @ self._weighted_prototypes.T
        scores = [head.score(features[:, j], self.prototypes[:, j]) for j, head in enumerate(self.heads)]
        return (torch.stack(scores, dim=2) * self._weights).sum(2)

    def load_state(self, state: Mapping[str, Any]) -> None:
        super().load_state({"heads": [], **state})
        self._weigh()

    def _weigh(self) -> None:
        tasks = len(self.adapters)
        own = self._task_of_class()[:, None] == torch.arange(tasks)
        self._weights = torch.where(own, 1.0, self.settings.alpha / max(tasks - 1, 1))
        self._weighted_prototypes = (self._weights[..., None] * functional.normalize(self.prototypes, dim=-1)).flatten(
            1
        )

    def _complete(self, prototypes: Tensor) -> Tensor:
        """An old class has no prototype under a later adapter: mix one from the similar classes that do."""
        task_of, completed = self._task_of_class(), prototypes.clone()
        unit = functional.normalize(prototypes, dim=-1)
        by_task = zip(unit.split(self.task_sizes), unit.unbind(1), strict=True)
        similarity = torch.cat([own[:, task] @ every.T for task, (own, every) in enumerate(by_task)])
        for adapter in range(1, len(self.adapters)):
            old = int((task_of < adapter).sum())  # Each row of `similarity` is under its class's own adapter.
            completed[:old, adapter] = similarity[:old, old:].softmax(dim=1) @ prototypes[old:, adapter]
        return completed

    def _task_of_class(self) -> Tensor:
        return torch.repeat_interleave(torch.tensor(self.task_sizes))
