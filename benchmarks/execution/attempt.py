"""Doing one item, and leaving its result or a record of its failure."""

import os
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

from acmap.benchmarks.analyses.drift import measure_drift
from acmap.benchmarks.analyses.landscape import measure_landscape
from acmap.benchmarks.analyses.timing import measure_timing
from acmap.benchmarks.jobs import Item, Progress
from acmap.benchmarks.output import Folder
from acmap.benchmarks.results import Analysis, Drift, Landscape, Result, Timing
from acmap.benchmarks.runner import OnTask, run
from acmap.benchmarks.session import Session
from acmap.engine.devices import blames_the_device
from acmap.support.documents import write_stored
from acmap.support.errors import DeviceError, describe

_ANALYSES: dict[str, Callable[[Item, Session], Timing | Landscape | Drift]] = {
    "timing": measure_timing,
    "landscape": measure_landscape,
    "drift": measure_drift,
}


def compute(item: Item, session: Session, checkpoint: Path | None, on_task: OnTask) -> Result | Analysis:
    if item.kind == "run":
        return run(item.setups[0], session, checkpoint, on_task)
    findings = _ANALYSES[item.kind](item, session)
    return Analysis(id=item.id, run=item.run, findings=findings, environment=session.environment(item.setups[0]))


def attempt(
    folder: Folder,
    job: str,
    item: Item,
    session: Session,
    on_task: OnTask | None = None,
    on_error: Callable[[BaseException], object] | None = None,
) -> bool:
    """Says whether it failed just now. The caller holds the item's lock."""
    if folder.is_finished(item):
        return False
    before = folder.progress(item)
    progress = Progress(job=job, worker=os.getpid())
    if before and before.job == job:
        if before.state == "failed":
            return False
        progress.spent_passes = before.spent_passes

    def note(tasks_done: int) -> None:
        progress.tasks_done = tasks_done
        progress.spent_passes += session.take_spent_passes()
        folder.note(item, progress)
        if on_task:
            on_task(tasks_done)

    try:
        note(before.tasks_done if before else 0)
        folder.sweep_up(item)
        session.fresh_since = item.run.planned_at if item.forced else 0.0
        result = compute(item, session, folder.checkpoint_path(item), note)
        note(item.setups[0].tasks)
        session.cache.give_way_to(partial(write_stored, folder.result_path(item), result))
        folder.remove_checkpoints(item)
        folder.log_path(item).unlink(missing_ok=True)
        folder.note(item, progress.model_copy(update={"state": "done"}))
    except (Exception, SystemExit) as error:  # One failed run must not stop the others.
        progress.spent_passes += session.take_spent_passes()
        if blames_the_device(error):  # It is no fault of the run, which another device may finish.
            folder.note(item, progress.model_copy(update={"cause": describe(error)}))
            raise DeviceError(describe(error)) from error
        if on_error:
            on_error(error)
        return folder.fail(item, progress, describe(error), traceback.format_exc())
    return False
