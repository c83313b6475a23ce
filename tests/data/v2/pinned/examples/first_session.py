"""A method of your own: adapt on the first task only, then give each image the class with the nearest mean."""

import torch

from acmap import Method, Recipe


class FirstSession(Method):
    class Settings(Recipe):  # Recipe brings epochs, lr, rank and the rest of adapter training.
        norm: float = 2.0  # Try --set norm=1.

    title = "First session"
    complexity = "O(1)"
    remembers = ("adapter", "prototypes")  # What a checkpoint or a model stores.

    def setup(self):
        self.adapter = None
        self.prototypes = torch.empty(0, self.bench.width)

    def learn(self, task):
        if self.adapter is None:
            start = self.bench.fresh_adapter(task, self.settings)
            self.adapter = self.bench.train(task, start, self.settings)
        means = self.bench.class_means(task, [self.adapter])  # (class, adapter, width)
        self.prototypes = torch.cat([self.prototypes, means[:, 0]])

    def score(self, images):
        features = self.bench.features(images, [self.adapter])  # (image, adapter, width)
        return -torch.cdist(features[:, 0], self.prototypes, p=self.settings.norm)
