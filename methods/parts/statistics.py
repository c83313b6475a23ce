"""Each class's mean and covariance, in at most 2·width² bytes a class: 355 MB for 300 classes of ViT-B."""

import math

import torch
from torch import Tensor

from acmap.engine.task import Task
from acmap.methods.state import Stateful


def upper_triangle(matrix: Tensor) -> Tensor:
    return matrix[torch.ones_like(matrix, dtype=torch.bool).triu()]


def from_upper_triangle(entries: Tensor, rows: int, columns: int) -> Tensor:
    matrix = entries.new_zeros(rows, columns)
    return matrix.masked_scatter(torch.ones_like(matrix, dtype=torch.bool).triu(), entries)


class ClassStatistics(Stateful):
    """A covariance Σ is kept exactly, as the triangular R of Σ = RᵀR, with no more rows than the class has images."""

    remembers = ("means", "triangles", "rows")

    def __init__(self, width: int, *, diagonal: bool = False) -> None:
        self.means = torch.empty(0, width)
        self.triangles: list[Tensor] = []
        self.rows: list[int] = []
        self.diagonal = diagonal  # Then only the standard deviations are kept.

    def copy(self) -> "ClassStatistics":
        twin = ClassStatistics(self.means.shape[1], diagonal=self.diagonal)
        twin.means, twin.triangles, twin.rows = self.means, list(self.triangles), list(self.rows)
        return twin

    def add(self, task: Task, features: Tensor) -> None:
        means = task.means(features)
        for label, mean in enumerate(means):
            deviations = features[task.labels == label] - mean
            deviations = deviations / max(len(deviations) - 1, 1) ** 0.5
            factor = deviations.norm(dim=0)[None] if self.diagonal else torch.linalg.qr(deviations, mode="r").R
            self.triangles.append(upper_triangle(factor))
            self.rows.append(len(factor))
        self.means = torch.cat([self.means, means])

    def factors(self, device: torch.device) -> list[Tensor]:
        pairs = zip(self.triangles, self.rows, strict=True)
        return [from_upper_triangle(triangle.to(device), rows, self.means.shape[1]) for triangle, rows in pairs]

    def draw(self, factors: list[Tensor], count: int, noise: float) -> Tensor:
        """(class, count, width) from N(0, Σ + noise·I)."""
        shape, device = (len(factors), count, self.means.shape[1]), factors[0].device
        if self.diagonal:
            return torch.randn(shape, device=device) * (torch.stack(factors).square() + noise).sqrt()
        spread = torch.stack([torch.randn(count, len(factor), device=device) @ factor for factor in factors])
        return spread + math.sqrt(noise) * torch.randn(shape, device=device)
