"""L2P: each image picks prompt tokens from one pool that all tasks share."""

from typing import Any, ClassVar, Self

from pydantic import Field, model_validator
from torch import Tensor

from acmap.engine.learner import Vit
from acmap.methods.parts.heads import cosines
from acmap.methods.parts.prompts import ADAM_RATE, Prompted, PromptMethod, PromptSettings, rows_of, uniform


class L2P(PromptMethod):
    class Settings(PromptSettings):
        epochs: int = Field(5, ge=1)
        batch_size: int = Field(16, ge=1)
        lr: float = Field(0.001875, gt=0, description=ADAM_RATE)
        pool: int = Field(10, ge=1)
        prompt_length: int = Field(5, ge=1)
        selected: int = Field(5, ge=1)

        @model_validator(mode="after")
        def _enough(self) -> Self:
            if self.selected > self.pool:
                raise ValueError("selected must be at most pool")
            return self

    title = "L2P"
    citation = "Wang et al., CVPR 2022"
    departures = "Each image picks its own prompts. The authors' batch votes, which on sorted test images leaks labels."
    plan = "exact"
    dataset_settings: ClassVar = {"imagenet-r": {"batch_size": 32, "epochs": 10}}

    def setup(self) -> None:
        self.learner = Pool(self.settings, self.bench.width)


class Pool(Prompted):
    def __init__(self, settings: Any, width: int) -> None:
        super().__init__(settings, width)
        self.prompts, self.keys = uniform(settings.pool, settings.prompt_length, width), uniform(settings.pool, width)

    def prompted(self, vit: Vit, pixels: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        match, chosen = cosines(query, self.keys).topk(self.settings.selected)
        tokens = rows_of(self.prompts, chosen).flatten(1, 2) + vit.class_position
        return vit(pixels, tokens=tokens, read="prompts").mean(1), match.sum(1).mean()
