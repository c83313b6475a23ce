"""Training of your own: one adapter, trained with Adam and held near its earlier self by feature distillation."""

import torch
from torch.nn import functional

from acmap import Learner, Method, Recipe


class Student(Learner):
    def __init__(self, start, teacher, means, settings):
        super().__init__()
        self.adapter = start.trainable(settings.dropout)
        self.head = torch.nn.Parameter(functional.normalize(means))  # It starts at the class means.
        self.teacher, self.settings = teacher, settings

    def loss(self, vit, pixels, labels):
        features = vit(pixels, adapter=self.adapter)
        logits = 16 * functional.normalize(features) @ functional.normalize(self.head).T
        drift = 1 - functional.cosine_similarity(features, vit(pixels, adapter=self.teacher)).mean()
        return functional.cross_entropy(logits, labels) + self.settings.distillation * drift

    def optimizer(self):
        adam = torch.optim.Adam(self.parameters(), self.settings.lr)
        return adam, torch.optim.lr_scheduler.CosineAnnealingLR(adam, self.settings.epochs)


class Distilled(Method):
    class Settings(Recipe):
        lr: float = 1e-3  # A default of your own wins over the papers' values for each dataset.
        distillation: float = 1.0

    title = "Distilled"
    complexity = "O(1)"
    remembers = ("adapter", "prototypes")

    def setup(self):
        self.adapter = None  # the frozen backbone
        self.prototypes = torch.empty(0, self.bench.width)

    def learn(self, task):
        start = self.adapter or self.bench.fresh_adapter(task, self.settings)
        student = Student(start, self.adapter, self.means(task), self.settings)
        self.bench.fit(task, student, self.settings)
        self.adapter = student.adapter.frozen()
        self.prototypes = torch.cat([self.prototypes, self.means(task)])
        self.bench.log("adapter norm", self.adapter.vector.norm())

    def means(self, task):
        return self.bench.class_means(task, [self.adapter])[:, 0]

    def score(self, images):
        features = self.bench.features(images, [self.adapter])[:, 0]
        return functional.normalize(features) @ functional.normalize(self.prototypes).T
