"""ACMap (Fukuda, Kera and Kawamoto, CVPR 2025): merge the tasks' adapters into one, and map old prototypes to it."""

from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from acmap.datasets.tasks import NoLimit
from acmap.engine.adapters.adapter import Adapter
from acmap.engine.settings import Recipe
from acmap.engine.task import Inputs, Task
from acmap.methods import paper
from acmap.methods.base import Method
from acmap.methods.parts.adapter_training import running_mean
from acmap.methods.parts.heads import WithHead, make_head


class ACMap(Method):
    class Settings(Recipe, WithHead):
        initial_weight_replacement: bool = True
        centroid_mapping: bool = True
        early_stop: Annotated[Annotated[int, Field(ge=0)] | None, NoLimit] = 10

    title = "ACMap"
    citation = "Fukuda, Kera and Kawamoto, CVPR 2025"
    verified = paper.PARITY
    departures = (
        "Four faults of the authors' released code are mended: its last task is never learned, its class ranges are "
        "wrong when B differs from Inc, it does not map at task L, and it tests with dropout on."
    )
    complexity = "O(1)"
    passes = "1"
    plan = "exact"
    needs_blocks = True
    variant_keys: ClassVar = (*Method.variant_keys, *paper.ABLATED)
    remembers = ("tasks", "start", "merged", "earlier_merged", "originals", "prototypes", "head")

    def setup(self) -> None:
        self.tasks = 0
        self.start: Adapter | None = None
        self.merged: Adapter | None = None
        self.earlier_merged: list[Adapter] = []  # the merged adapter after each task i
        self.originals: list[Tensor] = []  # task i's prototypes under that adapter
        self.prototypes = torch.empty(0, self.bench.width)
        self.head = make_head(self.settings.head)

    def learn(self, task: Task) -> None:
        self.tasks += 1
        last_to_merge = torch.inf if self.settings.early_stop is None else max(self.settings.early_stop, 1)
        if self.tasks <= last_to_merge:
            self._train_and_merge(task)
        self.head.observe(self.bench, task, [self.merged])
        if self.tasks <= last_to_merge and self.settings.centroid_mapping:
            self._map_and_add(task)
        else:
            self.prototypes = torch.cat([self.prototypes, self.bench.class_means(task, [self.merged])[:, 0]])
        if self.tasks == last_to_merge:  # Nothing trains or maps from here on.
            self.start, self.earlier_merged, self.originals = None, [], []

    def _train_and_merge(self, task: Task) -> None:
        start = self.start or self.bench.fresh_adapter(task, self.settings)
        self.newest = self.bench.train(task, start, self.settings)
        self.start = self.newest if self.tasks == 1 and self.settings.initial_weight_replacement else start
        self.merged = self.merge(self.merged, self.newest) if self.merged else self.newest

    def merge(self, merged: Adapter, newest: Adapter) -> Adapter:
        """The merged adapter after task `self.tasks`, from the second on. The paper's rule is the running mean."""
        return running_mean(merged, newest, self.tasks)

    def _map_and_add(self, task: Task) -> None:
        """Shift each old task's prototypes as far as the new task's centroid moved between the two adapters."""
        assert self.merged
        *then, now = self.bench.class_means(task, [*self.earlier_merged, self.merged]).unbind(1)
        mapped = [original + (now - old).mean(0) for original, old in zip(self.originals, then, strict=True)]
        self.prototypes = torch.cat([*mapped, now])
        self.earlier_merged.append(self.merged)
        self.originals.append(now.clone())

    def score(self, images: Inputs) -> Tensor:
        return self.head.score(
            self.bench.features(images, [self.merged])[:, 0], self.bench.rows.pooled(self.prototypes)
        )

    def sole_adapter(self) -> Adapter | None:
        return self.merged

    @classmethod
    def traits(cls, settings: Any) -> list[str]:
        return [
            *([] if settings.initial_weight_replacement else ["no IR"]),
            *([] if settings.centroid_mapping else ["no CM"]),
            f"L={'∞' if settings.early_stop is None else settings.early_stop}",
            *cls._changed(settings, tuple(key for key in cls.variant_keys if key not in paper.ABLATED)),
        ]
