"""What methods ask for work: it answers from the cache or the engine, and charges the run either way."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from pydantic import BaseModel
from torch import Tensor

from acmap.datasets.images import Images
from acmap.engine.adapters.adapter import Adapter
from acmap.engine.cache import Cache, Cost, Unit
from acmap.engine.protocol import Adapters, Backend
from acmap.engine.seeds import derive_seed
from acmap.engine.settings import Recipe, take
from acmap.engine.task import Inputs, Task
from acmap.support.files import digest


class Bill(BaseModel):
    """What a run costs alone: each unit counts once, whether it was computed or found."""

    units: set[str] = set()
    seconds: float = 0
    passes: int = 0
    peak_bytes: int = 0

    def charge(self, cost: Cost, key: str | None = None) -> None:
        if key in self.units:
            return
        if key:
            self.units.add(key)
        self.seconds += cost.seconds
        self.passes += cost.passes
        self.peak_bytes = max(self.peak_bytes, cost.peak_bytes)


class Workbench:
    """A method's way to the backbone. All tensors that it returns are float32, on the CPU."""

    def __init__(self, engine: Backend, cache: Cache, seed: int) -> None:
        self._engine, self._cache = engine, cache
        self.seed = seed
        self.width = engine.width
        self.bill = Bill()
        self._seconds_inside = 0.0
        self._state_bytes = 0
        engine.begin_run()
        self._peak_memory()  # Forget what ran before.

    def generator(self, *purpose: int | str) -> torch.Generator:
        """Random numbers that depend on the run's seed and on `purpose` alone."""
        return torch.Generator().manual_seed(derive_seed(self.seed, *purpose))

    def fresh_adapter(self, task: Task, recipe: Recipe) -> Adapter:
        """A random init, which changes no feature yet."""
        return self._engine.initial_adapter(recipe, derive_seed(self.seed, "init", task.index))

    def train(self, task: Task, start: Adapter, recipe: Recipe) -> Adapter:
        recipe = take(Recipe, dict(recipe))  # A method's other settings must not keep it from sharing.
        seed = derive_seed(self.seed, "train", task.index)
        key = digest(self._engine.identity, task.images.key, task.labels.tolist(), start.key, dict(recipe), seed)
        with self._inside(), self._cache.lock(key):
            unit = self._cache.get("adapters", key)
            if unit is None:
                with self._working(2 * recipe.epochs * len(task.images), [start], recipe) as cost:
                    unit = Unit(self._engine.train(task, start, recipe, seed).weights, cost())
                self._cache.put("adapters", key, unit)
            self._charge(unit.cost, key)
            return Adapter(unit.tensors)

    def features(self, images: Inputs, adapters: Adapters) -> Tensor:
        """(image, adapter, width). None stands for the frozen backbone."""
        with self._inside():
            if len(images) == 0:
                return torch.empty(0, len(adapters), self.width)
            if isinstance(images, Images):
                return self._encoded(images, adapters, None)
            with self._working(len(images) * len(adapters), adapters) as cost:
                features = self._engine.encode(images, adapters)
                self._charge(cost())
            return features

    def class_means(self, task: Task, adapters: Adapters) -> Tensor:
        """(class, adapter, width), over the task's training images."""
        with self._inside():
            return self._encoded(task.images, adapters, task)

    def decode(self, images: Images) -> Tensor:
        """Framed uint8 pixels. Their features bypass the cache."""
        return self._engine.decode(images)

    @contextmanager
    def billing(self, state_bytes: int) -> Iterator[None]:
        """Also charge the method's own time and memory, between its requests."""
        self._state_bytes = 0 if self._engine.device.type == "cuda" else state_bytes
        started, inside = time.perf_counter(), self._seconds_inside
        yield
        own = time.perf_counter() - started - (self._seconds_inside - inside)
        self._charge(Cost(own, 0, self._peak_memory()))

    def _encoded(self, images: Images, adapters: Adapters, means_of: Task | None) -> Tensor:
        """Features, or just their class means, which are far smaller to keep."""
        kind, labels = ("means", digest(means_of.labels.tolist())) if means_of else ("features", "")
        keys = [digest(self._engine.identity, images.key, adapter and adapter.key) for adapter in adapters]
        units: dict[str, Unit] = {}

        def kept_as(key: str) -> str:
            return digest(key, labels) if means_of else key

        def keep(key: str, features: Tensor, cost: Cost) -> None:
            units[key] = Unit({kind: means_of.means(features) if means_of else features}, cost)
            self._cache.put(kind, kept_as(key), units[key])

        for key in keys:
            if unit := self._cache.get(kind, kept_as(key)):
                units[key] = unit
            elif means_of and (unit := self._cache.get("features", key)):
                keep(key, unit.tensors["features"], unit.cost)
        if missing := {key: adapter for key, adapter in zip(keys, adapters, strict=True) if key not in units}:
            with self._working(len(images) * len(missing), adapters) as cost:
                features = self._engine.encode(images, list(missing.values()))
                seconds, _, peak = cost()
            for key, part in zip(missing, features.unbind(1), strict=True):
                keep(key, part.contiguous(), Cost(seconds / len(missing), len(images), peak))
        for key in keys:
            self._charge(units[key].cost, key)
        return torch.stack([units[key].tensors[kind] for key in keys], dim=1)

    @contextmanager
    def _working(self, passes: int, adapters: Adapters, recipe: Recipe | None = None) -> Iterator[Callable[[], Cost]]:
        self._charge(Cost(0, 0, self._peak_memory()))
        if self._engine.warm_up(adapters, recipe):
            self._peak_memory()
        started = time.perf_counter()
        yield lambda: Cost(time.perf_counter() - started, passes, self._peak_memory())
        self._cache.spent_passes += passes

    @contextmanager
    def _inside(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._seconds_inside += time.perf_counter() - started

    def _peak_memory(self) -> int:
        """Without the state of the method that asks, since other methods may reuse the unit."""
        return self._engine.take_peak_memory(self._cache.bytes_in_memory + self._state_bytes)

    def _charge(self, cost: Cost, key: str | None = None) -> None:
        self.bill.charge(cost._replace(peak_bytes=cost.peak_bytes + self._state_bytes), key)
