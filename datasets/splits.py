"""B-m Inc-n splits and the field's class order."""

import re
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import AfterValidator

from acmap.support.errors import UserError

_SPLIT = re.compile(r"b[\s_-]*([0-9]{1,6})[\s_,/-]*inc[\s_-]*([0-9]{1,6})", re.IGNORECASE)


@dataclass(frozen=True, order=True)
class Split:
    """The first task has `base` classes (`increment` when that is 0), and later ones `increment`."""

    base: int
    increment: int

    @classmethod
    def parse(cls, text: str) -> "Split":
        match = _SPLIT.fullmatch(re.sub("[\u2010-\u2015\u2212]", "-", text).strip())
        if not match or int(match[2]) == 0:
            raise UserError(f"{text!r} is not a split. Write it like B0-Inc5 or B50-Inc10, with Inc at least 1.")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"B{self.base}-Inc{self.increment}"

    def task_sizes(self, classes: int) -> list[int]:
        first = self.base or self.increment
        if first > classes:
            raise UserError(f"{self} starts with {first} classes, but the data has {classes}. Use a smaller split.")
        return [first, *(min(self.increment, classes - start) for start in range(first, classes, self.increment))]


def class_order(classes: int, seed: int, *, shuffle: bool) -> list[int]:
    return np.random.RandomState(seed).permutation(classes).tolist() if shuffle else list(range(classes))


def _split_name(text: str) -> str:
    try:
        return str(Split.parse(text))
    except UserError as error:
        raise ValueError(str(error)) from None


SplitText = Annotated[str, AfterValidator(_split_name)]
