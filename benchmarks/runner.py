"""One run: learn each task, test on all classes so far, and keep a checkpoint to go on from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from pydantic_core import to_jsonable_python
from torch import Tensor

from acmap.benchmarks import metrics
from acmap.benchmarks.board import write_board
from acmap.benchmarks.jobs import Setup
from acmap.benchmarks.output import epoch_checkpoints, remove_epoch_checkpoints
from acmap.benchmarks.results import Result, TaskResult
from acmap.benchmarks.session import Session
from acmap.datasets.images import Images
from acmap.datasets.tasks import TaskData
from acmap.engine.billing import Bill
from acmap.engine.journal import rounded
from acmap.engine.packing import images_in, unpack
from acmap.engine.task import Task
from acmap.methods.base import Method, at_work, checked_scores, packed_state, restore, teach
from acmap.support.documents import NewerFormatError
from acmap.support.tensor_files import DamagedFileError, read_tensors, write_tensors
from acmap.support.terminal import log

_SCORED_AT_ONCE = 2048
_CHECKPOINT_VERSION = 3
OnTask = Callable[[int], None]  # told how many tasks are finished


@dataclass
class _SoFar:
    """What a checkpoint holds besides the method and its bill."""

    tasks: list[TaskResult] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    hardware: list[str] = field(default_factory=list)


def run(setup: Setup, session: Session, checkpoint: Path | None, on_task: OnTask) -> Result:
    tasks = session.tasks(setup)
    method = session.method(setup)
    engine_identity = session.engine(setup).identity
    so_far = _resume(checkpoint, method, engine_identity, tasks) if checkpoint and checkpoint.exists() else _SoFar()
    method.bench.epoch_checkpoints = epoch_checkpoints(checkpoint) if checkpoint else None
    environment = session.environment(setup)
    done = so_far.tasks
    so_far.hardware = list(dict.fromkeys([*so_far.hardware, environment.hardware]))
    for task in tasks[: len(done)]:
        method.bench.rows.add(Task.of(task))
    for task in tasks[len(done) :]:
        on_task(len(done))
        result, predicted = _step(method, tasks[: task.index + 1])
        done.append(result)
        cached_on = (f"cached work from {machine}" for machine in sorted(session.cache.other_machines))
        so_far.hardware = list(dict.fromkeys([*so_far.hardware, *cached_on]))
        so_far.warnings = list(dict.fromkeys([*so_far.warnings, *method.bench.journal.warnings]))
        if checkpoint and session.resources.machine.tensorboard:
            write_board(checkpoint.parents[1] / "tensorboard", setup.run, done)
        if checkpoint and len(done) < len(tasks):
            session.cache.give_way_to(partial(_save, checkpoint, method, engine_identity, so_far))
            remove_epoch_checkpoints(checkpoint)
    name_of = {place: name for task in tasks for place, name in zip(task.class_ids, task.classes, strict=False)}
    names, bill = [name_of[place] for place in sorted(name_of)], method.bench.bill
    labels = torch.cat([_labels(task) for task in tasks])
    outline, tensors = packed_state(method)
    kept_images = images_in(outline)
    return Result(
        **dict(setup.run),
        class_order=names,
        tasks=done,
        average=metrics.average([task.top1 for task in done]),
        final=done[-1].top1 or 0.0,
        forgetting=metrics.forgetting([task.per_task for task in done]),
        stored_parameters=sum(tensor.numel() for tensor in tensors.values()),
        stored_bytes=_state_bytes(method) + kept_images * 3 * setup.run.protocol["image_size"] ** 2,
        kept_images=kept_images,
        image_passes=None if bill.has_uncounted_passes else bill.passes or None,
        peak_memory_bytes=bill.peak_bytes,
        environment=environment.model_copy(update={"hardware": ", then ".join(so_far.hardware)}),
        per_class=metrics.per_class(predicted, labels, len(names)),
        confusions=metrics.confusions(predicted, labels),
        groups=metrics.by_group(predicted, labels, _training_images(method, len(names)), tasks[0].class_ids),
        warnings=so_far.warnings,
    )


def _step(method: Method, seen: list[TaskData]) -> tuple[TaskResult, Tensor]:
    """Also gives the class that each test image was taken for."""
    bench, task = method.bench, seen[-1]
    classes, started = 1 + max(place for each in seen for place in each.class_ids), bench.bill.seconds
    with bench.billing(_state_bytes(method)):
        teach(method, Task.of(task))
    learned = bench.bill.seconds
    with bench.billing(_state_bytes(method)), at_work(type(method), bench, "score", task.index):
        ranks, predicted = zip(*(_test(method, each, classes) for each in seen), strict=True)
    result = TaskResult(
        classes=len(set(bench.rows.class_ids)),
        top1=metrics.accuracy(torch.cat(ranks)),
        top5=metrics.accuracy(torch.cat(ranks), 5),
        per_task=[metrics.accuracy(each) for each in ranks],
        train_seconds=round(learned - started, 4),
        test_seconds=round(bench.bill.seconds - learned, 4),
        losses=[rounded(loss) for loss in bench.journal.losses],
        logged=bench.journal.series(),
        trained_parameters=bench.journal.trained_parameters,
    )
    return result, torch.cat(predicted)


def _labels(task: TaskData) -> Tensor:
    return torch.tensor(task.class_ids)[task.test.labels]


def _training_images(method: Method, classes: int) -> Tensor:
    rows = method.bench.rows
    return torch.tensor(rows.class_ids).bincount(torch.tensor(rows.images), minlength=classes)


def scored_sets(task: TaskData) -> list[Images]:
    return task.test.images.in_parts(_SCORED_AT_ONCE)


def _test(method: Method, task: TaskData, classes: int) -> tuple[Tensor, Tensor]:
    rows = method.bench.rows
    by_row = [checked_scores(method, part, len(rows.class_ids)) for part in scored_sets(task)]
    scores = rows.best(torch.cat(by_row or [torch.empty(0, len(rows.class_ids))]), classes)
    return metrics.ranks(scores, _labels(task)), scores.argmax(1)


def _state_bytes(method: Method) -> int:
    return sum(tensor.nbytes for tensor in packed_state(method)[1].values())


def _save(path: Path, method: Method, engine: str, so_far: _SoFar) -> None:
    outline, tensors = packed_state(method)
    about = {"version": _CHECKPOINT_VERSION, "engine": engine, "state": outline, "bill": method.bench.bill}
    write_tensors(path, tensors, to_jsonable_python(about | vars(so_far)))


def _resume(path: Path, method: Method, engine: str, tasks: list[TaskData]) -> _SoFar:
    try:
        tensors, about = read_tensors(path)
    except DamagedFileError as error:
        log.warning("%s; starting the run again.", error)
        return _SoFar()
    if about.get("version", 1) > _CHECKPOINT_VERSION:
        raise NewerFormatError(f"The checkpoint {path} has a newer format. Upgrade acmap, or remove it.")
    if about["engine"] != engine:
        log.warning("The checkpoint %s was made in another precision; starting the run again.", path)
        return _SoFar()
    state = unpack(about["state"], tensors, (sample for task in tasks for sample in task.train.images.samples))
    if not state:  # A method that remembers nothing cannot be restored, but it can be taught again.
        return _SoFar()
    restore(method, state)
    method.bench.bill = Bill(**about["bill"])
    return _SoFar([TaskResult(**task) for task in about["tasks"]], about.get("warnings", []), about.get("hardware", []))
