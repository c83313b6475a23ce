"""MOS: an adapter for each task, drawn toward the earlier ones; an image seeks the one that agrees with itself."""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from acmap.engine.adapters.adapter import Adapter
from acmap.engine.learner import Learner, Vit
from acmap.engine.settings import Recipe
from acmap.engine.task import Inputs, Task
from acmap.engine.training import cosine_sgd
from acmap.methods.base import Method
from acmap.methods.parts.alignment import Alignment, align
from acmap.methods.parts.classifier import Classifier
from acmap.methods.parts.heads import cosines
from acmap.methods.parts.statistics import ClassStatistics

_RETRIEVALS = 4
_FAST = {"lr": 0.05, "weight_decay": 5e-3, "epochs": 10}


class MOS(Method):
    class Settings(Recipe, Alignment):
        rank: int = Field(16, ge=1, le=4096)
        lr: float = Field(0.03, gt=0)
        align_epochs: int = Field(30, ge=0)
        align_lr: float = Field(0.005, gt=0)
        shrink: bool = False
        diagonal_covariance: bool = False
        merges_a_step: int = Field(1, ge=0)  # 13 in the authors' code

    title = "MOS"
    citation = "Sun et al., AAAI 2025"
    verified = "scores match its authors' code, mended"
    departures = (
        "An adapter is drawn toward the earlier ones once a step, not 13 times (merges_a_step), and never while "
        "testing, where the authors' code overwrites it. Dropout is off for prototypes."
    )
    complexity = "O(1)"
    passes = "1 to 5"
    plan = "rough"  # How many adapters an image tries depends on the image.
    needs_blocks = True
    plan_settings: ClassVar = {"align_epochs": 0}
    dataset_settings: ClassVar = {
        "cub": {"batch_size": 32, "lr": 0.01, "epochs": 10},
        "imagenet-r": {"batch_size": 16, **_FAST},
        "imagenet-a": {"batch_size": 32, **_FAST, "diagonal_covariance": True},
        "vtab": {"batch_size": 32, "weight_decay": 5e-3},
        "objectnet": _FAST,
        "omnibenchmark": {"batch_size": 16, "lr": 0.01, "epochs": 10},
    }
    remembers = ("adapters", "head", "statistics", "prototypes")

    def setup(self) -> None:
        self.adapters: list[Adapter] = []
        self.head = Classifier(self.bench.width)
        self.statistics = ClassStatistics(self.bench.width, diagonal=self.settings.diagonal_covariance)
        self.prototypes = torch.empty(0, self.bench.width)  # under the first adapter

    def learn(self, task: Task) -> None:
        settings = self.settings
        self.head.grow(task.classes)
        start = self.adapters[-1] if self.adapters else self.bench.fresh_adapter(task, settings)
        learner = MergingLearner(start, self.head, settings, self.adapters, self.statistics.means)
        self.bench.fit(task, learner, settings)
        self.adapters.append(learner.adapter.frozen())
        first, newest = self.bench.features(task.images, [self.adapters[0], self.adapters[-1]]).unbind(1)
        self.statistics.add(task, newest)
        self.prototypes = torch.cat([self.prototypes, task.means(first)])
        options = {"samples": 5 * settings.batch_size, "weight_decay": settings.weight_decay}
        align(self.head, self.statistics, settings, self.bench.device, **options)

    def score(self, images: Inputs) -> Tensor:
        first, task_of = self.bench.features(images, self.adapters[:1])[:, 0], self.head.task_of_class
        similarity = cosines(first, self.prototypes)
        logits = torch.empty(len(self.adapters), *similarity.shape)  # under each adapter, where it has been tried
        tried = torch.zeros(len(self.adapters), len(images), dtype=torch.bool)
        logits[0], tried[0] = self.head(first), True
        best, everyone = similarity, torch.arange(len(images))
        for _ in range(_RETRIEVALS):  # An image that has settled keeps its adapter, at no further pass.
            chosen = task_of[best.argmax(1)]
            waiting = ~tried[chosen, everyone]
            for task in chosen[waiting].unique().tolist():
                rows = (waiting & (chosen == task)).nonzero()[:, 0].tolist()
                features = self.bench.features(images[rows], [self.adapters[task]])[:, 0]
                logits[task, rows], tried[task, rows] = self.head(features), True
            best = logits[chosen, everyone]
        return best.softmax(1) + (len(self.adapters) * similarity).softmax(1)


class MergingLearner(Learner):
    old_means: Tensor

    def __init__(self, start: Adapter, head: Classifier, settings: Any, earlier: list[Adapter], means: Tensor) -> None:
        super().__init__()
        self.adapter, self.head, self.settings = start.trainable(settings.dropout), head, settings
        self.register_buffer("old_means", means.clone())
        self.anchor = Adapter.mix(earlier, [1 / len(earlier)] * len(earlier)).trainable() if earlier else None

    def loss(self, vit: Vit, pixels: Tensor, labels: Tensor) -> Tensor:
        features = vit(pixels, adapter=self.adapter)
        rows = torch.cat([self.old_means, features])
        apart = functional.cross_entropy(rows @ rows.T / 0.8, torch.arange(len(rows), device=rows.device))
        return self.head.local_loss(features, labels) + 0.1 * apart

    def optimizer(self) -> Any:
        settings = self.settings
        groups = [{"params": self.adapter.parameters()}, {"params": self.head.parameters(), "lr": settings.lr / 10}]
        return cosine_sgd(groups, settings.lr, settings.weight_decay, settings.epochs)

    def after_step(self) -> None:
        if self.anchor:
            for own, mean in zip(self.adapter.parameters(), self.anchor.parameters(), strict=True):
                own.lerp_(mean, 1 - 0.9**self.settings.merges_a_step)

    def cache_key(self) -> Any:
        return self.settings.model_dump(), self.head.task_sizes
