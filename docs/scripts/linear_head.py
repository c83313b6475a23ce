"""A control for the prompt methods: their head and loss on the frozen features, with no prompts and no augmentation."""

import torch
from pydantic import Field

from acmap import Method, Task
from acmap.engine.task import Inputs
from acmap.methods.parts.classifier import Classifier


class LinearHead(Method):
    class Settings(Method.Settings):
        lr: float = Field(0.001, gt=0)
        epochs: int = Field(5, ge=1)
        batch_size: int = Field(8, ge=1)

    title = "Linear head"
    remembers = ("head",)

    def setup(self) -> None:
        self.head = Classifier(self.bench.width)

    @torch.enable_grad()
    def learn(self, task: Task) -> None:
        self.head.grow(task.classes)
        features, optimizer = self.frozen(task.images), torch.optim.Adam(self.head.parameters(), self.settings.lr)
        for _ in range(self.settings.epochs):
            for batch in torch.randperm(len(features)).split(self.settings.batch_size):
                optimizer.zero_grad()
                self.head.local_loss(features[batch], task.labels[batch]).backward()
                optimizer.step()

    def score(self, images: Inputs) -> torch.Tensor:
        scores: torch.Tensor = self.head(self.frozen(images))
        return scores

    def frozen(self, images: Inputs) -> torch.Tensor:
        return self.bench.features(images, [None])[:, 0].clone()
