"""How many images a second this machine encodes and trains on. It needs no download."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from timm.models.vision_transformer import VisionTransformer

from acmap.datasets.images import FileSample, Images
from acmap.engine import devices
from acmap.engine.backbone.weights import weights_at_hand
from acmap.engine.checks import checked_engine, describe_path
from acmap.engine.seeds import seeded_globals
from acmap.engine.settings import Encoding, Machine, Recipe
from acmap.engine.task import Task
from acmap.engine.torch_engine import Engine

_SECONDS_A_MEASUREMENT = 3
_MOST_IMAGES = 4096


class Speeds(NamedTuple):
    encoding: float
    training: float
    measured_on: str


def machine_speeds(backbone: str, encoding: Encoding, machine: Machine) -> Speeds:
    """On the path that a run would take. Weights that are not here yet are taken to be a ViT-B/16."""
    machine = machine.model_copy(update={"pixels_gb": 0})
    weights = weights_at_hand(backbone)
    engine = checked_engine(weights, encoding, machine) if weights else Engine(random_backbone(), "", encoding, machine)
    with tempfile.TemporaryDirectory(prefix="acmap-") as scratch:
        return engine_speeds(engine, made_up_photos(Path(scratch)))


def engine_speeds(engine: Engine, photos: Callable[[int], Images]) -> Speeds:
    recipe = Recipe(epochs=1, batch_size=8 if engine.device.type == "cpu" else 16, lr=1e-3)
    adapter, pixels = engine.initial_adapter(recipe, 0), engine.decode(photos(engine.batch_size))

    def encode(count: int) -> None:
        engine.encode(pixels[torch.arange(count) % len(pixels)], [adapter])

    def train(count: int) -> None:
        engine.train(Task(0, 2, photos(count), torch.arange(count) % 2), adapter, recipe, 0)

    where = f"{devices.describe_hardware(engine.device)}, {describe_path(engine)}"
    return Speeds(rate(encode, len(pixels)), rate(train, recipe.batch_size), where)


def random_backbone() -> Any:
    with seeded_globals(0):
        vit: Any = VisionTransformer(num_classes=0)
    vit.pretrained_cfg = {"mean": 0.5, "std": 0.5}
    return vit.eval().requires_grad_(False)


def rate(work: Callable[[int], object], count: int) -> float:
    """Images a second, over enough of them to time. The first call is a warm-up."""
    work(count)
    while True:
        started = time.perf_counter()
        work(count)
        seconds = time.perf_counter() - started
        if seconds >= _SECONDS_A_MEASUREMENT / 2 or count >= _MOST_IMAGES:
            return count / seconds
        count *= min(8, int(_SECONDS_A_MEASUREMENT / seconds))


def made_up_photos(folder: Path) -> Callable[[int], Images]:
    """As large as ImageNet's, and about as hard to decode."""
    rng, samples = np.random.default_rng(0), []
    for number in range(32):
        coarse = Image.fromarray(rng.integers(0, 256, (47, 63, 3), dtype=np.uint8)).resize((500, 375))
        grainy = (np.asarray(coarse) + rng.normal(0, 6, (375, 500, 3))).clip(0, 255).astype(np.uint8)
        Image.fromarray(grainy).save(path := folder / f"{number}.jpg", quality=90)
        samples.append(FileSample(str(path), path.name))
    return lambda count: Images(samples[number % len(samples)] for number in range(count))
