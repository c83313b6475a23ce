"""Scenarios: which classes and images each task has. Nothing above this layer tells one from another."""

import math
from collections import Counter
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from acmap.datasets.images import Dataset, Sample
from acmap.datasets.splits import DATASETS, DOMAINS, AnySplit, Uneven
from acmap.support.errors import UserError
from acmap.support.names import composed, some_of, unknown

ByClass = dict[int, list[Sample]]  # by the class's place in the dataset


class Step(NamedTuple):
    train: ByClass
    test: ByClass


def by_classes(dataset: Dataset, split: AnySplit, order: list[int], seed: int) -> list[Step]:
    """Each class is in one task."""
    if isinstance(split, Uneven):
        sizes = split.task_sizes(len(order), seed)
    elif not isinstance(split, str):
        sizes = split.task_sizes(len(order))
    elif not dataset.parts:
        raise UserError(f"The split {DATASETS} needs several datasets in a row, as in first+second.")
    else:
        part_of = np.repeat(range(len(dataset.parts)), dataset.parts)[order]
        sizes = list(Counter(part_of).values())
        changes_of_dataset = np.count_nonzero(np.diff(part_of))
        if changes_of_dataset >= len(sizes):
            raise UserError(f"The split {DATASETS} needs a class_order that keeps each dataset's classes together.")
    groups = [order[end - size : end] for size, end in zip(sizes, accumulate(sizes), strict=True)]
    return [Step({c: dataset.train[c] for c in group}, {c: dataset.test[c] for c in group}) for group in groups]


def by_domains(dataset: Dataset, order: list[int], asked: tuple[str, ...] | None, *, complete: bool) -> list[Step]:
    """Each task has all classes, in one domain. A domain without training images is tested on from the start."""
    if not dataset.domain_of:
        raise UserError(
            f"The split {DOMAINS} needs a layout such as '{{domain}}/{{class}}', or a table's domain_column."
        )
    domain_of = dataset.domain_of
    trained = sorted({domain_of[sample] for samples in dataset.train for sample in samples})
    only_tested = set(domain_of.values()) - set(trained)
    steps: list[Step] = []
    for domain in _domain_order(trained, asked):
        tested = {domain} if steps else {domain, *only_tested}
        train = {c: [each for each in dataset.train[c] if domain_of[each] == domain] for c in order}
        test = {c: [each for each in dataset.test[c] if domain_of[each] in tested] for c in order}
        lacking = [dataset.classes[c] for c in order if not train[c]]
        if lacking and (complete or len(lacking) == len(order)):
            way_out = "To go on without them there, set allow_missing_classes=true."
            raise UserError(f"The domain {domain!r} has no training image of {some_of(lacking, 5)}. {way_out}")
        steps.append(Step({c: samples for c, samples in train.items() if samples}, test))
    return steps


def _domain_order(domains: list[str], asked: tuple[str, ...] | None) -> list[str]:
    if asked is None:
        return domains
    order = [composed(name) for name in asked]
    if absent := [name for name in order if name not in domains]:
        raise UserError(f"domain_order: {unknown('training domain', absent[0], domains)}")
    if sorted(order) != domains:
        raise UserError(f"domain_order must name each of these once: {', '.join(domains)}.")
    return order


def long_tail(classes: int, most: int, last_share: float, seed: int | None) -> list[int]:
    """The training images of each class in the order learned. With a seed, the counts are shuffled."""
    counts = [math.floor(most * last_share ** (place / max(classes - 1, 1)) + 1e-9) for place in range(classes)]
    if counts[-1] == 0:
        raise UserError(
            f"imbalance={last_share} leaves the last class none of {most} images. It must be 1/{most} or more."
        )
    return counts if seed is None else np.random.RandomState([seed, 1]).permutation(counts).tolist()
