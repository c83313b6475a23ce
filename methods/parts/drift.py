"""How features moved between two adapters, fitted on the one task whose images are at hand."""

from typing import Literal

import torch
from torch import Tensor

MappingName = Literal["ridge", "shift", "none"]


class Drift:
    """The mean shift, and for "ridge" what it misses, by regression of the features' change on the features."""

    def __init__(self, before: Tensor, after: Tensor, mapping: MappingName) -> None:
        self.centre, self.shift = before.mean(0), (after - before).mean(0)
        width = len(self.centre)
        self.slope = torch.zeros(width, width)
        centred, change = (before - self.centre).double(), (after - before).double()
        # As strong as one image, so that with few images it stays near the shift.
        penalty = float(centred.square().sum(1).mean())
        if mapping == "ridge" and penalty > 0:
            gram = centred.T @ centred + penalty * torch.eye(width)
            self.slope = torch.linalg.solve(gram, centred.T @ change).float()

    def move_points(self, points: Tensor) -> Tensor:
        return points + self.shift + (points - self.centre) @ self.slope

    def move_directions(self, directions: Tensor) -> Tensor:
        return directions + directions @ self.slope
