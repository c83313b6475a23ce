"""Doing items and storing their results. As a program, it is the process that a supervisor starts."""

import faulthandler
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from filelock import Timeout

from acmap.benchmarks.analyses.drift import measure_drift
from acmap.benchmarks.analyses.landscape import measure_landscape
from acmap.benchmarks.analyses.timing import measure_timing
from acmap.benchmarks.execution.supervisor import START_ANOTHER
from acmap.benchmarks.jobs import Item, Job, Progress
from acmap.benchmarks.output import Folder
from acmap.benchmarks.results import Analysis, Drift, Landscape, Result, Timing
from acmap.benchmarks.runner import OnTask, run
from acmap.benchmarks.session import Session
from acmap.engine.devices import allocated_cpus
from acmap.support.documents import read_stored, write_stored
from acmap.support.errors import describe
from acmap.support.terminal import show_messages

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


def attempt(folder: Folder, job: str, item: Item, session: Session, on_task: OnTask | None = None) -> bool:
    """Leave a result or a record of the failure, and say whether it failed just now. The caller holds its lock."""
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
        result = compute(item, session, folder.checkpoint_path(item), note)
        note(item.setups[0].tasks)
        write_stored(folder.result_path(item), result)
        folder.checkpoint_path(item).unlink(missing_ok=True)
        folder.log_path(item).unlink(missing_ok=True)
        folder.note(item, progress.model_copy(update={"state": "done"}))
    except (Exception, SystemExit) as error:  # One failed run must not stop the others.
        progress.spent_passes += session.take_spent_passes()
        return folder.fail(item, progress, describe(error), traceback.format_exc())
    return False


def _work_through(folder: Folder, job: Job, session: Session) -> None:
    """Items that another sweep is doing come last, and are then waited for."""
    for wait in (False, True):
        for item in job.items:
            try:
                with folder.lock(item.id).acquire(blocking=wait):
                    failed = attempt(folder, job.id, item, session)
            except Timeout:
                continue
            # A CUDA error or a dead loader process would fail every later run too.
            machine = session.resources.machine
            if failed and (machine.workers or any(e.device.type != "cpu" for e in session.engines.values())):
                os._exit(START_ANOTHER)


def _exit_with_supervisor() -> None:
    """The supervisor holds the other end of standard input, so even its SIGKILL leaves no orphan."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def main(out: str, device: str, loaders: str, *job_ids: str) -> None:
    _exit_with_supervisor()
    faulthandler.enable()
    show_messages()
    torch.set_num_threads(min(torch.get_num_threads(), allocated_cpus()))
    folder, session = Folder(Path(out)), None
    for job_id in job_ids:
        with suppress(Timeout), folder.lock(job_id).acquire(blocking=False):  # Or another worker has the job.
            job = read_stored(Job, folder.job_path(job_id))
            if session is None:
                changes = {"device": device, "workers": int(loaders) if loaders else job.resources.machine.workers}
                machine = job.resources.machine.model_copy(update=changes)
                session = Session(job.resources.model_copy(update={"machine": machine}))
            _work_through(folder, job, session)


if __name__ == "__main__":
    main(*sys.argv[1:])
