"""Samples that are the same for every seed."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")


def fixed_partition(items: Sequence[Item], count: int | None) -> tuple[list[Item], list[Item]]:
    """`count` of the items (None: all) and the others, both in their given order."""
    if count is None:
        return list(items), []
    order = np.random.RandomState(0).permutation(len(items))
    return [items[i] for i in sorted(order[:count])], [items[i] for i in sorted(order[count:])]


def hold_out(items: Sequence[Item], share: float) -> tuple[list[Item], list[Item]]:
    """That share of a class's images, but at least one and never all; and the others."""
    return fixed_partition(items, min(max(1, round(len(items) * share)), max(len(items) - 1, 0)))
