"""Prototype drift under ACMap. It reads old tasks' images, which no method may do."""

from torch import Tensor
from torch.nn import functional

from acmap.benchmarks.analyses.options import DriftOptions
from acmap.benchmarks.jobs import Item
from acmap.benchmarks.results import Drift
from acmap.benchmarks.session import Session
from acmap.engine.task import Task
from acmap.methods.acmap import ACMap
from acmap.methods.base import teach


def measure_drift(item: Item, session: Session) -> Drift:
    """The cosine between one task's true prototypes under each later merged adapter, and ACMap's stand-ins."""
    tasks, method = session.tasks(item.setups[0]), session.method(item.setups[0])
    assert isinstance(method, ACMap)
    old = tasks[DriftOptions(**item.options).tasks[0] - 1]
    mapped, unmapped = [], []
    for task in tasks:
        teach(method, Task.of(task))
        if task.index >= old.index:
            true = method.bench.class_means(Task.of(old), [method.merged])[:, 0]
            mapped.append(_cosines(true, method.prototypes[old.first_class :][: len(old.classes)]))
            unmapped.append(_cosines(true, method.originals[old.index]))
    return Drift(task=old.index + 1, classes=old.classes, mapped=mapped, unmapped=unmapped)


def _cosines(first: Tensor, second: Tensor) -> list[float]:
    return [round(value, 6) for value in functional.cosine_similarity(first, second).tolist()]
