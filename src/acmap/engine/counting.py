"""An engine that does no work, so that a plan can run the real methods and count their passes."""

import torch
from torch import Tensor

from acmap.datasets.images import Images
from acmap.engine.adapters.adapter import Adapter
from acmap.engine.protocol import Adapters, Backend
from acmap.engine.seeds import derive_seed
from acmap.engine.settings import Recipe
from acmap.engine.task import Inputs, Task


class CountingEngine(Backend):
    """Its tiny adapters are equal exactly where real ones would be, so the cache shares the same work."""

    width = 4
    device = torch.device("cpu")
    precision = "fp32"

    def __init__(self, identity: str) -> None:
        self.identity = identity
        self.trained_ranks = 0  # summed over the adapters, whose size grows with it
        self._generator = torch.Generator().manual_seed(0)

    def initial_adapter(self, recipe: Recipe, seed: int) -> Adapter:
        return self._adapter(recipe.adapter, recipe.rank, seed)

    def train(self, task: Task, start: Adapter, recipe: Recipe, seed: int) -> Adapter:
        self.trained_ranks += recipe.rank
        return self._adapter(task.images.key, start.key, recipe.model_dump_json(), seed)

    def encode(self, images: Inputs, adapters: Adapters) -> Tensor:
        return torch.rand(len(images), len(adapters), self.width, generator=self._generator)

    def decode(self, images: Images) -> Tensor:
        return torch.zeros(len(images), 3, 1, 1, dtype=torch.uint8)

    def take_peak_memory(self, host_cache_bytes: int) -> int:
        return 0

    def _adapter(self, *origin: int | str) -> Adapter:
        generator = torch.Generator().manual_seed(derive_seed(*origin))
        return Adapter({"down.weight": torch.rand(1, self.width, generator=generator)})
