"""The contract that every method must keep, checked on a tiny random ViT and generated images."""

import json
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from traceback import walk_tb
from typing import Any

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from acmap.datasets.images import FileSample, Images, Sample
from acmap.datasets.tasks import Labelled
from acmap.engine.cache import Cache
from acmap.engine.packing import unpack
from acmap.engine.seeds import seeded_globals
from acmap.engine.settings import Encoding, Machine
from acmap.engine.task import Task
from acmap.engine.torch_engine import Engine
from acmap.engine.workbench import ONE_CLASS, Workbench
from acmap.methods.base import Method, checked_scores, create, packed_state, restore, teach
from acmap.methods.registry import find_method, source_of
from acmap.methods.settings import Recipient, SettingsRouter
from acmap.support.arguments import checked_arguments
from acmap.support.documents import take
from acmap.support.errors import describe
from acmap.support.tensor_files import without_sharing
from acmap.support.terminal import log

_TASK_SIZES = (3, 2, 1, 2)
_WIDTH, _DEPTHS = 24, (2, 12)  # The deeper is for a method that raises on the other, as one that names its blocks does.
_SMALL = {"epochs": 2, "batch_size": 8, "rank": 4, "min_crop_area": 0.7, "projection": 200}


@checked_arguments
def check_method(method: str | type[Method], settings: Mapping[str, Any] | None = None) -> None:
    """Raise AssertionError, saying what is wrong, unless the method keeps the contract.

    `method` is a class, a name, or "FILE.py:ClassName".
    """
    found = find_method(source_of(method))
    router = SettingsRouter([recipient := Recipient(found)], [])
    router.check(settings or {})
    given = router.route(settings or {}, recipient).own
    brief = take(found.kind.Settings, {**_SMALL, **given})
    # Two epochs, or a rate that was set for long tasks, are too little for some methods to learn anything.
    efforts = [{"epochs": 40}, {"epochs": 40, "lr": 10 * getattr(brief, "lr", 0)}]
    thorough = [take(found.kind.Settings, {**_SMALL, **effort, **given}) for effort in efforts]

    def learns(engine: Engine, tasks: list[Task], test: Labelled) -> bool:
        def new(chosen: Any) -> Method:
            return create(found.kind, chosen, _Bench(engine, Cache(), 0, len(_TASK_SIZES)))

        if _knows(_check(partial(new, brief), tasks, test), test):
            return True
        return any(_knows(_taught(new(settings), tasks), test) for settings in thorough)

    with tempfile.TemporaryDirectory(prefix="acmap-") as scratch:
        data = _made_up_data(Path(scratch))
        for depth in _DEPTHS:
            try:
                if learns(_tiny_engine(depth), *data):
                    return
            except AssertionError:
                raise
            except (Exception, SystemExit) as error:
                if depth == _DEPTHS[-1]:
                    raise AssertionError(_crash(error, found.kind)) from error
            else:
                break
    raise AssertionError("It is near chance on easy images. Are the columns the classes in the order learned?")


class _Bench(Workbench):
    def warn(self, message: str) -> None:
        if message != ONE_CLASS:  # That task is the check's own.
            super().warn(message)


def _crash(error: BaseException, kind: type[Method]) -> str:
    own = [each for each in walk_tb(error.__traceback__) if each[0].f_globals.get("__name__") == kind.__module__]
    where = "".join(f", at {frame.f_code.co_filename}:{line}" for frame, line in own[-1:])
    return f"{describe(error)} (on a ViT of width {_WIDTH} at 16 px{where})"


def _check(new: Callable[[], Method], tasks: list[Task], test: Labelled) -> Method:
    method, twin, restored, classes = new(), new(), new(), 0
    for task in tasks:
        classes += task.classes
        with method.bench.billing(0):
            teach(method, task)
            before = _copied_state(method)
            scores = checked_scores(method, test.images, classes)
        for each in (twin, restored):
            teach(each, task)
        _require_same(scores, method, test.images, "Scoring twice gives different scores.")
        if _copied_state(method) != before:
            raise AssertionError("Scoring changes what it remembers, so it learns from test images.")
        _require_same(scores, twin, test.images, "Two runs with one seed give different scores.")
        _require_same(scores, restored, test.images, "Learning on from a stored state differs. Is all in `remembers`?")
        restored = _through_storage(restored, new)
        _require_same(scores, restored, test.images, "A restored method scores differently. Is all in `remembers`?")
    _require_same(scores, method, method.bench.decode(test.images), "Decoded images score differently from files.")
    by_batch = "An image's scores depend on the others in its batch."
    for rows in ([3, 4], [len(test.labels) - 1]):
        _require_same(scores[rows], method, test.images[rows], by_batch, 1e-3)
    if method.bench.bill.has_uncounted_passes:
        log.warning("It runs a network of its own, so its passes will show as unknown. Use bench.fit and bench.encode.")
    return method


def _taught(method: Method, tasks: list[Task]) -> Method:
    for task in tasks:
        teach(method, task)
    return method


def _knows(method: Method, test: Labelled) -> bool:
    """Among all classes, or, since a method may forget, among those of each image's own task."""
    labels, task_of = torch.tensor(test.labels), torch.repeat_interleave(torch.tensor(_TASK_SIZES))
    scores = checked_scores(method, test.images, len(task_of))
    within_task = scores.masked_fill(task_of[labels, None] != task_of, -torch.inf)
    overall, within = ((each.argmax(1) == labels).float().mean() for each in (scores, within_task))
    return bool(overall >= 2 / len(task_of) or within >= 0.85)


def _made_up_data(folder: Path) -> tuple[list[Task], Labelled]:
    tasks, first = [], 0
    for index, size in enumerate(_TASK_SIZES):
        train = Labelled.from_classes([_pictures(folder, label, "train") for label in range(first, first + size)])
        tasks.append(Task(index, size, train.images, torch.tensor(train.labels)))
        first += size
    return tasks, Labelled.from_classes([_pictures(folder, label, "test") for label in range(first)])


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


def _copied_state(method: Method) -> tuple[str, bytes]:
    outline, tensors = packed_state(method)
    return json.dumps(outline), safetensors.torch.save(without_sharing(tensors))


def _through_storage(method: Method, new: Callable[[], Method]) -> Method:
    outline, tensors = _copied_state(method)
    restore(blank := new(), unpack(json.loads(outline), safetensors.torch.load(tensors)))
    blank.bench.rows = method.bench.rows
    return blank


def _tiny_engine(depth: int) -> Engine:
    with seeded_globals(0):
        vit = VisionTransformer(img_size=16, patch_size=4, embed_dim=_WIDTH, depth=depth, num_heads=3, num_classes=0)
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
