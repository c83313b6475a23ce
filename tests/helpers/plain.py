"""The baseline for whole runs: a loop that remembers nothing, to use with the stock engine.

It keeps acmap's image loading, batching, seeds and formulas, so that the accuracies can be compared.
"""

import torch

from acmap.benchmarks import metrics
from acmap.datasets.images import Images
from acmap.engine.task import Task
from acmap.methods.base import teach


def plain_run(method, tasks):
    """Top-1 after each task. The method's cache must hold nothing."""
    top1, samples, labels = [], [], []
    for task in tasks:
        teach(method, Task.of(task))
        samples += task.test.images.samples
        labels += [task.first_class + label for label in task.test.labels]
        top1.append(metrics.accuracy(metrics.ranks(method.score(Images(samples)), torch.tensor(labels))))
    return top1
