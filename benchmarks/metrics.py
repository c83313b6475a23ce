"""Accuracy and forgetting."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor


def ranks(scores: Tensor, labels: Tensor) -> Tensor:
    """How many classes come before the true one. Ties go to the lower class, as argmax has it."""
    true = scores.gather(1, labels[:, None])
    earlier = torch.arange(scores.shape[1]) < labels[:, None]
    return ((scores > true) | ((scores == true) & earlier)).sum(1)


def accuracy(ranks: Tensor, k: int = 1) -> float | None:
    """Top-k, in percent of the images."""
    return 100 * int((ranks < k).sum()) / len(ranks) if len(ranks) else None


def average(accuracies: Sequence[float | None]) -> float:
    return fmean(value for value in accuracies if value is not None)


def forgetting(per_task: Sequence[Sequence[float | None]]) -> float | None:
    """The mean, over all tasks but the last, of the best earlier accuracy less the final one.

    `per_task[t][i]` is the accuracy on task i after task t.
    """
    drops = [
        max(row[task] or 0.0 for row in per_task[task:-1]) - final
        for task, final in enumerate(per_task[-1][:-1])
        if final is not None
    ]
    return fmean(drops) if drops else None


def per_class(predicted: Tensor, labels: Tensor, classes: int) -> list[float | None]:
    right, images = (each.bincount(minlength=classes).tolist() for each in (labels[predicted == labels], labels))
    return [round(100 * hits / count, 1) if count else None for hits, count in zip(right, images, strict=True)]


def confusions(predicted: Tensor, labels: Tensor, most: int = 10) -> list[tuple[int, int, int]]:
    """The commonest mistakes: the true class, the predicted one, and how many images."""
    mistakes = Counter(pair for pair in zip(labels.tolist(), predicted.tolist(), strict=True) if pair[0] != pair[1])
    return [(true, taken_for, count) for (true, taken_for), count in mistakes.most_common(most)]


def by_group(predicted: Tensor, labels: Tensor, training_images: Tensor, base: Sequence[int]) -> dict[str, float]:
    """Accuracy by how many training images a class has, and on the first task's classes and the later ones."""
    images, is_base = training_images[labels], torch.isin(labels, torch.tensor(base))
    groups = {"many": images > 100, "some": (images >= 20) & (images <= 100), "few": images < 20}
    groups |= {"base": is_base, "later": ~is_base}
    return {
        name: 100 * int((predicted == labels)[rows].sum()) / int(rows.sum())
        for name, rows in groups.items()
        if rows.any()
    }
