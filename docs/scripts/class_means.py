"""A control for methods with a linear head: their training and features, with SimpleCIL's head in its place."""

import torch

from acmap import Task
from acmap.engine.task import Inputs
from acmap.methods.ewc import EWC
from acmap.methods.inflora import InfLoRA
from acmap.methods.lwf import LwF
from acmap.methods.parts.heads import cosines
from acmap.methods.sd_lora import SDLoRA


class ByClassMeans:
    def setup(self) -> None:
        super().setup()
        self.prototypes = torch.empty(0, self.bench.width)

    def learn(self, task: Task) -> None:
        super().learn(task)
        self.prototypes = torch.cat([self.prototypes, task.means(self.bench.encode(task.images, self.learner))])

    def score(self, images: Inputs) -> torch.Tensor:
        return cosines(self.bench.encode(images, self.learner), self.prototypes)


class InfLoRAMeans(ByClassMeans, InfLoRA):
    title = "Class means on InfLoRA"
    remembers = (*InfLoRA.remembers, "prototypes")


class SDLoRAMeans(ByClassMeans, SDLoRA):
    title = "Class means on SD-LoRA"
    remembers = (*SDLoRA.remembers, "prototypes")


class LwFMeans(ByClassMeans, LwF):
    title = "Class means on LwF"
    remembers = (*LwF.remembers, "prototypes")


class EWCMeans(ByClassMeans, EWC):
    title = "Class means on EWC"
    remembers = (*EWC.remembers, "prototypes")
