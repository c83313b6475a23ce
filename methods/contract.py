"""The contract that every method must keep, checked on a tiny random ViT and generated images."""

import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from acmap.datasets.images import FileSample, Images, Sample
from acmap.datasets.tasks import Labelled
from acmap.engine.cache import Cache
from acmap.engine.seeds import seeded_globals
from acmap.engine.settings import Encoding, Machine, take
from acmap.engine.task import Task
from acmap.engine.torch_engine import Engine
from acmap.engine.workbench import Workbench
from acmap.methods.base import Method, checked_scores, create, teach
from acmap.methods.registry import check_keys, find_method
from acmap.methods.state import pack, unpack
from acmap.support.errors import describe

_TASK_SIZES = (3, 2, 1, 2)
_SMALL = {"epochs": 2, "batch_size": 8, "rank": 4, "min_crop_area": 0.7, "projection": 200}


def check_method(method: str | type[Method], settings: Mapping[str, Any] | None = None) -> None:
    """Raise AssertionError, saying what is wrong, unless the method keeps the contract.

    `method` is a class, a name, or "FILE.py:ClassName".
    """
    kind = method
    if isinstance(kind, str):
        check_keys(settings or {}, [found := find_method(kind)], [])
        kind = found.kind
    chosen, engine = take(kind.Settings, {**_SMALL, **(settings or {})}), _tiny_engine()
    with tempfile.TemporaryDirectory(prefix="acmap-") as scratch:
        try:
            _check(lambda: create(kind, chosen, Workbench(engine, Cache(), seed=0)), Path(scratch))
        except AssertionError:
            raise
        except Exception as error:
            raise AssertionError(describe(error)) from error


def _check(new: Callable[[], Method], folder: Path) -> None:
    test = Labelled.from_classes([_pictures(folder, label, "test") for label in range(sum(_TASK_SIZES))])
    method, twin, restored, classes = new(), new(), new(), 0
    for index, size in enumerate(_TASK_SIZES):
        train = Labelled.from_classes([_pictures(folder, label, "train") for label in range(classes, classes + size)])
        task, classes = Task(index, size, train.images, torch.tensor(train.labels)), classes + size
        for each in (method, twin, restored):
            teach(each, task)
        scores = checked_scores(method, test.images, classes)
        _require_same(scores, method, test.images, "Scoring twice gives different scores.")
        _require_same(scores, twin, test.images, "Two runs with one seed give different scores.")
        _require_same(scores, restored, test.images, "Learning on from a stored state differs. Is all in `remembers`?")
        restored = _through_storage(restored, new())
        _require_same(scores, restored, test.images, "A restored method scores differently. Is all in `remembers`?")
    _require_same(scores, method, method.bench.decode(test.images), "Decoded images score differently from files.")
    _require_same(
        scores[3:5], method, test.images[[3, 4]], "An image's scores depend on the others in its batch.", 1e-3
    )
    if (scores.argmax(1) == torch.tensor(test.labels)).float().mean() < 2 / classes:
        raise AssertionError("It is near chance on easy images. Are the columns the classes in the order learned?")


def _require_same(
    expected: Tensor, method: Method, images: Images | Tensor, complaint: str, tolerance: float = 1e-5
) -> None:
    try:
        found = checked_scores(method, images, expected.shape[1])
    except Exception as error:
        raise AssertionError(f"{complaint} ({describe(error)})") from error
    scale = float(expected.nan_to_num(posinf=0, neginf=0).abs().max())
    if not torch.allclose(found, expected, rtol=0, atol=tolerance * scale):
        raise AssertionError(complaint)


def _through_storage(method: Method, blank: Method) -> Method:
    outline, tensors = pack(method.state())
    blank.load_state(unpack(json.loads(json.dumps(outline)), {name: each.clone() for name, each in tensors.items()}))
    return blank


def _tiny_engine() -> Engine:
    with seeded_globals(0):
        vit = VisionTransformer(img_size=16, patch_size=4, embed_dim=24, depth=2, num_heads=3, num_classes=0)
        for parameter in vit.parameters():
            if parameter.dim() == 2:
                torch.nn.init.normal_(parameter, std=0.15)
    return Engine(vit, "contract", Encoding(image_size=16, crop_ratio=1, normalize=False), Machine(device="cpu"))


def _pictures(folder: Path, label: int, split: str) -> list[Sample]:
    """One corner of the colour cube for each class, with a little noise."""
    colour = np.array([40 + 170 * (label >> bit & 1) for bit in range(3)])
    noise = np.random.default_rng([label, len(split)]).normal(0, 10, (6, 16, 16, 3))
    samples: list[Sample] = []
    for number, pixels in enumerate((colour + noise).clip(0, 255).astype(np.uint8)):
        path = folder / f"{split}-{label}-{number}.png"
        Image.fromarray(pixels).save(path)
        samples.append(FileSample(str(path), path.name))
    return samples
