"""Inference time: every method at every task count, interleaved, over the same decoded images."""

import copy
import time

import torch
from torch import Tensor

from acmap.benchmarks.jobs import Item
from acmap.benchmarks.results import Timed, Timing
from acmap.benchmarks.workshop import Workshop
from acmap.datasets.images import Images
from acmap.datasets.sampling import fixed_partition
from acmap.methods.base import Method, Task, teach


def measure_timing(item: Item, workshop: Workshop) -> Timing:
    counts = item.options["tasks"]
    every_test_image = [sample for task in workshop.tasks(item.setups[0]) for sample in task.test.images.samples]
    images = Images(fixed_partition(every_test_image, item.options["images"])[0])
    pixels: dict[str, Tensor] = {}
    contenders: dict[tuple[int, int], tuple[Method, Tensor]] = {}
    for row, setup in enumerate(item.setups):
        method, engine = workshop.method(setup), workshop.engine(setup)
        if engine.identity not in pixels:
            pixels[engine.identity] = engine.decode(images)
        for task in workshop.tasks(setup)[: counts[-1]]:
            teach(method, Task.of(task))
            if task.index + 1 in counts:
                snapshot = copy.deepcopy(method, {id(method.bench): method.bench})
                contenders[row, task.index + 1] = snapshot, pixels[engine.identity]
    seconds: dict[tuple[int, int], list[float]] = {key: [] for key in contenders}
    for _ in range(1 + item.options["repeats"]):  # The first round warms up.
        for key, contender in contenders.items():
            seconds[key].append(_time(*contender))
    methods = [
        Timed(run=setup.run, seconds=[seconds[row, count][1:] for count in counts])
        for row, setup in enumerate(item.setups)
    ]
    return Timing(task_counts=counts, images=len(images), methods=methods)


@torch.no_grad()
def _time(method: Method, pixels: Tensor) -> float:
    """Decoded pixels bypass the cache."""
    _synchronise()
    started = time.perf_counter()
    method.score(pixels)
    _synchronise()
    return time.perf_counter() - started


def _synchronise() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    elif torch.backends.mps.is_available():
        torch.mps.synchronize()
