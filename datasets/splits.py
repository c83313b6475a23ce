"""The ways to name a split into tasks, and the field's class order."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator

from acmap.support.errors import UserError

_SPLIT = re.compile(r"b[\s_-]*([0-9]{1,6})[\s_,/-]*inc[\s_-]*([0-9]{1,6})", re.IGNORECASE)
_SIZES = re.compile(r"[0-9]{1,6}(\s*,\s*[0-9]{1,6})+")
_UNEVEN = re.compile(r"uneven[\s_-]*([1-9][0-9]{0,5})")
_SMALLEST_SHARE = 0.01
DOMAINS, DATASETS = "domains", "datasets"  # one task for each
STORED_SPLIT = "^(B[0-9]{1,6}-Inc[1-9][0-9]{0,5}|[0-9]+(,[0-9]+)+|Uneven-[0-9]+|domains|datasets)$"


@dataclass(frozen=True, order=True)
class Split:
    """The first task has `base` classes (`increment` when that is 0), and later ones `increment`."""

    base: int
    increment: int

    @classmethod
    def parse(cls, text: str) -> "Split":
        match = _SPLIT.fullmatch(re.sub("[\u2010-\u2015\u2212]", "-", text).strip())
        if not match or int(match[2]) == 0:
            others = "or give the tasks' sizes, as in 4,2,3; or Uneven-10, domains or datasets"
            raise UserError(f"{text!r} is not a split. Write it like B0-Inc5, with Inc at least 1; {others}.")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"B{self.base}-Inc{self.increment}"

    def task_sizes(self, classes: int) -> list[int]:
        first = self.base or self.increment
        if first > classes:
            raise UserError(f"{self} starts with {first} classes, but the data has {classes}. Use a smaller split.")
        return [first, *(min(self.increment, classes - start) for start in range(first, classes, self.increment))]


@dataclass(frozen=True)
class Sizes:
    sizes: tuple[int, ...]

    def __str__(self) -> str:
        return ",".join(map(str, self.sizes))

    def task_sizes(self, classes: int) -> list[int]:
        if (total := sum(self.sizes)) != classes:
            way_out = f" To leave the others out, set max_classes={total}." if total < classes else ""
            raise UserError(f"The sizes {self} add up to {total}, but there are {classes} classes.{way_out}")
        return list(self.sizes)


@dataclass(frozen=True)
class Uneven:
    """One-A's: a class for each task, and the others in shares that fall a hundredfold. The seed shuffles the sizes."""

    tasks: int

    def __str__(self) -> str:
        return f"Uneven-{self.tasks}"

    def task_sizes(self, classes: int, seed: int) -> list[int]:
        if self.tasks > classes:
            raise UserError(f"{self} needs {self.tasks} classes or more, but the data has {classes}.")
        shares = _SMALLEST_SHARE ** np.linspace(0, 1, self.tasks)
        sizes = 1 + np.round((classes - self.tasks) * shares / shares.sum()).astype(int)
        left_over = classes - sizes.sum()
        sizes[: abs(left_over)] += np.sign(left_over)
        return [int(size) for size in np.random.RandomState(seed).permutation(sizes)]


AnySplit = Split | Sizes | Uneven | str  # The text is DOMAINS or DATASETS.


def parse_split(text: str) -> AnySplit:
    plain = text.strip().casefold().removeprefix("[").removesuffix("]")
    if plain in (DOMAINS, DATASETS):
        return plain
    if uneven := _UNEVEN.fullmatch(plain):
        return Uneven(int(uneven[1]))
    if not _SIZES.fullmatch(plain):
        return Split.parse(text)
    if 0 in (sizes := tuple(map(int, plain.split(",")))):
        raise UserError(f"In the split {text}, a task has no class.")
    return Sizes(sizes)


def class_order(classes: int, seed: int, *, shuffle: bool) -> list[int]:
    return np.random.RandomState(seed).permutation(classes).tolist() if shuffle else list(range(classes))


def _split_name(text: str) -> str:
    try:
        return str(parse_split(text))
    except UserError as error:
        raise ValueError(str(error)) from None


def _as_text(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


SplitText = Annotated[str, BeforeValidator(_as_text), AfterValidator(_split_name)]
