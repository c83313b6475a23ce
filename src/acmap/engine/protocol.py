"""What a workbench needs of an engine."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from acmap.datasets.images import Images
from acmap.engine.adapters.adapter import Adapter
from acmap.engine.settings import Recipe
from acmap.engine.task import Inputs, Task

Adapters = Sequence[Adapter | None]


class Backend(Protocol):
    """The real engine, or the one that only counts."""

    identity: str
    width: int
    device: torch.device
    precision: str

    def initial_adapter(self, recipe: Recipe, seed: int) -> Adapter: ...
    def train(self, task: Task, start: Adapter, recipe: Recipe, seed: int) -> Adapter: ...
    def encode(self, images: Inputs, adapters: Adapters) -> Tensor: ...
    def decode(self, images: Images) -> Tensor: ...
    def take_peak_memory(self, host_cache_bytes: int) -> int: ...

    def begin_run(self) -> None:
        """Let go of memory that earlier runs took."""
        return

    def warm_up(self, adapters: Adapters, recipe: Recipe | None = None) -> bool:
        """Compile for encoding, or with a recipe for training, at no run's cost. Says whether there was need."""
        return False
