"""The training loop, and the papers' recipe for an adapter."""

import math
import random
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from acmap.datasets.images import Images
from acmap.datasets.transforms import Augmentation
from acmap.engine.adapters.adapter import Adapter
from acmap.engine.learner import Learner, Vit
from acmap.engine.loading import Order
from acmap.engine.protocol import NO_CHECKPOINT, Checkpoint, Loss, Trainee, Training
from acmap.engine.seeds import seeded_globals
from acmap.engine.settings import Recipe, Schedule
from acmap.engine.task import Task

Batches = Iterator[tuple[Tensor, Tensor]]


class TrainingHead(nn.Module):
    """`sigma * cos(feature, W)`, thrown away after the task."""

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(classes, width).uniform_(-(width**-0.5), width**-0.5))
        self.sigma = nn.Parameter(torch.ones(1))

    def forward(self, features: Tensor) -> Tensor:
        return self.sigma * (functional.normalize(features) @ functional.normalize(self.weight).T)


class RecipeLearner(Learner):
    """Cross-entropy over the task's own classes, with SGD on a cosine schedule."""

    def __init__(self, start: Adapter, head: TrainingHead, recipe: Recipe) -> None:
        super().__init__()
        self.adapter, self.head, self.recipe = start.trainable(recipe.dropout), head, recipe

    def loss(self, vit: Vit, pixels: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self.head(vit(pixels, adapter=self.adapter)), labels)

    def optimizer(self) -> tuple[Optimizer, LRScheduler]:
        return cosine_sgd(self.parameters(), self.recipe.lr, self.recipe.weight_decay, self.recipe.epochs)


class SeededRecipeLearner(RecipeLearner):
    """Its head is drawn as the training starts, so that it depends on the training's seed alone."""

    def __init__(self, start: Adapter, classes: int, width: int, recipe: Recipe) -> None:
        with seeded_globals(0):
            super().__init__(start, TrainingHead(classes, width), recipe)

    def optimizer(self) -> tuple[Optimizer, LRScheduler]:
        self.head.load_state_dict(TrainingHead(*self.head.weight.shape).state_dict())
        return super().optimizer()


def cosine_schedule(optimizer: Optimizer, epochs: int) -> tuple[Optimizer, LRScheduler]:
    return optimizer, LambdaLR(optimizer, lambda epoch: (1 + math.cos(math.pi * epoch / epochs)) / 2)


def cosine_sgd(parameters: Iterable[Any], lr: float, decay: float, epochs: int) -> tuple[Optimizer, LRScheduler]:
    return cosine_schedule(torch.optim.SGD(parameters, lr, momentum=0.9, weight_decay=decay), epochs)


def training_orders(task: Task, recipe: Schedule, seed: int, first_epoch: int = 0) -> Iterator[Order]:
    """Every batch of every epoch from `first_epoch` on."""
    rng, labels = random.Random(seed), task.labels.tolist()
    augmentation = Augmentation(recipe.min_crop_area, recipe.flip)
    for epoch in range(recipe.epochs):
        shuffled = rng.sample(range(len(labels)), len(labels))
        for start in range(0, len(shuffled), recipe.batch_size):
            chosen, batch_seed = shuffled[start : start + recipe.batch_size], rng.getrandbits(64)
            if epoch >= first_epoch:
                yield Order(task.images[chosen].samples, [labels[i] for i in chosen], augmentation, batch_seed)


def augmented_orders(images: Images, schedule: Schedule, batch_size: int) -> Iterator[Order]:
    """One pass in the images' own order, with crops from torch's global generator."""
    augmentation = Augmentation(schedule.min_crop_area, schedule.flip)
    for start in range(0, len(images), batch_size):
        yield Order(images.samples[start : start + batch_size], (), augmentation, int(torch.randint(2**62, ())))


@torch.enable_grad()
def run_epochs(
    learner: Trainee,
    loss: Loss,
    batches: Batches,
    images: int,
    schedule: Schedule,
    checkpoint: Checkpoint = NO_CHECKPOINT,
) -> list[float]:
    """Each epoch's mean loss. Within an epoch nothing is read back, so the device never waits for the host."""
    if learner.scheduler_interval not in ("epoch", "step"):
        raise ValueError(f'scheduler_interval must be "epoch" or "step", not {learner.scheduler_interval!r}.')
    made: Any = learner.optimizer()
    optimizer, scheduler = made if isinstance(made, tuple | list) else (made, None)
    first_lr = optimizer.param_groups[0].get("lr")
    optimizer.zero_grad()
    training = Training(learner, optimizer, scheduler)
    checkpoint.begin(training)
    while len(training.loss_sums) < schedule.epochs:
        _run_epoch(training, loss, islice(batches, math.ceil(images / schedule.batch_size)), images)
        checkpoint.after_epoch(training)
    losses = torch.stack([each.cpu() for each in training.loss_sums]) / images
    finite = [parameter.isfinite().all() for group in optimizer.param_groups for parameter in group["params"]]
    if not (torch.stack(finite).all() and losses.isfinite().all()):
        raise FloatingPointError(f"Training diverged with lr={first_lr}. Try a smaller one.")
    return losses.tolist()


def _run_epoch(training: Training, loss: Loss, batches: Batches, images: int) -> None:
    learner, scheduler = training.learner, training.scheduler
    batch_sums = []
    for pixels, labels in batches:
        batch_sums.append(len(labels) * _step(learner, training.optimizer, loss, pixels, labels))
        if scheduler and learner.scheduler_interval == "step":
            scheduler.step()
    training.loss_sums.append(torch.stack(batch_sums).sum())
    if scheduler and learner.scheduler_interval == "epoch":
        if isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step(float(training.loss_sums[-1]) / images)
        else:
            scheduler.step()


def _step(learner: Trainee, optimizer: Optimizer, loss: Loss, pixels: Tensor, labels: Tensor) -> Tensor:
    values = []

    def closure() -> Any:  # Some optimisers, such as L-BFGS, take the loss several times a step.
        optimizer.zero_grad()
        value = loss(pixels, labels)
        value.backward()
        learner.before_step()
        values.append(value.detach().reshape(()))
        return value

    optimizer.step(closure)
    with torch.no_grad():
        learner.after_step()
    return values[0]
