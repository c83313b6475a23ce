"""What a pass costs: ViT-B/16 at 224 px."""

from functools import partial
from itertools import repeat

import pytest
import torch

from acmap.datasets.catalogue import data_folder
from acmap.datasets.images import Images
from acmap.datasets.sources import open_dataset
from acmap.datasets.splits import Split
from acmap.datasets.tasks import Selection, make_tasks
from acmap.engine.adapters.adapter import Adapter
from acmap.engine.backbone.weights import find_weights
from acmap.engine.cache import Cache
from acmap.engine.settings import Encoding, Machine, Recipe
from acmap.engine.stock import StockEngine
from acmap.engine.task import Task
from acmap.engine.torch_engine import Engine
from acmap.engine.training import TrainingHead
from acmap.engine.workbench import Workbench
from acmap.methods.base import create, teach
from acmap.methods.registry import BUILT_IN


class Shortcut(Engine):
    """An adapter's values do not change its speed, so learning makes them up. Scoring decoded pixels is real."""

    def train(self, task, start, recipe, seed):
        generator = torch.Generator().manual_seed(seed)
        return Adapter({name: torch.randn(w.shape, generator=generator) / 50 for name, w in start.weights.items()})

    def encode(self, images, adapters):
        if isinstance(images, Images) and any(adapters):
            return torch.rand(len(images), len(adapters), self.width)
        return super().encode(images, adapters)


@pytest.fixture(scope="module")
def engine():
    return Shortcut.load(find_weights("google/vit-base-patch16-224"), Encoding(), Machine())


@pytest.fixture(scope="module")
def plain(engine):
    return StockEngine(engine.vit, "plain", Encoding(), Machine(compile=False))


@pytest.fixture(scope="module")
def tasks(images):
    selection = Selection(max_classes=80, train_per_class=1)
    return make_tasks(open_dataset(images, data_folder()), Split(0, 2), 0, selection)


@pytest.fixture(scope="module")
def pixels(engine, tasks):
    """One batch, from the first four tasks' own images, which a bank routes to four adapters."""
    eight = torch.cat([engine.decode(task.train.images) for task in tasks[:4]])
    return eight.repeat(engine.batch_size // 8, 1, 1, 1)


@pytest.fixture(scope="module")
def scoring(engine, tasks, pixels):
    cache = Cache()

    def prepare(name, count, batches=1, **settings):
        method = create(BUILT_IN[name], BUILT_IN[name].Settings(**settings), Workbench(engine, cache, 0))
        for task in tasks[:count]:
            teach(method, Task.of(task))
        return partial(method.score, pixels.repeat(batches, 1, 1, 1))

    return prepare


def test_acmap_against_simplecil(scoring, ratio, record):
    record("ACMap / SimpleCIL, inference", ratio(scoring("acmap", 40), scoring("simplecil", 40), 9), "≤ 1.05")


def test_acmap_against_stock_timm(scoring, plain, pixels, ratio, record):
    record("ACMap / stock timm, inference", ratio(scoring("acmap", 40), lambda: plain.encode(pixels, [None]), 9), "≤ 1")


def test_acmap_does_not_grow(scoring, ratio, record):
    record("ACMap at 40 tasks / at 1", ratio(scoring("acmap", 40, early_stop=None), scoring("acmap", 1), 9), "≤ 1.03")


def test_ease_against_acmap(scoring, ratio, record):
    ease, acmap = scoring("ease", 40), scoring("acmap", 40)
    acmap()
    record("EASE / ACMap at 40 tasks", ratio(ease, acmap, 1, warm_up=False))


@pytest.mark.parametrize("count", [4, 40])
@pytest.mark.parametrize(("batches", "rounds"), [(1, 5), (4, 3)])
def test_bank_against_simplecil(scoring, ratio, record, count, batches, rounds):
    bank = scoring("acmap-bank", count, batches, max_gap=-1e9)  # Every task opens an adapter until the bank is full.
    found = ratio(bank, scoring("simplecil", count, batches), rounds)
    record(f"ACMap-Bank / SimpleCIL at {count} tasks, {batches} batch(es)", found, "≤ 2.1")


def test_training_step(engine, plain, pixels, ratio, record):
    recipe, batch = Recipe(epochs=1, batch_size=len(pixels)), pixels.to(engine.device)
    start, labels = engine.initial_adapter(recipe, 0), (torch.arange(len(pixels)) % 2).to(engine.device)

    def step(on):
        return lambda: on.fit(
            start, TrainingHead(2, on.width).to(on.device), repeat((batch, labels)), len(batch), recipe
        )

    record("Plain / acmap, one training step", 1 / ratio(step(engine), step(plain), 5), "≥ 1.05")
