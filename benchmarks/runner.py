"""One run: learn each task, test on all classes so far, and keep a checkpoint to go on from."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from acmap.benchmarks import metrics
from acmap.benchmarks.jobs import Setup
from acmap.benchmarks.results import Result, TaskResult
from acmap.benchmarks.session import Session
from acmap.datasets.tasks import TaskData
from acmap.engine.seeds import derive_seed, seeded_globals
from acmap.engine.task import Task
from acmap.engine.workbench import Bill
from acmap.methods.base import Method, checked_scores, teach
from acmap.methods.state import pack, stored_bytes, stored_numbers, unpack
from acmap.support.tensor_files import DamagedFileError, read_tensors, write_tensors
from acmap.support.terminal import log

_SCORED_AT_ONCE = 2048
OnTask = Callable[[int], None]  # told how many tasks are finished


def run(setup: Setup, session: Session, checkpoint: Path | None, on_task: OnTask) -> Result:
    tasks, method, engine = session.tasks(setup), session.method(setup), session.engine(setup).identity
    done = _resume(checkpoint, method, engine) if checkpoint and checkpoint.exists() else []
    for task in tasks[len(done) :]:
        on_task(len(done))
        done.append(_step(method, tasks[: task.index + 1]))
        if checkpoint and len(done) < len(tasks):
            _save(checkpoint, method, engine, done)
    return Result(
        **dict(setup.run),
        class_order=[name for task in tasks for name in task.classes],
        tasks=done,
        average=metrics.average([task.top1 for task in done]),
        final=done[-1].top1 or 0.0,
        forgetting=metrics.forgetting([task.per_task for task in done]),
        stored_parameters=stored_numbers(method.state()),
        image_passes=method.bench.bill.passes,
        peak_memory_bytes=method.bench.bill.peak_bytes,
        environment=session.environment(setup),
    )


def _step(method: Method, seen: list[TaskData]) -> TaskResult:
    bench, task = method.bench, seen[-1]
    classes, started = task.first_class + len(task.classes), bench.bill.seconds
    with bench.billing(stored_bytes(method.state())):
        teach(method, Task.of(task))
    learned = bench.bill.seconds
    with bench.billing(stored_bytes(method.state())), seeded_globals(derive_seed(bench.seed, "score", task.index)):
        ranks = [_test(method, each, classes) for each in seen]
    return TaskResult(
        classes=classes,
        top1=metrics.accuracy(torch.cat(ranks)),
        top5=metrics.accuracy(torch.cat(ranks), 5),
        per_task=[metrics.accuracy(each) for each in ranks],
        train_seconds=round(learned - started, 4),
        test_seconds=round(bench.bill.seconds - learned, 4),
    )


def _test(method: Method, task: TaskData, classes: int) -> Tensor:
    """A task's images are always asked for in the same sets, so the cache knows them under an unchanged adapter."""
    labels, ranks = torch.tensor(task.test.labels) + task.first_class, [torch.empty(0, dtype=torch.long)]
    for start in range(0, len(labels), _SCORED_AT_ONCE):
        rows = range(start, min(start + _SCORED_AT_ONCE, len(labels)))
        ranks.append(metrics.ranks(checked_scores(method, task.test.images[rows], classes), labels[start : rows.stop]))
    return torch.cat(ranks)


def _save(path: Path, method: Method, engine: str, done: list[TaskResult]) -> None:
    outline, tensors = pack(method.state())
    bill, tasks = method.bench.bill.model_dump(mode="json"), [task.model_dump() for task in done]
    write_tensors(path, tensors, {"engine": engine, "state": outline, "bill": bill, "tasks": tasks})


def _resume(path: Path, method: Method, engine: str) -> list[TaskResult]:
    try:
        tensors, about = read_tensors(path)
    except DamagedFileError as error:
        log.warning("%s; starting the run again.", error)
        return []
    if about["engine"] != engine:
        log.warning("The checkpoint %s was made in another precision; starting the run again.", path)
        return []
    state = unpack(about["state"], tensors)
    if not state:  # A method that remembers nothing cannot be restored, but it can be taught again.
        return []
    method.load_state(state)
    method.bench.bill = Bill(**about["bill"])
    return [TaskResult(**task) for task in about["tasks"]]
