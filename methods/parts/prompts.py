"""What the prompt methods share: a frozen query, a growing linear head, and Adam."""

import logging
import math
from abc import abstractmethod
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from acmap.engine.learner import Learner, Vit
from acmap.engine.settings import Schedule
from acmap.engine.task import Inputs, Task
from acmap.methods.base import Method
from acmap.methods.parts.classifier import Classifier, rescue_lone_class
from acmap.support.documents import Typed
from acmap.support.errors import UserError
from acmap.support.terminal import say_once

ADAM_RATE = "Adam's rate"
_LESSONS = 10


class PromptSettings(Schedule):
    lr: float = Field(0.001, gt=0, description=ADAM_RATE)


class WithTaskCount(Typed):
    max_tasks: int | None = Field(None, ge=1)  # by default, the run's


def planned_tasks(method: Method) -> int:
    if count := method.settings.max_tasks or method.bench.task_count:
        return int(count)
    say_once(logging.WARNING, f"{method.title} has room for {_LESSONS} lessons. For more, begin with max_tasks=N.")
    return _LESSONS


def coda_schedule(optimizer: Optimizer, epochs: int) -> tuple[Optimizer, LambdaLR]:
    """CODA-Prompt's: the full rate for two epochs, and then most of a quarter cosine."""
    return optimizer, LambdaLR(
        optimizer, lambda epoch: math.cos(0.495 * math.pi * max(epoch - 1, 0) / max(epochs - 1, 1))
    )


def uniform(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-1, 1))


class Prompted(Learner):
    def __init__(self, settings: Any, width: int) -> None:
        super().__init__()
        self.settings, self.head = settings, Classifier(width)

    @property
    def task(self) -> int:
        """The present one, from 0."""
        return len(self.head.task_sizes) - 1

    def begin(self, task: Task) -> None:
        self.head.grow(task.classes)

    @abstractmethod
    def prompted(self, vit: Vit, pixels: Tensor, query: Tensor) -> tuple[Tensor, Tensor | float]:
        """The features, and how well the chosen keys match the query. In training, `self.training` is true."""

    def features(self, vit: Vit, pixels: Tensor) -> Tensor:
        return self.prompted(vit, pixels, vit(pixels))[0]

    def loss(self, vit: Vit, pixels: Tensor, labels: Tensor) -> Tensor:
        features, match = self.prompted(vit, pixels, vit(pixels))
        return self.head.local_loss(features, labels) - 0.1 * match

    def optimizer(self) -> Any:
        return torch.optim.Adam(self.parameters(), self.settings.lr)


class PromptMethod(Method):
    complexity = "O(1)"
    passes = "2"
    needs_blocks = True
    verified = "scores, loss and gradients match PILOT's code, mended"
    timing_settings: ClassVar = {"epochs": 1}
    remembers = ("learner",)
    learner: Prompted

    def task_count(self) -> int:
        return planned_tasks(self)

    def learn(self, task: Task) -> None:
        if isinstance(self.settings, WithTaskCount) and task.index >= self.task_count():
            raise UserError(f"{self.title} has prompts for {self.task_count()} tasks. Begin with a larger max_tasks.")
        self.learner.begin(task)
        self.bench.fit(task, self.learner, self.settings)
        rescue_lone_class(self.bench, task, self.learner)

    def score(self, images: Inputs) -> Tensor:
        scores: Tensor = self.learner.head(self.bench.encode(images, self.learner))
        return scores


def rows_of(table: Tensor, positions: Tensor) -> Tensor:
    """`table[positions]`, whose gradient is summed in a fixed order, so that a run can be repeated exactly."""
    chosen = functional.one_hot(positions, len(table)).to(table.dtype)
    return (chosen @ table.flatten(1)).view(*positions.shape, *table.shape[1:])
