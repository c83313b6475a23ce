"""ACMap-Max, this project's own: ACMap+'s merged adapter, a wider feature, and a shape for each class.

Borrowed: the merged adapter from ACMap; patch tokens beside the class token from DINO's linear evaluation (Caron et
al., 2021); a covariance for each class from FeCAM; and carrying old classes by a fitted map from Learnable Drift
Compensation (Gomez-Villa et al., 2024) and, for their covariances, from AdaGauss (Rypeść et al., 2024).
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from acmap.engine.adapters.adapter import Adapter
from acmap.engine.learner import Learner, Vit
from acmap.engine.task import Inputs, Task
from acmap.methods.base import Method
from acmap.methods.parts.adapter_training import WarmRecipe, running_mean, train_warm
from acmap.methods.parts.drift import Drift, MappingName
from acmap.methods.parts.heads import WhitenedCosineHead
from acmap.methods.state import Stateful

_PENALTY = 3  # on moving along a class's directions, in images


class ACMapMax(Method):
    class Settings(WarmRecipe):
        patch_blocks: int = Field(3, ge=0, description="how many blocks' mean patch tokens join the class token")
        directions: int = Field(16, ge=0, le=1024, description="of its scatter, that each class keeps")
        allowance: float = Field(0.5, ge=0, description="a class of n images is nearer by this over √n")
        mapping: MappingName = "ridge"

    title = "ACMap-Max"
    citation = "this project's own"
    verified = "against a direct computation"
    complexity = "O(1)"
    passes = "1"
    plan = "exact"
    needs_blocks = True
    dataset_settings: ClassVar = {}
    remembers = ("tasks", "newest", "merged", "classes", "shared")

    def setup(self) -> None:
        every_second = range(self.bench.depth - 2, -1, -2)  # Not the last, which computes only the class token.
        self.blocks = tuple(every_second[: self.settings.patch_blocks])
        self.tasks = 0
        self.newest: Adapter | None = None
        self.merged: Adapter | None = None
        self.classes = ClassShapes(self.bench.width * (1 + len(self.blocks)), self.settings.directions)
        self.shared = WhitenedCosineHead()

    def learn(self, task: Task) -> None:
        earlier = self.merged
        self._train_and_merge(task)
        features = self._features(task.images, self.merged)
        if earlier and self.settings.mapping != "none":
            self.classes.move(Drift(self._features(task.images, earlier), features, self.settings.mapping))
        for label, class_id in enumerate(self.bench.rows.class_ids[-task.classes :]):
            self.classes.add(class_id, features[task.labels == label])
        self.shared.add(task, features)
        self._distances = Distances(self.classes, self.shared, self.settings.allowance)

    def _train_and_merge(self, task: Task) -> None:
        """As ACMap+ does."""
        self.tasks += 1
        start = self.newest or self.bench.fresh_adapter(task, self.settings)
        means = task.means(self._features(task.images, start))[:, : self.bench.width] if task.classes > 1 else None
        self.newest = train_warm(self.bench, task, start, self.settings, means)
        self.merged = running_mean(self.merged, self.newest, self.tasks)

    def score(self, images: Inputs) -> Tensor:
        places = [self.classes.ids.index(class_id) for class_id in self.bench.rows.class_ids]
        return -self._distances(self._features(images, self.merged))[:, places]

    def _features(self, images: Inputs, adapter: Adapter | None) -> Tensor:
        return self.bench.encode(images, WideFeature(adapter, self.blocks))

    def load_state(self, state: Mapping[str, Any]) -> None:
        super().load_state(state)
        if self.tasks:
            self._distances = Distances(self.classes, self.shared, self.settings.allowance)

    def sole_adapter(self) -> Adapter | None:
        return self.merged


class WideFeature(Learner):
    """The class token and some blocks' mean patch tokens, from one pass."""

    def __init__(self, adapter: Adapter | None, blocks: tuple[int, ...]) -> None:
        super().__init__()
        self.adapter, self.blocks = adapter, blocks

    def features(self, vit: Vit, pixels: Tensor) -> Tensor:
        return vit(pixels, adapter=self.adapter, patch_means=self.blocks)

    def cache_key(self) -> Any:
        return self.adapter and self.adapter.values_key, self.blocks


class ClassShapes(Stateful):
    """Each class's mean, and the rows L whose LᵀL is nearest to its scatter."""

    remembers = ("ids", "images", "means", "directions")

    def __init__(self, width: int, rank: int) -> None:
        self.ids: list[int] = []
        self.images: list[int] = []
        self.means = torch.empty(0, width)
        self.directions = torch.empty(0, rank, width)

    def move(self, drift: Drift) -> None:
        self.means = drift.move_points(self.means)
        self.directions = drift.move_directions(self.directions)

    def add(self, class_id: int, features: Tensor) -> None:
        """Pool the images with those that the class has had, which may be none."""
        if class_id not in self.ids:
            self.ids.append(class_id)
            self.images.append(0)
            self.means = functional.pad(self.means, (0, 0, 0, 1))
            self.directions = functional.pad(self.directions, (0, 0, 0, 0, 0, 1))
        place, mean = self.ids.index(class_id), features.mean(0)
        old, new = self.images[place], len(features)
        gap = mean - self.means[place]
        between = (old * new / (old + new)) ** 0.5 * gap
        deviations = torch.cat([self.directions[place], between[None], features - mean])
        self.directions[place] = _principal(deviations, self.directions.shape[1])
        self.means[place] += new / (old + new) * gap
        self.images[place] += new


def _principal(rows: Tensor, rank: int) -> Tensor:
    _, lengths, axes = torch.linalg.svd(rows, full_matrices=False)
    kept = (lengths[:, None] * axes)[:rank]
    return functional.pad(kept, (0, 0, 0, rank - len(kept)))


class Distances:
    """From a whitened unit feature x to each class: (x − m)ᵀ (I + LᵀL / penalty)⁻¹ (x − m) − allowance / √n."""

    def __init__(self, classes: ClassShapes, shared: WhitenedCosineHead, allowance: float) -> None:
        self.whitening = shared.whitening
        self.centre = classes.means.mean(0) * (len(classes.means) > 1)
        covariance = (shared.scatter / shared.images).float()
        # An image's mean squared distance from its class. With one image a class there is none yet.
        spread = float((covariance @ self.whitening * self.whitening).sum()) or 1.0
        means = (classes.means - self.centre) @ self.whitening
        self.means = means / (means.square().sum(1, keepdim=True) + spread).sqrt()  # where its unit features centre
        # By Woodbury's identity the inverse is I − AᵀA, and A has as few rows as L.
        directions = classes.directions @ self.whitening
        gram = directions @ directions.mT + _PENALTY * spread * torch.eye(directions.shape[1])
        self.axes = torch.linalg.solve_triangular(torch.linalg.cholesky(gram), directions, upper=False)
        self.means_on_axes = torch.einsum("cw,caw->ca", self.means, self.axes)
        # Few images give a noisy mean and few directions, so such a class would lose even its own images.
        self.allowances = allowance / torch.tensor(classes.images).sqrt()

    def __call__(self, features: Tensor) -> Tensor:
        unit = functional.normalize((features - self.centre) @ self.whitening)
        plain = 1 - 2 * unit @ self.means.T + self.means.square().sum(1)
        along = torch.einsum("iw,caw->ica", unit, self.axes) - self.means_on_axes
        return plain - along.square().sum(2) - self.allowances
