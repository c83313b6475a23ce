"""Cutting a dataset into a sequence of tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictInt, model_validator

from acmap.datasets.class_orders import resolve_order
from acmap.datasets.images import Dataset, Images, Sample
from acmap.datasets.readers.reading import Reading, Texts
from acmap.datasets.sampling import fixed_partition
from acmap.datasets.scenarios import Step, by_classes, by_domains, long_tail
from acmap.datasets.splits import DOMAINS, AnySplit, class_order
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
    class_order: tuple[StrictInt | str, ...] | str | None = None  # A plan turns it into names.
    shots: Limit = None
    shots_by_seed: bool = False
    imbalance: Annotated[float | None, NoLimit] = None  # the last class's share of the first's images
    imbalance_order: Literal["ordered", "shuffled"] = "ordered"
    domain_order: Texts | None = None
    allow_missing_classes: bool = False  # in a domain

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.imbalance is not None and not 0 < self.imbalance <= 1:
            raise ValueError(
                "imbalance is the last class's share of the first's images: for a ratio of 100, write 0.01"
            )
        if self.imbalance_order != "ordered" and self.imbalance is None:
            raise ValueError("imbalance_order needs imbalance")
        if self.shots_by_seed and self.shots is None:
            raise ValueError("shots_by_seed needs shots")
        return self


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
    first_class: int  # the number of classes in the tasks before, with repeats
    classes: list[str]
    train: Labelled
    test: Labelled
    # For each label, its class's place in the run's order. A test label past `classes` is of one that the task lacks.
    class_ids: tuple[int, ...] = ()
    known: tuple[bool, ...] = ()  # whether an earlier task had the class


def ordered_names(dataset: Dataset, selection: Selection) -> list[str]:
    return resolve_order(selection.class_order or (), dataset.classes, len(dataset.classes[: selection.max_classes]))


def make_tasks(dataset: Dataset, split: AnySplit, seed: int, selection: Selection) -> list[TaskData]:
    order = _class_order(dataset, seed, selection)
    if split == DOMAINS:
        steps = by_domains(dataset, order, selection.domain_order, complete=not selection.allow_missing_classes)
    else:
        steps = by_classes(dataset, split, order, seed)
    limits = dict(zip(order, _training_images(steps, len(order), seed, selection), strict=True))
    place_of = {c: place for place, c in enumerate(order)}
    tasks: list[TaskData] = []
    taught: list[int] = []
    for step in steps:
        train = [fixed_partition(samples, limits[c])[0] for c, samples in step.train.items()]
        if tasks:
            draw = seed if selection.shots_by_seed else 0
            train = [fixed_partition(samples, selection.shots, draw)[0] for samples in train]
        tested = [*step.train, *(c for c in step.test if c not in step.train)]
        test = [fixed_partition(step.test[c], selection.test_per_class)[0] for c in tested]
        task = TaskData(
            index=len(tasks),
            first_class=len(taught),
            classes=[dataset.classes[c] for c in step.train],
            train=Labelled.from_classes(train),
            test=Labelled.from_classes(test),
            class_ids=tuple(place_of[c] for c in tested),
            known=tuple(c in taught for c in step.train),
        )
        tasks.append(task)
        taught += step.train
    if not any(task.test.labels for task in tasks):
        raise UserError(f"{dataset.name} has no test images for the chosen classes, so nothing can be measured.")
    return tasks


def _class_order(dataset: Dataset, seed: int, selection: Selection) -> list[int]:
    """Datasets in a row stay in their order, and each is shuffled on its own."""
    order: list[int] = []
    for classes in dataset.parts or [len(dataset.classes)]:
        order += [len(order) + c for c in class_order(classes, seed, shuffle=selection.shuffle)]
    if selection.class_order is not None:
        order = [dataset.classes.index(name) for name in ordered_names(dataset, selection)]
    return order[: selection.max_classes]


def _training_images(steps: list[Step], classes: int, seed: int, selection: Selection) -> Sequence[int | None]:
    """The most that each class keeps, in the order learned."""
    if selection.imbalance is None:
        return [selection.train_per_class] * classes
    largest = max(len(samples) for step in steps for samples in step.train.values())
    most = min(largest, selection.train_per_class or largest)
    return long_tail(classes, most, selection.imbalance, seed if selection.imbalance_order == "shuffled" else None)
