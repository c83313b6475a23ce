"""SSIAT: one adapter trains on through all tasks; old means follow its drift, and the head is aligned on them."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from acmap.engine.adapters.adapter import Adapter
from acmap.engine.settings import Recipe
from acmap.engine.task import Inputs, Task
from acmap.methods.base import Method
from acmap.methods.parts.adapter_training import COSINE_SCALE, CosineLearner, LaterEpochs, WithMargin, recipe_for
from acmap.methods.parts.alignment import Alignment, align
from acmap.methods.parts.classifier import Classifier
from acmap.methods.parts.statistics import ClassStatistics


class SSIAT(Method):
    class Settings(Recipe, Alignment, LaterEpochs, WithMargin):
        lr: float = Field(0.01, gt=0)
        later_epochs_share: float = Field(0.5, gt=0)

    title = "SSIAT"
    citation = "Tan et al., CVPR 2024"
    verified = "against a direct computation"
    departures = (
        "Drift is measured on the same unaugmented images before and after training; the authors shuffle and augment "
        "the two apart. A class's task is right when tasks differ in size."
    )
    complexity = "O(1)"
    passes = "1"
    plan = "exact"
    needs_blocks = True
    plan_settings: ClassVar = {"align_epochs": 0}
    dataset_settings: ClassVar = {"imagenet-a": {"margin": 0.3}}
    remembers = ("adapter", "head", "statistics")

    def setup(self) -> None:
        self.adapter: Adapter | None = None
        self.head = Classifier(self.bench.width, cosine=True)
        self.statistics = ClassStatistics(self.bench.width)

    def learn(self, task: Task) -> None:
        earlier, recipe = self.adapter, recipe_for(task, self.settings)
        self.head.grow(task.classes)
        learner = CosineLearner(earlier or self.bench.fresh_adapter(task, recipe), self.head, recipe)
        self.bench.fit(task, learner, recipe)
        self.adapter = learner.adapter.frozen()
        features = self.bench.features(task.images, [earlier, self.adapter] if earlier else [self.adapter])
        if earlier:
            self.statistics.means = follow_drift(self.statistics.means, *features.unbind(1))
        self.statistics.add(task, features[:, -1])
        options = {"samples": 256, "weight_decay": recipe.weight_decay, "noise": 1e-3}
        align(self.head, self.statistics, recipe, self.bench.device, logits=lambda cos: COSINE_SCALE * cos, **options)

    def score(self, images: Inputs) -> Tensor:
        scores: Tensor = self.head(self.bench.features(images, [self.adapter])[:, 0])
        return scores

    def sole_adapter(self) -> Adapter | None:
        return self.adapter


def follow_drift(means: Tensor, before: Tensor, after: Tensor) -> Tensor:
    """Move each mean as the features near it moved."""
    weights = torch.exp(-torch.cdist(means.double(), before.double()).square() / 32).float() + 1e-5
    return means + weights @ (after - before) / weights.sum(1, keepdim=True)
