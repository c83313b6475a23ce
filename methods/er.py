"""Experience replay: each batch is joined by as many images from a reservoir of earlier ones."""

import torch
from torch import Tensor
from torch.nn import functional

from acmap.engine.learner import Vit
from acmap.engine.task import Task
from acmap.engine.workbench import Workbench
from acmap.methods.finetune import AllClasses, Finetune
from acmap.methods.parts.buffer import Buffer, WithBuffer
from acmap.methods.parts.classifier import TunedBackbone


class ER(Finetune):
    class Settings(Finetune.Settings, WithBuffer):
        pass

    title = "ER"
    citation = "Chaudhry et al., arXiv 1902.10486"
    departures = "It follows Mammoth, with Finetune's optimiser."
    plan = "rough"  # The first batch has nothing to replay.
    keeps_images = True
    remembers = ("learner", "buffer")

    def setup(self) -> None:
        super().setup()
        self.buffer = Buffer(self.settings.buffer)

    def learn(self, task: Task) -> None:
        self.learner.head.grow_uniformly(task.classes)
        self.buffer.open(task.images)
        self.bench.fit(task, Replaying(self.learner, self.buffer, self.bench), self.settings)
        self.buffer.close()


class Replaying(AllClasses):
    def __init__(self, network: TunedBackbone, buffer: Buffer, bench: Workbench) -> None:
        super().__init__(network)
        self.buffer, self.bench = buffer, bench

    def loss_at(self, vit: Vit, pixels: Tensor, labels: Tensor, positions: Tensor) -> Tensor:
        labels = labels + self.old_classes
        kept, slots = self.replay(len(pixels))
        all_labels = torch.cat([labels, self.buffer.labels[slots]])
        self.buffer.offer(positions, labels)
        return functional.cross_entropy(self.logits(torch.cat([pixels, kept])), all_labels)

    def replay(self, count: int) -> tuple[Tensor, Tensor]:
        """Freshly augmented pixels from the buffer, and their slots in it."""
        images, slots = self.buffer.draw(count)
        return self.bench.pixels(images, augmentation=self.settings), slots
