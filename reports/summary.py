"""Summaries over seeds."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

from scipy.special import stdtr, stdtrit


class Summary(NamedTuple):
    mean: float | None
    std: float | None  # of the sample, so it needs two seeds
    seeds: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Summary":
        return cls(fmean(values) if values else None, stdev(values) if len(values) > 1 else None, len(values))

    def as_record(self, key: str) -> dict[str, float | None]:
        return {f"{key}_mean": self.mean, f"{key}_std": self.std}

    @classmethod
    def from_record(cls, key: str, record: Mapping[str, Any]) -> "Summary":
        return cls(record[f"{key}_mean"], record[f"{key}_std"], record["seeds"])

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

    @property
    def p_value(self) -> float | None:
        """Of the two-sided t-test against a mean of 0."""
        if self.mean is None or self.std is None:
            return None
        if self.std == 0:
            return float(self.mean == 0)
        return 2 * float(stdtr(self.seeds - 1, -abs(self.mean) * math.sqrt(self.seeds) / self.std))


def number(value: float, *, signed: bool = False) -> str:
    return f"{value:{'+' if signed else ''}z.2f}".replace("-", "−")


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Corrected for their number, by Holm's step-down rule. None stands for a test that could not be made."""
    ranked = sorted((value, place) for place, value in enumerate(p_values) if value is not None)
    corrected: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for rank, (value, place) in enumerate(ranked):
        highest = max(highest, (len(ranked) - rank) * value)
        corrected[place] = min(highest, 1.0)
    return corrected
