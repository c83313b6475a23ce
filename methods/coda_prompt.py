"""CODA-Prompt: an image's prefixes are a weighted sum of components, of which each task trains its own."""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from acmap.engine.learner import Vit
from acmap.engine.task import Task
from acmap.methods.parts.prompts import Prompted, PromptMethod, PromptSettings, WithTaskCount, coda_schedule
from acmap.support.errors import UserError


class CodaPrompt(PromptMethod):
    class Settings(PromptSettings, WithTaskCount):
        batch_size: int = Field(128, ge=1)
        components: int = Field(100, ge=1)
        prefix_length: int = Field(4, ge=1)  # of the keys, and of the values
        prompt_blocks: int = Field(5, ge=1)

    title = "CODA-Prompt"
    citation = "Smith et al., CVPR 2023"
    departures = "A last partial batch is kept. Class order, crops and resizing are the protocol's, not the authors'."
    plan = "exact"
    dataset_settings: ClassVar = {"imagenet-r": {"epochs": 50}}

    def setup(self) -> None:
        if self.task_count() > self.settings.components:
            raise UserError(f"CODA-Prompt needs a component for each task: set components={self.task_count()}.")
        self.learner = Components(self.settings, self.bench.width, self.bench.depth, self.task_count())


class Components(Prompted):
    learns_from_one_class = False

    def __init__(self, settings: Any, width: int, depth: int, tasks: int) -> None:
        super().__init__(settings, width)
        self.rows_a_task, shape = (
            settings.components // tasks,
            (min(settings.prompt_blocks, depth), settings.components),
        )
        self.prompts = nn.Parameter(torch.zeros(*shape, 2 * settings.prefix_length, width))
        self.keys, self.attention = nn.Parameter(torch.zeros(*shape, width)), nn.Parameter(torch.zeros(*shape, width))

    def begin(self, task: Task) -> None:
        self.head.grow_as_torch(task.classes)
        for tensor in (self.prompts, self.keys, self.attention):
            for block in tensor.data.flatten(2):
                draw_orthogonal(block, self.task * self.rows_a_task, (self.task + 1) * self.rows_a_task)

    def prompted(self, vit: Vit, pixels: Tensor, query: Tensor) -> tuple[Tensor, float]:
        prompts, keys, attention = map(self._in_use, (self.prompts, self.keys, self.attention))
        attended = functional.normalize(query[:, None, None] * attention, dim=-1)
        weights = (attended * functional.normalize(keys, dim=-1)).sum(-1)  # (image, block, component)
        mixed = torch.einsum("ibc,bclw->bilw", weights, prompts)
        length = self.settings.prefix_length
        return vit(pixels, prefixes={b: (each[:, :length], each[:, length:]) for b, each in enumerate(mixed)}), 0

    def optimizer(self) -> Any:
        return coda_schedule(super().optimizer(), self.settings.epochs)

    def _in_use(self, tensor: Tensor) -> Tensor:
        first = self.task * self.rows_a_task
        return torch.cat([tensor[:, :first].detach(), tensor[:, first : first + self.rows_a_task]], dim=1)


def draw_orthogonal(rows: Tensor, first: int, end: int) -> None:
    """Gram-Schmidt, in place, for as long as the width leaves a direction free."""
    for row in range(first, end):
        drawn, earlier = torch.randn(rows.shape[1]), functional.normalize(rows[: row * (row < rows.shape[1])])
        rows[row] = functional.normalize(drawn - (earlier @ drawn) @ earlier, dim=0)
