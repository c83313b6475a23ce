"""A control for the LoRA methods: their training and features, with SimpleCIL's head for their linear one."""

import torch
from torch.nn.functional import normalize

from acmap import Task
from acmap.engine.task import Inputs
from acmap.methods.inflora import InfLoRA
from acmap.methods.sd_lora import SDLoRA


class ByClassMeans:
    def setup(self) -> None:
        super().setup()
        self.prototypes = torch.empty(0, self.bench.width)

    def learn(self, task: Task) -> None:
        super().learn(task)
        self.prototypes = torch.cat([self.prototypes, task.means(self.bench.encode(task.images, self.learner))])

    def score(self, images: Inputs) -> torch.Tensor:
        return normalize(self.bench.encode(images, self.learner)) @ normalize(self.prototypes).T


class InfLoRAMeans(ByClassMeans, InfLoRA):
    title = "Class means on InfLoRA"
    remembers = (*InfLoRA.remembers, "prototypes")


class SDLoRAMeans(ByClassMeans, SDLoRA):
    title = "Class means on SD-LoRA"
    remembers = (*SDLoRA.remembers, "prototypes")
