"""What a method's work on one task leaves for the result: losses, logged values and warnings."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

MOST_POINTS = 50


@dataclass
class Journal:
    losses: list[float] = field(default_factory=list)  # an epoch each
    logged: dict[str, list[Tensor]] = field(default_factory=lambda: defaultdict(list))
    warnings: list[str] = field(default_factory=list)
    fits: int = 0
    trainings: int = 0  # by `fit` and `train`
    trained_parameters: int = 0  # in its largest training

    def as_tensors(self) -> dict[str, Tensor]:
        series = {f"logged {name}": torch.stack([v.cpu() for v in values]) for name, values in self.logged.items()}
        return {"losses": torch.tensor(self.losses), **series}

    def replay(self, tensors: Mapping[str, Tensor]) -> None:
        """Add what `as_tensors` gave, which may come from the cache."""
        self.losses += tensors["losses"].tolist()
        for name, values in tensors.items():
            if name.startswith("logged "):
                self.logged[name.removeprefix("logged ")] += values.unbind()

    def series(self) -> dict[str, list[float | None]]:
        """The logged values. A long series becomes the means of equal stretches."""
        stretches = {
            name: torch.tensor([float(value) for value in values]).tensor_split(min(len(values), MOST_POINTS))
            for name, values in self.logged.items()
        }
        return {name: [rounded(float(part.mean())) for part in parts] for name, parts in stretches.items()}


def rounded(value: float) -> float | None:
    return float(f"{value:.4g}") if math.isfinite(value) else None
