"""Summaries over seeds."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from scipy.special import stdtrit


class Summary(NamedTuple):
    mean: float | None
    std: float | None  # of the sample, so it needs two seeds
    seeds: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Summary":
        return cls(fmean(values) if values else None, stdev(values) if len(values) > 1 else None, len(values))

    def __str__(self) -> str:
        if self.mean is None:
            return "–"
        return number(self.mean) if self.std is None else f"{number(self.mean)} ± {self.std:.2f}"

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% confidence interval of the mean."""
        if self.mean is None or self.std is None:
            return None
        half = float(stdtrit(self.seeds - 1, 0.975)) * self.std / math.sqrt(self.seeds)
        return self.mean - half, self.mean + half


def number(value: float, *, signed: bool = False) -> str:
    return f"{value:{'+' if signed else ''}z.2f}".replace("-", "−")
