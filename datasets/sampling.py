"""Samples that are the same for every run, unless they are given its seed."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")


def fixed_partition(items: Sequence[Item], count: int | None, seed: int = 0) -> tuple[list[Item], list[Item]]:
    """`count` of the items (None: all) and the others, both in their given order."""
    if count is None:
        return list(items), []
    order = np.random.RandomState(seed).permutation(len(items))
    return [items[i] for i in sorted(order[:count])], [items[i] for i in sorted(order[count:])]


def hold_out(items: Sequence[Item], share: float) -> tuple[list[Item], list[Item]]:
    """That share of a class's images, but at least one and never all; and the others."""
    return fixed_partition(items, min(max(1, round(len(items) * share)), max(len(items) - 1, 0)))


def hold_out_by_domain(
    items: Sequence[Item], share: float, domain_of: Mapping[Item, str]
) -> tuple[list[Item], list[Item]]:
    """`hold_out` in each domain on its own, so that none loses the class."""
    held: list[Item] = []
    others: list[Item] = []
    for domain in dict.fromkeys(map(domain_of.get, items)):
        own_held, own_others = hold_out([item for item in items if domain_of.get(item) == domain], share)
        held += own_held
        others += own_others
    return held, others
