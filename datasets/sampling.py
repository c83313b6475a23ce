"""Samples that are the same for every seed."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")


def fixed_partition(items: Sequence[Item], count: int | None) -> tuple[list[Item], list[Item]]:
    """`count` of the items (None: all) and the others, both in their given order."""
    order = np.random.RandomState(0).permutation(len(items))
    count = len(items) if count is None else count
    return [items[i] for i in sorted(order[:count])], [items[i] for i in sorted(order[count:])]
