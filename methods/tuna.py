"""TUNA: an adapter for each task and a universal one merged from them; an image heeds the surest, and the universal."""

import math
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from acmap.engine.adapters.adapter import Adapter, TrainableAdapter, is_up_projection
from acmap.engine.learner import Vit
from acmap.engine.settings import Recipe
from acmap.engine.task import Inputs, Task
from acmap.methods.base import Method
from acmap.methods.parts.adapter_training import COSINE_SCALE, CosineLearner, WithMargin
from acmap.methods.parts.alignment import Alignment, align
from acmap.methods.parts.classifier import Classifier
from acmap.methods.parts.statistics import ClassStatistics


class TUNA(Method):
    class Settings(Recipe, Alignment, WithMargin):
        rank: int = Field(16, ge=1, le=4096)
        batch_size: int = Field(16, ge=1)
        lr: float = Field(0.01, gt=0)
        epochs: int = Field(15, ge=1)
        align_epochs: int = Field(30, ge=0)
        align_lr: float = Field(0.005, gt=0)
        shrink: bool = False
        orthogonality: float = Field(1e-3, ge=0)
        universal: Literal["merged", "last"] = "merged"  # The authors' code runs the last adapter in its place.

    title = "TUNA"
    citation = "Wang, Zhou and Ye, ICCV 2025"
    verified = "scores and the merge match its authors' code, mended"
    departures = (
        "The universal adapter is run; the authors' code runs the last one instead (universal=last). Old classes "
        "shrink most, not new ones. The added loss does not train the stored adapters."
    )
    complexity = "O(T)"
    passes = "T + 1"
    plan = "exact"
    needs_blocks = True
    plan_settings: ClassVar = {"align_epochs": 0}
    dataset_settings: ClassVar = {
        "imagenet-r": {"batch_size": 32, "lr": 0.02, "epochs": 10, "shrink": True},
        "imagenet-a": {"epochs": 20, "margin": 0.3, "align_epochs": 10, "align_lr": 0.01, "shrink": True},
        "objectnet": {"batch_size": 48, "lr": 0.05, "epochs": 10, "align_lr": 0.001, "shrink": True},
    }
    remembers = ("adapters", "universal", "head", "statistics")

    def setup(self) -> None:
        self.adapters: list[Adapter] = []
        self.universal: Adapter | None = None
        self.head = Classifier(self.bench.width, cosine=True)
        self.statistics = ClassStatistics(self.bench.width)

    def learn(self, task: Task) -> None:
        settings = self.settings
        self.head.grow(task.classes)
        start = self.adapters[-1] if self.adapters else self.bench.fresh_adapter(task, settings)
        learner = OrthogonalLearner(start, self.head, settings, self.adapters)
        self.bench.fit(task, learner, settings)
        self.adapters.append(learner.adapter.frozen())
        self.statistics.add(task, self.bench.features(task.images, self.adapters[-1:])[:, 0])
        options = {"samples": 5 * settings.batch_size, "weight_decay": settings.weight_decay, "period": 5}
        align(self.head, self.statistics, settings, self.bench.device, logits=lambda cos: COSINE_SCALE * cos, **options)
        self.universal = merge_by_sign(self.adapters) if settings.universal == "merged" else self.adapters[-1]

    def score(self, images: Inputs) -> Tensor:
        if len(self.adapters) == 1:
            alone: Tensor = self.head(self.bench.features(images, self.adapters)[:, 0])
            return alone
        features = self.bench.features(images, [*self.adapters, self.universal])
        beliefs: Tensor = (COSINE_SCALE * self.head(features.flatten(0, 1))).softmax(1).unflatten(0, features.shape[:2])
        entropies = -(beliefs * (beliefs + 1e-10).log()).sum(2)
        return beliefs[torch.arange(beliefs.shape[0]), entropies[:, :-1].argmin(1)] + beliefs[:, -1]


class OrthogonalLearner(CosineLearner):
    earlier: Tensor

    def __init__(self, start: Adapter, head: Classifier, settings: Any, earlier: list[Adapter]) -> None:
        super().__init__(start, head, settings)
        self.weight = settings.orthogonality * math.exp(-(len(earlier) + 1)) if earlier else 0.0
        self.register_buffer("earlier", torch.stack([_directions(adapter) for adapter in earlier or [start]]))

    def loss(self, vit: Vit, pixels: Tensor, labels: Tensor) -> Tensor:
        loss = super().loss(vit, pixels, labels)
        if not self.weight:
            return loss
        overlap: Tensor = (self.earlier * _directions(self.adapter)).sum(2).abs().mean(1).sum()
        return loss + float(self.weight) * overlap


def _directions(adapter: Adapter | TrainableAdapter) -> Tensor:
    """(block, rank): the mean of the unit-length rows of each up projection."""
    ups = [weight for name, weight in adapter.weights.items() if is_up_projection(name)]
    return functional.normalize(torch.stack(ups), dim=2).mean(1)


def merge_by_sign(adapters: list[Adapter]) -> Adapter:
    vectors = torch.stack([adapter.vector for adapter in adapters])
    return adapters[0].with_vector(torch.where(vectors.sum(0) > 0, vectors.amax(0), vectors.amin(0)))
