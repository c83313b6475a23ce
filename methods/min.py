"""MiN: each task adds a generator of "noise" after every block, and a ridge head reads random features."""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from acmap.engine.learner import Backbone, Learner, Vit
from acmap.engine.settings import Schedule
from acmap.engine.task import Inputs, Task
from acmap.methods.base import Method

_ROWS_AT_ONCE = 2500


class MiN(Method):
    class Settings(Schedule):
        epochs: int = Field(10, ge=1)
        first_epochs_share: float = Field(1, gt=0)  # of `epochs`, for the first task
        batch_size: int = Field(128, ge=1)
        lr: float = Field(1e-3, gt=0)
        weight_decay: float = Field(5e-4, ge=0)
        rank: int = Field(192, ge=1, le=4096)
        projection: int = Field(16_384, ge=1, le=50_000)
        penalty: float = Field(100, gt=0)
        augmented_passes: int = Field(3, ge=0)

    title = "MiN"
    citation = "Jiang et al., NeurIPS 2025"
    verified = "scores and losses match its authors' code"
    departures = "Pixels are the protocol's; the authors' span −1 to 1, and have their brightness jittered."
    complexity = "O(1)"
    passes = "1"
    plan = "exact"
    needs_blocks = True
    plan_settings: ClassVar = {"projection": 4, "rank": 1}
    timing_settings: ClassVar = {"epochs": 1, "augmented_passes": 0}
    dataset_settings: ClassVar = {
        "imagenet-r": {"penalty": 500},
        "omnibenchmark": {"penalty": 500, "first_epochs_share": 2},
    }
    remembers = ("network", "inverse", "task_means")

    def setup(self) -> None:
        self.network = Noisy(self.bench.private_backbone(), self.bench.width, self.settings)
        self.inverse = torch.zeros(0, 0, dtype=torch.float64)  # of the penalty plus the sum of zᵀz
        self.task_means = torch.empty(0, self.bench.width)

    def learn(self, task: Task) -> None:
        self.network.ridge = functional.pad(self.network.ridge, (0, task.classes))
        if task.index == 0:
            self.inverse = torch.eye(self.settings.projection, dtype=torch.float64).div_(self.settings.penalty)
            self.train(task, round(self.settings.epochs * self.settings.first_epochs_share))
            self.regress(task, self.settings.augmented_passes, self.settings)
        else:
            self.regress(task, self.settings.augmented_passes, self.settings)
            self.train(task, self.settings.epochs)
        self.regress(task, 1, None)

    def score(self, images: Inputs) -> Tensor:
        return self.network.expand(self.bench.encode(images, self.network)) @ self.network.ridge.float()

    def train(self, task: Task, epochs: int) -> None:
        if task.index < 2:
            mixture = torch.zeros(task.index + 1)  # So the first two generators never train, as in the authors' code.
        else:
            likeness = functional.cosine_similarity(self.task_means, self.task_means[-1:])
            mixture = torch.cat([likeness, torch.ones(1)]).softmax(0)
        self.network.begin(mixture)
        schedule = self.settings.model_copy(update={"epochs": max(epochs, 1)})
        self.bench.fit(task, NoiseLearner(self.network, task, self.settings), schedule)
        features = self.bench.encode(task.images, self.network, augmentation=self.settings)
        self.task_means = torch.cat([self.task_means, features.mean(0, keepdim=True)])

    def regress(self, task: Task, passes: int, augmentation: Schedule | None) -> None:
        """Recursive least squares, which gives the ridge solution on all features that it has ever seen."""
        ridge = self.network.ridge
        targets = functional.one_hot(task.labels + ridge.shape[1] - task.classes, ridge.shape[1]).double()
        for _ in range(passes):
            features = self.bench.encode(task.images, self.network, augmentation=augmentation)
            for part, wanted in zip(features.split(_ROWS_AT_ONCE), targets.split(_ROWS_AT_ONCE), strict=True):
                z = self.network.expand(part).double()
                spread = z @ self.inverse
                gain = torch.linalg.solve(torch.eye(len(z)) + spread @ z.T, spread).T
                self.inverse.addmm_(gain, spread, alpha=-1)
                ridge += gain @ (wanted - z @ ridge)


def _uniform(rows: int, columns: int) -> Tensor:
    return torch.empty(rows, columns).uniform_(-(columns**-0.5), columns**-0.5)


def _zero_linear(inputs: int, outputs: int, *, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=bias)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class Noise(nn.Module):
    """Follows a block."""

    down: Tensor
    up: Tensor
    mixture: Tensor

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.shift, self.generators = _zero_linear(width, width), nn.ModuleList()
        self.register_buffer("down", _uniform(width, rank))
        self.register_buffer("up", _uniform(rank, width))
        self.register_buffer("mixture", torch.empty(0))

    def forward(self, h: Tensor) -> Tensor:
        # The authors' generator is the sum of two affine maps that stay equal. One map times √2 trains just as they do.
        shares = 2**0.5 * self.mixture
        weight = torch.stack([each.get_parameter("weight") for each in self.generators], dim=-1) @ shares
        bias = torch.stack([each.get_parameter("bias") for each in self.generators], dim=-1) @ shares
        noisy: Tensor = h + self.shift(h) + (h @ self.down @ weight.T + bias) @ self.up
        return noisy


class Noisy(Learner):
    projection: Tensor
    ridge: Tensor

    def __init__(self, backbone: Backbone, width: int, settings: Any) -> None:
        super().__init__()
        self.backbone, blocks = backbone, backbone.model.blocks
        for index, block in enumerate(blocks):
            blocks[index] = nn.Sequential(block, Noise(width, settings.rank))
        self.register_buffer("projection", _uniform(width, settings.projection))
        self.register_buffer("ridge", torch.zeros(settings.projection, 0, dtype=torch.float64))

    def begin(self, mixture: Tensor) -> None:
        """The first task trains the shifts and the norms, and each later one its own generators."""
        is_first = len(mixture) == 1
        self.requires_grad_(False)
        self.backbone.model.norm.requires_grad_(is_first)
        for block, noise in self.backbone.model.blocks:
            for part in (block.norm1, block.norm2, noise.shift):
                part.requires_grad_(is_first)
            noise.generators.append(_zero_linear(len(noise.up), len(noise.up)))
            noise.mixture = mixture.clone()

    def features(self, vit: Vit, pixels: Tensor) -> Tensor:
        features: Tensor = self.backbone(pixels)
        return features

    def expand(self, features: Tensor) -> Tensor:
        return (features @ self.projection).relu()


class NoiseLearner(Learner):
    """A throw-away head learns what the ridge head gets wrong."""

    def __init__(self, network: Noisy, task: Task, settings: Any) -> None:
        super().__init__()
        size, classes = network.ridge.shape
        self.network, self.settings, self.first_class = network, settings, classes - task.classes
        self.head = _zero_linear(size, classes, bias=task.index == 0)

    def loss(self, vit: Vit, pixels: Tensor, labels: Tensor) -> Tensor:
        z = self.network.expand(self.network.features(vit, pixels))
        return functional.cross_entropy(
            self.head(z) + z.detach() @ self.network.ridge.float(), labels + self.first_class
        )

    def optimizer(self) -> Any:
        trained = [each for each in self.parameters() if each.requires_grad]
        return torch.optim.SGD(trained, self.settings.lr, momentum=0.9, weight_decay=self.settings.weight_decay)
