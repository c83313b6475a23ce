"""Training one adapter on one task."""

import math
import random
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import torch
from torch import Tensor, nn
from torch.nn import functional

from acmap.datasets.transforms import Augmentation
from acmap.engine.loading import Order
from acmap.engine.settings import Recipe
from acmap.engine.task import Task


class TrainingHead(nn.Module):
    """`sigma * cos(feature, W)`, thrown away after the task."""

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(classes, width).uniform_(-(width**-0.5), width**-0.5))
        self.sigma = nn.Parameter(torch.ones(1))

    def forward(self, features: Tensor) -> Tensor:
        return self.sigma * (functional.normalize(features) @ functional.normalize(self.weight).T)


def training_orders(task: Task, recipe: Recipe, seed: int) -> Iterator[Order]:
    """Every batch of every epoch."""
    rng, labels = random.Random(seed), task.labels.tolist()
    augmentation = Augmentation(recipe.min_crop_area, recipe.flip)
    for _ in range(recipe.epochs):
        shuffled = rng.sample(range(len(labels)), len(labels))
        for start in range(0, len(shuffled), recipe.batch_size):
            chosen = shuffled[start : start + recipe.batch_size]
            yield Order(task.images[chosen].samples, [labels[i] for i in chosen], augmentation, rng.getrandbits(64))


def fit(
    forward: Callable[[Tensor], Tensor],
    parameters: Iterable[nn.Parameter],
    head: TrainingHead,
    batches: Iterator[tuple[Tensor, Tensor]],
    images: int,
    recipe: Recipe,
) -> None:
    """SGD on a cosine schedule. It reads no value back, so the device never waits for the host."""
    optimizer = torch.optim.SGD([*parameters, *head.parameters()], recipe.lr, 0.9, weight_decay=recipe.weight_decay)
    for epoch in range(recipe.epochs):
        optimizer.param_groups[0]["lr"] = recipe.lr * (1 + math.cos(math.pi * epoch / recipe.epochs)) / 2
        for pixels, labels in islice(batches, math.ceil(images / recipe.batch_size)):
            functional.cross_entropy(head(forward(pixels)), labels).backward()
            optimizer.step()
            optimizer.zero_grad()
