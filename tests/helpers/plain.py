"""The baseline: the stock timm forward under the same peft adapter, and a loop that remembers nothing.

It keeps acmap's image loading, batching, seeds and formulas, so that the accuracies can be compared.
"""

import torch

from acmap.benchmarks import metrics
from acmap.datasets.images import Images
from acmap.engine.task import Task
from acmap.engine.torch_engine import Engine
from acmap.methods.base import teach


class StockNetwork:
    def __init__(self, network, model):
        self.parameters, self.set_dropout, self.model = network.parameters, network.set_dropout, model

    def __call__(self, images):
        return self.model(images).float()


class PlainEngine(Engine):
    def _stem(self, pixels):
        return (pixels / 255 - self._mean) / self._deviation

    def _loaded(self, adapter):
        network = super()._loaded(adapter)
        return StockNetwork(network, network.peft_model if adapter else self.vit)


def plain_run(method, tasks):
    """Top-1 after each task. The method's cache must hold nothing."""
    top1, samples, labels = [], [], []
    for task in tasks:
        teach(method, Task.of(task))
        samples += task.test.images.samples
        labels += [task.first_class + label for label in task.test.labels]
        top1.append(metrics.accuracy(metrics.ranks(method.score(Images(samples)), torch.tensor(labels))))
    return top1
