"""What a workbench needs of an engine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from acmap.datasets.images import Images
from acmap.engine.adapters.adapter import Adapter, TrainableAdapter
from acmap.engine.pretrained import Pretrained
from acmap.engine.settings import Recipe, Schedule
from acmap.engine.task import Inputs, Task

Adapters = Sequence[Adapter | None]
Prefix = tuple[Tensor, Tensor]  # keys and values, each (image, length, width)
Read = Literal["feature", "prompts", "tokens"]
Loss = Callable[[Tensor, Tensor], Tensor]  # from pixels and labels


@dataclass(frozen=True)
class Pass:
    """How one batch goes through the backbone. `learner.Vit` describes the fields."""

    adapter: Adapter | TrainableAdapter | None = None
    tokens: Tensor | None = None
    prefixes: Mapping[int, Prefix] = field(default_factory=dict)
    read: Read = "feature"
    blocks: int | None = None
    backbone: nn.Module | None = None  # a private copy, in place of the frozen one
    patch_means: tuple[int, ...] = ()


class Trainee(Protocol):
    """What the training loop needs of a learner."""

    scheduler_interval: Literal["epoch", "step"]

    def optimizer(self) -> object: ...
    def before_step(self) -> None: ...
    def after_step(self) -> None: ...


@dataclass
class Training:
    """All that the training loop changes."""

    learner: Any
    optimizer: Optimizer
    scheduler: LRScheduler | None
    loss_sums: list[Tensor] = field(default_factory=list)  # an epoch each


class Checkpoint:
    """Keeps a training's state after each epoch. This one keeps nothing."""

    epochs_done = 0

    def begin(self, training: Training) -> None:
        """Bring a new training to where the stored one was."""

    def after_epoch(self, training: Training) -> None:
        pass


NO_CHECKPOINT = Checkpoint()


class Backend(Protocol):
    """The real engine, or the one that only counts."""

    identity: str
    width: int
    depth: int
    class_position: Tensor
    device: torch.device
    precision: str
    has_blocks: bool = True  # those of a plain ViT, which adapters and prompts need
    kernels: str = "plain"
    losses: Sequence[float] = ()  # of each epoch of the last training
    warm_up_seconds: float = 0  # spent so far on compiling and the like, which is no method's cost
    notes: Sequence[str] = ()  # what a result should record about the engine

    def initial_adapter(self, recipe: Recipe, seed: int) -> Adapter: ...
    def train(self, task: Task, start: Adapter, recipe: Recipe, seed: int) -> Adapter: ...
    def encode(self, images: Inputs, adapters: Adapters) -> Tensor: ...
    def decode(self, images: Images) -> Tensor: ...
    def run(self, pixels: Tensor, how: Pass) -> Tensor: ...
    def private_backbone(self) -> nn.Module: ...
    def take_peak_memory(self, host_cache_bytes: int) -> int: ...

    def optimise(
        self,
        task: Task,
        learner: Trainee,
        loss: Loss,
        schedule: Schedule,
        seed: int,
        checkpoint: Checkpoint = NO_CHECKPOINT,
    ) -> None:
        """Train a learner that is on the device."""

    def apply(
        self, images: Inputs, function: Callable[[Tensor], Tensor], augmentation: Schedule | None = None
    ) -> Tensor:
        """The function's rows for each batch of pixels, joined."""

    def pixels(self, images: Inputs, augmentation: Schedule | None) -> Tensor:
        """Normalised, and on the device. Crops are drawn from torch's global generator."""

    def pretrained(self, name: str) -> Pretrained:
        raise KeyError(name)

    def begin_run(self) -> None:
        """Let go of memory that earlier runs took."""
        return
