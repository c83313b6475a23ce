"""iCaRL: train with distillation on the task and on exemplars, and name the class whose exemplars' mean is nearest."""

import copy
from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from acmap.datasets.tasks import Limit
from acmap.engine.learner import Vit
from acmap.engine.task import Inputs, Task
from acmap.methods.finetune import AllClasses, Finetune, distillation
from acmap.methods.parts.buffer import Buffer, WithBuffer
from acmap.methods.parts.classifier import TunedBackbone
from acmap.methods.parts.heads import cosines
from acmap.support.errors import UserError


class ICaRL(Finetune):
    class Settings(Finetune.Settings, WithBuffer):
        buffer: int = Field(2000, ge=1, description=WithBuffer.model_fields["buffer"].description)
        exemplars_a_class: Limit = None  # at most; by default, as many as the buffer holds
        classifier: Literal["exemplars", "head"] = "exemplars"

    title = "iCaRL"
    citation = "Rebuffi et al., CVPR 2017"
    departures = "It follows PILOT, whose losses are softmax ones. PILOT also reports the head (classifier=head)."
    plan = "exact"
    keeps_images = True
    dataset_settings: ClassVar = {"imagenet-r": {"buffer": 4000, "exemplars_a_class": 20, "batch_size": 32}}
    remembers = ("learner", "buffer", "means")

    def setup(self) -> None:
        super().setup()
        self.buffer = Buffer(self.settings.buffer)
        self.means = torch.empty(0, self.bench.width)

    def learn(self, task: Task) -> None:
        old_classes, classes = len(self.means), len(self.means) + task.classes
        if classes > self.settings.buffer:
            raise UserError(f"iCaRL needs an exemplar of each class: set buffer={classes} or more.")
        teacher = copy.deepcopy(self.learner).requires_grad_(False)
        self.learner.head.grow_uniformly(task.classes)
        labels = torch.cat([self.buffer.labels, task.labels + old_classes])
        both = Task(task.index, classes, self.buffer.images + task.images, labels)
        self.bench.fit(both, Distilling(self.learner, teacher), self.settings)
        features = functional.normalize(self.bench.encode(both.images, self.learner))
        each = min(self.settings.buffer // classes, self.settings.exemplars_a_class or self.settings.buffer)
        kept = []
        for label in range(classes):
            rows = (labels == label).nonzero()[:, 0]
            kept += (rows[:each] if label < old_classes else rows[herding(features[rows], each)]).tolist()
        self.buffer.keep(both.images[kept], labels[kept])
        self.means = Task(task.index, classes, self.buffer.images, self.buffer.labels).means(features[kept])

    def score(self, images: Inputs) -> Tensor:
        if self.settings.classifier == "head":
            return super().score(images)
        return cosines(self.bench.encode(images, self.learner), self.means)


def herding(features: Tensor, count: int) -> list[int]:
    """In turn, the row that brings the mean of those picked nearest to the mean of all."""
    picked: list[int] = []
    while len(picked) < min(count, len(features)):
        means = (features[picked].sum(0) + features) / (len(picked) + 1)
        distances = (means - features.mean(0)).norm(dim=1)
        distances[picked] = torch.inf
        picked.append(int(distances.argmin()))
    return picked


class Distilling(AllClasses):
    def __init__(self, network: TunedBackbone, teacher: TunedBackbone) -> None:
        super().__init__(network)
        self.teacher = teacher

    def loss(self, vit: Vit, pixels: Tensor, labels: Tensor) -> Tensor:
        logits = self.logits(pixels)
        loss = functional.cross_entropy(logits, labels)
        if not self.old_classes:
            return loss
        self.teacher.eval()
        return loss + distillation(logits, self.teacher.head(self.teacher.backbone(pixels)))
