"""A peft tuner that acmap does not know, IA³, inside the backbone. It trains on the first task."""

import peft
import torch
from torch.nn import functional

from acmap import Learner, Method, Schedule


class Tuned(Learner):
    def __init__(self, backbone, lr):
        super().__init__()
        self.backbone, self.head, self.lr = backbone, None, lr
        config = peft.IA3Config(target_modules=["qkv", "fc2"], feedforward_modules=["fc2"])
        peft.inject_adapter_in_model(config, backbone.model)  # an ordinary timm model

    def features(self, vit, pixels):
        return functional.normalize(self.backbone(pixels))

    def loss(self, vit, pixels, labels):
        return functional.cross_entropy(16 * self.features(vit, pixels) @ functional.normalize(self.head).T, labels)

    def optimizer(self):
        return torch.optim.Adam([each for each in self.parameters() if each.requires_grad], self.lr)


class IA3(Method):
    class Settings(Schedule):
        lr: float = 3e-3

    remembers = ("tuned", "means")  # Of the backbone, only what differs from the pretrained weights is stored.

    def setup(self):
        self.tuned = Tuned(self.bench.private_backbone(), self.settings.lr)
        self.means = torch.empty(0, self.bench.width)

    def learn(self, task):
        if task.index == 0:
            self.tuned.head = torch.nn.Parameter(task.means(self.bench.encode(task.images, self.tuned)))
            self.bench.fit(task, self.tuned, self.settings)
        self.means = torch.cat([self.means, task.means(self.bench.encode(task.images, self.tuned))])

    def score(self, images):
        return self.bench.encode(images, self.tuned) @ functional.normalize(self.means).T
