"""Counting a plan's work, by running the real methods against an engine that does none."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import torch

from acmap.benchmarks.execution.attempt import compute
from acmap.benchmarks.jobs import Item, Setup
from acmap.benchmarks.plan import Plan
from acmap.benchmarks.runner import scored_sets
from acmap.benchmarks.session import Session
from acmap.engine.cache import Cache
from acmap.engine.counting import CountingEngine
from acmap.engine.settings import Encoding
from acmap.engine.task import Task
from acmap.methods.base import Method, at_work, teach
from acmap.methods.registry import find_method
from acmap.support.files import digest
from acmap.support.terminal import progress_bars


@dataclass
class Estimate:
    passes: dict[str, int]  # by item, with shared work counted once; an item that cannot be counted is absent
    rough: list[str]  # the methods whose work depends on the images
    unknown: list[str]  # the methods that are not counted
    cache_bytes: int
    training_passes: int = 0  # of all the items' passes


class Passes(NamedTuple):
    encoding: int
    training: int  # two an image and epoch


class _Work(NamedTuple):
    passes: Counter[tuple[str, bool]]  # by the key of their images, and whether they are for training
    cache_bytes: int


class _CountingSession(Session):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.resources, plan.inputs.datasets)
        self.cache = Cache()
        self._configs = {weights.fingerprint: weights.config for weights in plan.inputs.backbones.values()}
        self._made: dict[str, CountingEngine] = {}

    def method(self, setup: Setup, *, to_time: bool = False) -> Method:
        method = setup.run.method
        quick = method.model_copy(
            update={"settings": {**method.settings, **find_method(setup.method_source).kind.plan_settings}}
        )
        return super().method(
            setup.model_copy(update={"run": setup.run.model_copy(update={"method": quick})}), to_time=to_time
        )

    def count(self, item: Item) -> _Work:
        for engine in self._made.values():
            engine.passes.clear()
            engine.trained_ranks = 0
        held = self.cache.bytes_in_memory
        if item.kind == "run":
            self.passes_by_task(item.setups[0])
        else:
            compute(item, self, None, lambda _: None)
        (width, depth), engines = self._shape(item.setups[0]), self._made.values()
        size = (self.cache.bytes_in_memory - held) * width // CountingEngine.width
        size += 4 * 2 * width * depth * sum(engine.trained_ranks for engine in engines)
        return _Work(sum((engine.passes for engine in engines), Counter()), size)

    def image_sets(self, setup: Setup) -> dict[str, int]:
        """The size of each task's training and test images, by their key."""
        return {part.images.key: len(part.images) for task in self.tasks(setup) for part in (task.train, task.test)}

    def passes_by_task(self, setup: Setup) -> list[Passes]:
        """What a run asks of its method, without the metrics."""
        method, seen, made = self.method(setup), [], []
        for task in self.tasks(setup):
            before = self._passes_so_far()
            teach(method, Task.of(task))
            seen += scored_sets(task)
            with at_work(type(method), method.bench, "score"), torch.no_grad():
                for images in seen:
                    method.score(images)
            now = self._passes_so_far()
            made.append(Passes(now.encoding - before.encoding, now.training - before.training))
        return made

    def _passes_so_far(self) -> Passes:
        counts = [(trains, count) for engine in self._made.values() for (_, trains), count in engine.passes.items()]
        training = sum(count for trains, count in counts if trains)
        return Passes(sum(count for _, count in counts) - training, training)

    def _shape(self, setup: Setup) -> tuple[int, int]:
        config = self._configs[setup.run.backbone.fingerprint]
        return config.get("hidden_size", 768), config.get("num_hidden_layers", 12)

    def _load_engine(self, setup: Setup, encoding: Encoding) -> CountingEngine:
        identity = digest(setup.run.backbone.fingerprint, dict(encoding))
        return self._made.setdefault(identity, CountingEngine(identity, self._shape(setup)[1]))


def estimate(plan: Plan, items: list[Item]) -> Estimate:
    """Shared work goes to the first of `items` that needs it."""
    session, places = _CountingSession(plan), {item.id: place for place, item in enumerate(items)}
    sources = dict.fromkeys(setup.method_source for item in items for setup in item.setups)
    countable = {source: _countability(source) for source in sources}
    groups = []
    for group in plan.groups:
        ordered = sorted((item for item in group if item.id in places), key=lambda item: places[item.id])
        setups = ([s for s in item.setups if countable[s.method_source] != "unknown"] for item in ordered)
        groups.append([i.model_copy(update={"setups": s}) for i, s in zip(ordered, setups, strict=True) if s])
    works = dict(_count(session, [group for group in groups if group]))
    rough, unknown = ([find_method(m).title for m in countable if countable[m] == how] for how in ("rough", "unknown"))
    passes = {name: work.passes.total() for name, work in works.items()}
    training = sum(count for work in works.values() for (_, trains), count in work.passes.items() if trains)
    return Estimate(passes, rough, unknown, sum(work.cache_bytes for work in works.values()), training)


def passes_by_task(plan: Plan, runs: list[Item]) -> Iterator[list[Passes]]:
    """For each run and task. Shared work goes to the first run that needs it."""
    session = _CountingSession(plan)
    return (session.passes_by_task(item.setups[0]) for item in runs)


def _count(session: _CountingSession, groups: list[list[Item]]) -> Iterator[tuple[str, _Work]]:
    """A seed that shares no images with another does the same work on other sets, so only the first is run through."""
    sets = [session.image_sets(group[0].setups[0]) for group in groups]
    uses = Counter(key for each in sets for key in each)
    counted: dict[str, tuple[dict[str, int], _Work]] = {}
    with progress_bars() as bars:
        for group, sizes in bars.track(list(zip(groups, sets, strict=True)), description="Counting the work"):
            task_sizes = [len(task.classes) for task in session.tasks(group[0].setups[0])]
            recipes = list(accumulate(group, _recipe, initial=digest(task_sizes)))[1:]
            stands_alone = all(uses[key] == 1 for key in sizes) and len(sizes) == 2 * group[0].setups[0].tasks
            is_known = stands_alone and recipes[-1] in counted
            for item, recipe in zip(group, recipes, strict=True):
                work = (_rescaled(*counted[recipe], sizes) if is_known else None) or session.count(item)
                if stands_alone:
                    counted.setdefault(recipe, (sizes, work))
                yield item.id, work


def _recipe(earlier: str, item: Item) -> str:
    """Names an item and those before it in its group, but for their seed."""
    runs = [setup.run.model_dump(mode="json", exclude={"id", "seed"}) for setup in item.setups]
    return digest(earlier, item.kind, item.options, runs)


def _rescaled(then: dict[str, int], work: _Work, now: dict[str, int]) -> _Work | None:
    if any(key not in then for key, _ in work.passes) or 0 in then.values():
        return None
    new = dict(zip(then, now, strict=True))
    passes = {(new[key], trains): round(n * now[new[key]] / then[key]) for (key, trains), n in work.passes.items()}
    return _Work(Counter(passes), work.cache_bytes)


def _countability(source: str) -> str:
    """A subclass does not inherit it: what its own code does with made-up features is anyone's guess."""
    return str(vars(find_method(source).kind).get("plan", "unknown"))
