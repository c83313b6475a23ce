"""Training an adapter together with a head: a lasting one, or one that starts at the class means."""

import math
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from acmap.engine.adapters.adapter import Adapter
from acmap.engine.learner import Learner, Vit
from acmap.engine.settings import Recipe
from acmap.engine.task import Task
from acmap.engine.training import TrainingHead, cosine_schedule, cosine_sgd
from acmap.engine.workbench import Workbench
from acmap.methods.parts.classifier import Classifier
from acmap.support.documents import Typed, take

COSINE_SCALE = 20


def first_adapter(bench: Workbench, task: Task, recipe: Recipe) -> Adapter | None:
    """For a method that can do without one."""
    if bench.has_blocks:
        return bench.train(task, bench.fresh_adapter(task, recipe), recipe)
    bench.warn("This backbone is no plain ViT, so no adapter is trained, and its frozen features are used.")
    return None


def running_mean(mean: Adapter | None, newest: Adapter, count: int) -> Adapter:
    """Of `count` adapters, from the mean of those before the newest."""
    return Adapter.mix([mean, newest], [1 - 1 / count, 1 / count]) if mean else newest


class LaterEpochs(Typed):
    later_epochs_share: float = Field(1, gt=0)  # of `epochs`, for the tasks after the first


def recipe_for(task: Task, settings: Any) -> Any:
    later = math.ceil(round(settings.epochs * settings.later_epochs_share, 6))
    return settings.model_copy(update={"epochs": later}) if task.index else settings


class WithMargin(Typed):
    margin: float = Field(0, ge=0)


class CosineLearner(Learner):
    """An adapter and a lasting cosine head, by SGD."""

    learns_from_one_class = False

    def __init__(self, start: Adapter, head: Classifier, settings: Any) -> None:
        super().__init__()
        self.adapter, self.head, self.settings = start.trainable(settings.dropout), head, settings

    def loss(self, vit: Vit, pixels: Tensor, labels: Tensor) -> Tensor:
        return self.head.local_loss(vit(pixels, adapter=self.adapter), labels, COSINE_SCALE, self.settings.margin)

    def optimizer(self) -> Any:
        return cosine_sgd(self.parameters(), self.settings.lr, self.settings.weight_decay, self.settings.epochs)

    def cache_key(self) -> Any:
        return self.settings.model_dump(), self.head.task_sizes


class WarmRecipe(Recipe):
    lr: float = Field(1e-3, gt=0, description="AdamW's rate")
    optimizer: Literal["adamw", "sgd"] = "adamw"
    warm_head: bool = True
    scale: float = Field(11, gt=0)


class _WarmLearner(Learner):
    learns_from_one_class = False

    def __init__(self, start: Adapter, head: TrainingHead, recipe: WarmRecipe) -> None:
        super().__init__()
        self.adapter, self.head, self.recipe = start.trainable(recipe.dropout), head, recipe

    def loss(self, vit: Vit, pixels: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self.head(vit(pixels, adapter=self.adapter)), labels)

    def optimizer(self) -> Any:
        recipe, trained = self.recipe, [each for each in self.parameters() if each.requires_grad]
        if recipe.optimizer == "sgd":
            return cosine_sgd(trained, recipe.lr, recipe.weight_decay, recipe.epochs)
        return cosine_schedule(torch.optim.AdamW(trained, recipe.lr, weight_decay=recipe.weight_decay), recipe.epochs)

    def cache_key(self) -> Any:
        return self.recipe.model_dump()


def train_warm(
    bench: Workbench, task: Task, start: Adapter, settings: WarmRecipe, means: Tensor | None = None
) -> Adapter:
    """The head starts at the class means with a fixed scale, so that the first step already teaches the adapter."""
    head = TrainingHead(task.classes, bench.width)
    if settings.warm_head and task.classes > 1:
        head.weight.data = functional.normalize(bench.class_means(task, [start])[:, 0] if means is None else means)
        head.sigma.requires_grad_(False).fill_(settings.scale)
    learner = _WarmLearner(start, head, take(WarmRecipe, dict(settings)))
    bench.fit(task, learner, settings)
    return learner.adapter.frozen()
