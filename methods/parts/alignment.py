"""Classifier alignment: retraining all of a head's rows on features drawn from the classes' statistics."""

import math
from collections.abc import Callable

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from acmap.engine.learner import working
from acmap.methods.parts.classifier import Classifier
from acmap.methods.parts.statistics import ClassStatistics
from acmap.support.documents import Typed


class Alignment(Typed):
    """Settings, for a method that also has a `weight_decay`."""

    align_epochs: int = Field(5, ge=0)
    align_lr: float = Field(0.01, gt=0)
    shrink: bool = True  # old classes' means, by up to a tenth


@torch.enable_grad()
def align(
    head: Classifier,
    statistics: ClassStatistics,
    settings: Alignment,
    device: torch.device,
    *,
    samples: int,
    weight_decay: float,
    logits: Callable[[Tensor], Tensor] = lambda scores: scores,
    noise: float = 1e-4,
    period: int | None = None,
) -> None:
    """Each epoch draws `samples` a class, in batches of that size. The rate is a half cosine over `period` epochs."""
    tasks, classes = len(head.task_sizes), len(statistics.means)
    if tasks == 1 or not settings.align_epochs:
        return
    scales = 0.9 + 0.1 * (head.task_of_class + 1) / tasks if settings.shrink else torch.ones(classes)
    means, factors = (scales[:, None] * statistics.means).to(device), statistics.factors(device)
    labels = torch.arange(classes, device=device).repeat_interleave(samples)
    with working(head, device, training=True):
        optimizer = torch.optim.SGD(head.parameters(), settings.align_lr, momentum=0.9, weight_decay=weight_decay)
        for epoch in range(settings.align_epochs):
            phase = math.pi * epoch / (period or settings.align_epochs)
            optimizer.param_groups[0]["lr"] = settings.align_lr * (1 + math.cos(phase)) / 2
            features = (means[:, None] + statistics.draw(factors, samples, noise)).flatten(0, 1)
            for batch in torch.randperm(len(labels), device=device).split(samples):
                optimizer.zero_grad()
                functional.cross_entropy(logits(head(features[batch])), labels[batch]).backward()
                optimizer.step()
