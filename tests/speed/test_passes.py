"""What a pass costs: ViT-B/16 at 224 px."""

import copy
from functools import partial
from itertools import repeat

import peft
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

    def optimise(self, task, learner, loss, schedule, seed, checkpoint=None):
        for parameter in (each for each in learner.parameters() if each.requires_grad):
            parameter.data += torch.randn(parameter.shape) / 50

    def encode(self, images, adapters):
        if isinstance(images, Images) and any(adapters):
            return torch.rand(len(images), len(adapters), self.width)
        return super().encode(images, adapters)


@pytest.fixture(scope="module", params=["fp32", "fast"])
def engine(request):
    engine = Shortcut.load(find_weights("google/vit-base-patch16-224"), Encoding(precision=request.param), Machine())
    if request.param == "fast" and engine.precision == "fp32":
        pytest.skip("needs bf16 in hardware")
    return engine


@pytest.fixture
def record(record, engine):
    return lambda name, value: record(f"{engine.precision}: {name}", value)


@pytest.fixture(scope="module")
def plain(engine):
    return StockEngine(engine.vit, "plain", Encoding(precision="fp32"), Machine(compile=False))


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
    record("ACMap / SimpleCIL, inference", ratio(scoring("acmap", 40), scoring("simplecil", 40), 21))


def test_inference_against_stock_timm(engine, plain, pixels, benchmark, ratio, record):
    adapters = [engine.train(None, engine.initial_adapter(Recipe(), 0), Recipe(), 0)]
    ours, stock = (partial(each.encode, pixels, adapters) for each in (engine, plain))
    record("Stock / acmap, inference", 1 / ratio(ours, stock, 15))
    record("Inference, images a second", len(pixels) / benchmark.stats["median"])


def test_features_against_stock_timm(engine, plain, tasks, benchmark, record):
    """Under an adapter that has really been trained, on a test image of each class."""
    recipe = Recipe(epochs=5, batch_size=2)
    adapters = [None, plain.train(Task.of(tasks[0]), engine.initial_adapter(recipe, 0), recipe, 0)]
    pixels = engine.decode(Images(task.test.images.samples[at] for task in tasks for at in (0, -1)))
    found = benchmark.pedantic(engine.encode, [pixels, adapters])
    cosines = torch.cosine_similarity(found, plain.encode(pixels, adapters), dim=2)
    record("Least feature cosine", float(cosines.min()))
    record("Median feature cosine", float(cosines.median()))


@pytest.mark.parametrize("count", [4, 40])
@pytest.mark.parametrize("name", ["acmap-plus", "acmap-max"])
def test_our_methods_against_simplecil(scoring, ratio, record, name, count):
    record(f"{name} / SimpleCIL at {count} tasks", ratio(scoring(name, count), scoring("simplecil", count), 21))


def test_acmap_does_not_grow(scoring, ratio, record):
    record("ACMap at 40 tasks / at 1", ratio(scoring("acmap", 40, early_stop=None), scoring("acmap", 1), 9))


def test_ease_against_acmap(scoring, ratio, record):
    ease, acmap = scoring("ease", 40), scoring("acmap", 40)
    acmap()
    record("EASE / ACMap at 40 tasks", ratio(ease, acmap, 1, warm_up=False))


@pytest.mark.parametrize("count", [4, 40])
@pytest.mark.parametrize(("batches", "rounds"), [(1, 15), (8, 7)])
def test_bank_against_simplecil(scoring, ratio, record, count, batches, rounds):
    bank = scoring("acmap-bank", count, batches, max_gap=-1e9)  # Every task opens an adapter until the bank is full.
    found = ratio(bank, scoring("simplecil", count, batches), rounds)
    record(f"ACMap-Bank / SimpleCIL at {count} tasks, {batches} batch(es)", found)


def test_training_step(engine, plain, pixels, benchmark, ratio, record):
    recipe, batch = Recipe(epochs=1, batch_size=len(pixels)), pixels.to(engine.device)
    start, labels = engine.initial_adapter(recipe, 0), (torch.arange(len(pixels)) % 2).to(engine.device)

    def step(on):
        return lambda: on.fit(
            start, TrainingHead(2, on.width).to(on.device), repeat((batch, labels)), len(batch), recipe
        )

    record("Stock / acmap, one training step", 1 / ratio(step(engine), step(plain), 9))
    record("Training, images a second", len(batch) / benchmark.stats["median"])


def test_lora_step_through_the_private_backbone(engine, pixels, ratio, record):
    private, stock = Workbench(engine, Cache(), 0).private_backbone(), copy.deepcopy(engine.vit)
    batch = pixels.to(engine.device) / 255

    def step(network, model):
        peft.inject_adapter_in_model(peft.LoraConfig(r=10, target_modules=["qkv"]), model)
        optimizer = torch.optim.SGD([each for each in model.parameters() if each.requires_grad], 1e-3)
        return lambda: (optimizer.zero_grad(), network(batch).square().mean().backward(), optimizer.step())

    found = ratio(step(private, private.model), step(stock, stock), 9)
    record("Stock timm and peft in fp32 / private backbone, one LoRA step", 1 / found)
