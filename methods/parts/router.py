"""Sorting tasks into domains as they come, and images into those domains, by the frozen backbone's features."""

import torch
from torch import Tensor

from acmap.engine.learner import Learner, Vit
from acmap.engine.task import Inputs, Task
from acmap.engine.workbench import Workbench
from acmap.methods.parts.heads import WhitenedHead
from acmap.methods.state import Stateful


def domain_gap(first: Tensor, second: Tensor, within_class: float, margin: float = 0) -> float:
    """How far apart two sets of class means lie, as a share of the variance of the images inside a set.

    Two samples of one domain's classes differ by chance, the more so the fewer the classes. That much is
    subtracted, so the gap is near 0 inside a domain whatever the size of the tasks. Its noise grows with that
    share too, so what is left counts only if it is above `margin` times it, and more for under five classes.
    """
    freedom = len(first) + len(second) - 2
    if freedom == 0:  # Two lone classes say nothing about domains.
        return 0.0
    between_class = sum(float((means - means.mean(0)).square().sum()) for means in (first, second)) / freedom
    distance = float((first.mean(0) - second.mean(0)).square().sum())
    by_chance = between_class * (1 / len(first) + 1 / len(second))
    beyond_chance = distance - by_chance
    noise = margin * by_chance * max(1, 5 / min(len(first), len(second)))
    return (0 if 0 < beyond_chance < noise else beyond_chance) / max(between_class + within_class, 1e-12)


class _EarlyFeatures(Learner):
    """The class token and the mean of the patches, after a few blocks."""

    def __init__(self, blocks: int) -> None:
        super().__init__()
        self.blocks = blocks

    def features(self, vit: Vit, pixels: Tensor) -> Tensor:
        tokens = vit(pixels, read="tokens", blocks=self.blocks)
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], dim=1)

    def cache_key(self) -> int:
        return self.blocks


class Router(Stateful):
    """Tasks are sorted by whole passes. Images are too, unless they are routed after a number of `blocks`."""

    remembers = ("prototypes", "head", "domain_of_class")

    def __init__(
        self, bench: Workbench, max_gap: float, max_domains: int, blocks: int | None = None, margin: float = 0
    ) -> None:
        self._bench, self._max_gap, self._max_domains, self._margin = bench, max_gap, max_domains, margin
        self.prototypes = torch.empty(0, bench.width)
        self.head = WhitenedHead()
        self.domain_of_class = torch.empty(0, dtype=torch.long)
        self._early = _EarlyFeatures(min(blocks, bench.depth)) if blocks else None
        if self._early:
            vars(self)["remembers"] = (*self.remembers, "early_prototypes", "early_head")
            self.early_prototypes, self.early_head = torch.empty(0, 2 * bench.width), WhitenedHead()

    def admit(self, task: Task) -> int:
        """The task's domain: the nearest, or a new one if all are far and there is room."""
        self.head.observe(self._bench, task, [None])
        means = self._bench.class_means(task, [None])[:, 0]
        within_class = float(self.head.scatter.trace()) / self.head.images
        known = [self.prototypes[self.domain_of_class == domain] for domain in self.domain_of_class.unique()]
        self.gaps = [domain_gap(old, means, within_class, self._margin) for old in known]
        opens = not known or (min(self.gaps) > self._max_gap and len(known) < self._max_domains)
        domain = len(known) if opens else self.gaps.index(min(self.gaps))
        self.prototypes = torch.cat([self.prototypes, means])
        self.domain_of_class = torch.cat([self.domain_of_class, torch.full((task.classes,), domain)])
        if self._early:
            self.early_head.observe(self._bench, task, self._early)
            early_means = task.means(self._bench.encode(task.images, self._early))
            self.early_prototypes = torch.cat([self.early_prototypes, early_means])
        return domain

    def score(self, images: Inputs) -> Tensor:
        """(image, class). An image goes to the domain of its best class."""
        if self._early:
            return self.early_head.score(self._bench.encode(images, self._early), self.early_prototypes)
        return self.head.score(self._bench.features(images, [None])[:, 0], self.prototypes)
