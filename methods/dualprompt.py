"""DualPrompt: general prefixes on the first blocks, and on the next an expert for each task."""

from typing import Any, ClassVar

from pydantic import Field
from torch import Tensor

from acmap.engine.learner import Vit
from acmap.engine.task import Task
from acmap.methods.parts.heads import cosines
from acmap.methods.parts.prompts import Prompted, PromptMethod, PromptSettings, WithTaskCount, uniform


class DualPrompt(PromptMethod):
    class Settings(PromptSettings, WithTaskCount):
        epochs: int = Field(5, ge=1)
        batch_size: int = Field(24, ge=1)
        general_blocks: int = Field(2, ge=0)
        expert_blocks: int = Field(3, ge=1)
        general_length: int = Field(5, ge=1)
        expert_length: int = Field(5, ge=1)

    title = "DualPrompt"
    citation = "Wang et al., ECCV 2022"
    departures = (
        "Each test image picks its own expert, where the authors' batch votes. There is an expert for every task, not "
        "10. PILOT's reshape, which gives half a batch two keys and half two values, is mended."
    )
    plan = "exact"
    dataset_settings: ClassVar = {"imagenet-r": {"epochs": 10}}

    def setup(self) -> None:
        self.learner = Prefixes(self.settings, self.bench.width, self.bench.depth, self.task_count())


class Prefixes(Prompted):
    def __init__(self, settings: Any, width: int, depth: int, tasks: int) -> None:
        super().__init__(settings, width)
        general = min(settings.general_blocks, depth - 1)  # A shallow backbone has room for fewer.
        self.general = uniform(general, 2, settings.general_length, width)  # (block, key or value, length, width)
        self.expert = uniform(min(settings.expert_blocks, depth - general), 2, tasks, settings.expert_length, width)
        self.keys = uniform(tasks, width)

    def begin(self, task: Task) -> None:
        super().begin(task)
        if self.task:
            self.expert.data[:, :, self.task] = self.expert.data[:, :, self.task - 1]

    def prompted(self, vit: Vit, pixels: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        match, batch = cosines(query, self.keys), (-1, -1, pixels.shape[0], -1, -1)
        experts = self.expert[:, :, [self.task]].expand(batch) if self.training else self.expert[:, :, match.argmax(1)]
        blocks = [*self.general[:, :, None].expand(batch), *experts]
        prefixes = {block: (keys, values) for block, (keys, values) in enumerate(blocks)}
        return vit(pixels, prefixes=prefixes), match[:, self.task].mean()
