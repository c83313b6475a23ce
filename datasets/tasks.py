"""Cutting a dataset into a sequence of tasks."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictInt

from acmap.datasets.class_orders import resolve_order
from acmap.datasets.images import Dataset, Images, Sample
from acmap.datasets.readers.reading import Reading
from acmap.datasets.sampling import fixed_partition
from acmap.datasets.splits import Split, class_order
from acmap.support.documents import Added
from acmap.support.errors import UserError


def _unlimited(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number, or none for no limit")
    no_limit = str(value).casefold() in ("none", "all", "inf", "∞")
    return None if no_limit else value


NoLimit = BeforeValidator(_unlimited)
Limit = Annotated[Annotated[int, Field(ge=1)] | None, NoLimit]


class Selection(Reading):
    """Which classes and images a run uses."""

    shuffle: bool = True
    max_classes: Limit = None
    train_per_class: Limit = None
    test_per_class: Limit = None
    class_order: Annotated[tuple[StrictInt | str, ...] | str | None, Added()] = None  # A plan turns it into names.
    shots: Annotated[Limit, Added()] = None


@dataclass(frozen=True)
class Labelled:
    """Images with labels that count from 0 within their task."""

    images: Images
    labels: list[int]

    @classmethod
    def from_classes(cls, classes: list[list[Sample]]) -> "Labelled":
        return cls(
            Images(sample for samples in classes for sample in samples),
            [label for label, samples in enumerate(classes) for _ in samples],
        )


@dataclass(frozen=True)
class TaskData:
    index: int
    first_class: int
    classes: list[str]
    train: Labelled
    test: Labelled


def ordered_names(dataset: Dataset, selection: Selection) -> list[str]:
    return resolve_order(selection.class_order or (), dataset.classes, len(dataset.classes[: selection.max_classes]))


def make_tasks(dataset: Dataset, split: Split, seed: int, selection: Selection) -> list[TaskData]:
    order = class_order(len(dataset.classes), seed, shuffle=selection.shuffle)
    if selection.class_order is not None:
        order = [dataset.classes.index(name) for name in ordered_names(dataset, selection)]
    order = order[: selection.max_classes]
    sizes = split.task_sizes(len(order))
    tasks = []
    for index, (size, end) in enumerate(zip(sizes, accumulate(sizes), strict=True)):
        chosen = order[end - size : end]
        train = [fixed_partition(dataset.train[c], selection.train_per_class)[0] for c in chosen]
        train = [fixed_partition(samples, selection.shots)[0] for samples in train] if index else train
        test = [fixed_partition(dataset.test[c], selection.test_per_class)[0] for c in chosen]
        names = [dataset.classes[c] for c in chosen]
        tasks.append(TaskData(index, end - size, names, Labelled.from_classes(train), Labelled.from_classes(test)))
    if not any(task.test.labels for task in tasks):
        raise UserError(f"{dataset.name} has no test images for the chosen classes, so nothing can be measured.")
    return tasks
