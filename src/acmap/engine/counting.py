"""An engine that does no work, so that a plan can run the real methods and count their passes."""

from collections import Counter
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn

from acmap.datasets.images import Images
from acmap.engine.adapters.adapter import Adapter
from acmap.engine.protocol import NO_CHECKPOINT, Adapters, Backend, Checkpoint, Loss, Pass, Trainee
from acmap.engine.seeds import derive_seed
from acmap.engine.settings import Recipe, Schedule
from acmap.engine.task import Inputs, Task


class CountingEngine(Backend):
    """Its tiny adapters are equal exactly where real ones would be, so the cache shares the same work."""

    width = 4
    class_position = torch.zeros(width)
    device = torch.device("cpu")
    precision = "fp32"

    def __init__(self, identity: str, depth: int = 12) -> None:
        self.identity, self.depth = identity, depth
        self.trained_ranks = 0  # summed over the adapters, whose size grows with it
        self.passes: Counter[tuple[str, bool]] = Counter()  # by the key of their images, and whether they train
        self._generator = torch.Generator().manual_seed(0)
        self._passes = 0.0  # in the present request

    def initial_adapter(self, recipe: Recipe, seed: int) -> Adapter:
        return self._adapter(recipe.adapter, recipe.rank, seed)

    def train(self, task: Task, start: Adapter, recipe: Recipe, seed: int) -> Adapter:
        self._count(task.images, 2 * recipe.epochs, trains=True)
        return self._adapter(task.images.key, start.key, recipe.model_dump_json(), seed)

    def optimise(
        self,
        task: Task,
        learner: Trainee,
        loss: Loss,
        schedule: Schedule,
        seed: int,
        checkpoint: Checkpoint = NO_CHECKPOINT,
    ) -> None:
        """One batch shows what all cost."""
        self._passes = 0
        with torch.enable_grad():
            loss(self._pixels(2), task.labels[[0, -1]])
        self._count(task.images, self._passes / 2 * schedule.epochs, trains=True)
        assert isinstance(learner, nn.Module)
        self.trained_ranks += getattr(schedule, "rank", 0)
        generator = torch.Generator().manual_seed(derive_seed(task.key, schedule.model_dump_json(), seed))
        for parameter in learner.parameters():
            if parameter.requires_grad:
                parameter.data += torch.randn(parameter.shape, generator=generator) / 100

    def encode(self, images: Inputs, adapters: Adapters) -> Tensor:
        self._count(images, len(adapters))
        return torch.rand(len(images), len(adapters), self.width, generator=self._generator)

    @torch.no_grad()
    def apply(
        self, images: Inputs, function: Callable[[Tensor], Tensor], augmentation: Schedule | None = None
    ) -> Tensor:
        self._passes = 0
        rows = function(self._pixels(len(images)))
        self._count(images, self._passes / max(len(images), 1))
        return rows

    def pixels(self, images: Inputs, augmentation: Schedule | None) -> Tensor:
        return self._pixels(len(images))

    def run(self, pixels: Tensor, how: Pass) -> Tensor:
        given = [pixels, *([] if how.tokens is None else [how.tokens]), *sum(how.prefixes.values(), ())]
        for module in (how.adapter, how.backbone) if torch.is_grad_enabled() else ():
            given += module.parameters() if isinstance(module, nn.Module) else []
        trains = torch.is_grad_enabled() and any(each.requires_grad for each in given)
        self._passes += len(pixels) * (1 + trains) * (how.blocks or self.depth) / self.depth
        shape = (len(pixels), *([] if how.read == "feature" else [2]), self.width * (1 + len(how.patch_means)))
        return torch.rand(shape, generator=self._generator).requires_grad_(trains)

    def decode(self, images: Images) -> Tensor:
        return self._pixels(len(images)).to(torch.uint8)

    def private_backbone(self) -> nn.Module:
        """It is never run, but a method may put its own modules in."""
        from timm.models.vision_transformer import VisionTransformer  # It takes seconds to import.

        shape = {"img_size": 1, "patch_size": 1, "embed_dim": self.width, "depth": self.depth, "num_heads": 1}
        model: nn.Module = cast(Any, VisionTransformer)(**shape, num_classes=0)
        return model.requires_grad_(False)

    def take_peak_memory(self, host_cache_bytes: int) -> int:
        return 0

    def _count(self, images: Inputs, passes_an_image: float, *, trains: bool = False) -> None:
        self.passes[images.key if isinstance(images, Images) else "", trains] += round(len(images) * passes_an_image)

    def _pixels(self, count: int) -> Tensor:
        return torch.zeros(count, 3, 1, 1)

    def _adapter(self, *origin: int | str) -> Adapter:
        down, up = torch.rand(2, self.width, generator=torch.Generator().manual_seed(derive_seed(*origin)))
        return Adapter({"down.weight": down[None], "up.weight": up[:, None]})
