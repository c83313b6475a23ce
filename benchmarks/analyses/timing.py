"""Inference time: every method at every task count, interleaved, over the same decoded images."""

import copy
import time

import torch
from torch import Tensor

from acmap.benchmarks.analyses.options import TimingOptions
from acmap.benchmarks.jobs import Item, Setup
from acmap.benchmarks.results import Timed, Timing
from acmap.benchmarks.session import Session
from acmap.datasets.images import Images
from acmap.datasets.sampling import fixed_partition
from acmap.engine.devices import synchronise
from acmap.engine.protocol import Backend
from acmap.engine.task import Task
from acmap.methods.base import Method, teach
from acmap.methods.registry import find_method
from acmap.support.errors import describe
from acmap.support.user_code import code_of


def measure_timing(item: Item, session: Session) -> Timing:
    options = TimingOptions(**item.options)
    counts = options.tasks
    every_test_image = [sample for task in session.tasks(item.setups[0]) for sample in task.test.images.samples]
    images = Images(fixed_partition(every_test_image, options.images)[0])
    pixels: dict[str, Tensor] = {}
    contenders: list[tuple[Timed, list[Method], Backend]] = []
    failures = []
    for setup in item.setups:
        engine = session.engine(setup)
        if engine.identity not in pixels:
            pixels[engine.identity] = engine.decode(images)
        try:
            snapshots = _snapshots(setup, session, counts)
            for method in snapshots:
                _time(method, pixels[engine.identity])  # Warm up.
        except Exception as error:
            if find_method(setup.method_source).is_built_in or (setup is item.setups[-1] and not contenders):
                raise
            failures.append(f"{setup.run.label}: {describe(error)}")  # A user's method must not cost the others theirs.
        else:
            contenders.append((Timed.model_construct(run=setup.run, seconds=[[] for _ in counts]), snapshots, engine))
    for _ in range(options.repeats):
        for timed, snapshots, engine in contenders:
            for seconds, method in zip(timed.seconds, snapshots, strict=True):
                seconds.append(_time(method, pixels[engine.identity]))
    return Timing(task_counts=counts, images=len(images), methods=[each[0] for each in contenders], failures=failures)


def _snapshots(setup: Setup, session: Session, counts: list[int]) -> list[Method]:
    """The method as it is after each count of tasks."""
    method, snapshots = session.method(setup, to_time=True), []
    for task in session.tasks(setup)[: counts[-1]]:
        teach(method, Task.of(task))
        if task.index + 1 in counts:
            snapshots.append(_snapshot(method))
    return snapshots


def _snapshot(method: Method) -> Method:
    bench = copy.copy(method.bench)
    bench.rows = copy.deepcopy(bench.rows)  # Later tasks add to the original's.
    return copy.deepcopy(method, {id(method.bench): bench})


@torch.no_grad()
def _time(method: Method, pixels: Tensor) -> float:
    """Decoded pixels bypass the cache."""
    with code_of(type(method)):
        synchronise(method.bench.device)
        started = time.perf_counter()
        method.score(pixels)
        synchronise(method.bench.device)
        return time.perf_counter() - started
