"""Where each run of a folder stands, from its files and the queue. Needs no torch."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from acmap.benchmarks.execution.slurm.squeue import Queued, SlurmError, call, queued_jobs
from acmap.benchmarks.jobs import Item, Job
from acmap.benchmarks.output import Folder
from acmap.support.terminal import say_once

State = Literal["done", "running", "waiting", "failed", "lost", "unknown"]
UNKNOWN = Queued("UNKNOWN", "SLURM does not answer")
_GONE = Queued("CANCELLED", "")
_BY_PRECEDENCE: tuple[State, ...] = ("done", "running", "failed", "waiting", "unknown", "lost")


@dataclass(frozen=True)
class RunStatus:
    item: Item
    state: State
    detail: str = ""
    log: Path | None = None
    share_done: float = 0
    error: BaseException | None = None  # of a run in this process

    def __str__(self) -> str:
        detail = f": {self.detail}" if self.detail else ""
        log = f" (log: {self.log})" if self.log else ""
        return f"{self.state:<8} {self.item.title}{detail}{log}"


@dataclass
class Outcome:
    jobs: list[Job] = field(default_factory=list)  # those that this sweep started
    unfinished: list[RunStatus] = field(default_factory=list)

    def spent_passes(self, folder: Folder, *, analyses: bool) -> int:
        notes = [(job, folder.progress(i)) for job in self.jobs for i in job.items if (i.kind != "run") == analyses]
        return sum(progress.spent_passes for job, progress in notes if progress and progress.job == job.id)


def job_states(folder: Folder, jobs: list[Job]) -> dict[str, Queued]:
    """By our own job id. A local job lives while its sweep holds a lock."""
    try:
        queue = queued_jobs({job.slurm_name for job in jobs if job.slurm_name and folder.owns(job)})
    except SlurmError as error:
        say_once(logging.WARNING, str(error))
        queue = None
    held = {sweep for sweep in {job.sweep for job in jobs} if folder.is_locked(sweep)}

    def state(job: Job) -> Queued:
        if not folder.owns(job):
            return _GONE
        if job.slurm_id is None:
            return Queued("RUNNING", "") if job.sweep in held else _GONE
        return UNKNOWN if queue is None else queue.get(job.slurm_id, _GONE)

    return {job.id: state(job) for job in jobs}


def statuses(folder: Folder, jobs: list[Job], states: dict[str, Queued] | None = None) -> list[RunStatus]:
    # The queue is read before the files: a job that ends in between has left its results.
    states = job_states(folder, jobs) if states is None else states
    best: dict[str, RunStatus] = {}
    for job in jobs:
        for item in job.items:
            found = _status(folder, job, states[job.id], item)
            best[item.id] = min(best.get(item.id, found), found, key=lambda each: _BY_PRECEDENCE.index(each.state))
    return list(best.values())


def current_statuses(folder: Folder) -> list[RunStatus]:
    """All of the folder's, less the failures that a later run has made good."""
    planned = statuses(folder, folder.jobs())
    stale = folder.superseded(each.item for each in planned if each.state in ("failed", "lost"))
    return [each for each in planned if each.item.id not in stale]


def _status(folder: Folder, job: Job, queued: Queued, item: Item) -> RunStatus:
    progress = folder.progress(item)
    if folder.is_finished(item):
        return RunStatus(item, "done", share_done=1)
    tasks, done = item.setups[0].tasks, progress.tasks_done if progress else 0
    own = progress.state if progress and progress.job == job.id else None
    if progress and own == "failed" and queued.state != "PENDING":  # A requeued job tries it again.
        return RunStatus(item, "failed", progress.cause, folder.log_path(item), 1)
    if queued == UNKNOWN:
        return RunStatus(item, "unknown", queued.reason, share_done=done / tasks)
    if not queued.alive:
        ending = "its job is gone" if queued == _GONE else f"its job ended as {queued.state}"
        output = folder.logs / "slurm" / f"{job.slurm_id}_0_log.err"
        return RunStatus(
            item, "lost", f"{ending}; {done} of {tasks} tasks kept", output if output.exists() else None, 1
        )
    if own == "running" and queued.state == "RUNNING":
        detail = f"task {min(done + 1, tasks)} of {tasks}" if item.kind == "run" else ""
        return RunStatus(item, "running", detail, share_done=done / tasks)
    return RunStatus(item, "waiting", "" if queued.reason == "None" else queued.reason, share_done=done / tasks)


def cancel(folder: Folder) -> int:
    """Stop the folder's jobs, and return how many were alive. Results and checkpoints stay."""
    jobs = folder.jobs()
    states = job_states(folder, jobs)
    alive = [job for job in jobs if states[job.id].alive]
    for sweep in {job.sweep for job in alive}:
        folder.cancel_path(sweep).touch()
    for name in {job.slurm_name for job in alive if job.slurm_name}:
        call("scancel", f"--name={name}-report")  # First, or the end of the others would start it.
        call("scancel", f"--name={name}")
    return len(alive)
