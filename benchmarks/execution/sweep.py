"""Carrying out a plan: what is finished or queued is left alone, and the rest runs here or on SLURM."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime

import torch

from acmap.benchmarks.estimate import estimate
from acmap.benchmarks.execution.progress import following
from acmap.benchmarks.execution.slurm.cluster import Cluster
from acmap.benchmarks.execution.slurm.squeue import Queued, SlurmError
from acmap.benchmarks.execution.status import UNKNOWN, Standing, job_states, standings
from acmap.benchmarks.execution.supervisor import Seat, supervise
from acmap.benchmarks.execution.worker import attempt
from acmap.benchmarks.jobs import Item, Job
from acmap.benchmarks.output import Folder
from acmap.benchmarks.plan import Plan
from acmap.benchmarks.results import Result
from acmap.benchmarks.session import Session
from acmap.engine import devices
from acmap.engine.settings import Encoding, take
from acmap.support.documents import read_stored, write_stored
from acmap.support.terminal import log, progress_bars

_LOCAL_POLL_SECONDS, _SLURM_POLL_SECONDS = 1, 5


@dataclass
class Outcome:
    jobs: list[Job] = field(default_factory=list)  # those that this sweep started
    unfinished: list[Standing] = field(default_factory=list)

    def spent_passes(self, folder: Folder, *, analyses: bool) -> int:
        notes = [(job, folder.progress(i)) for job in self.jobs for i in job.items if (i.kind != "run") == analyses]
        return sum(progress.spent_passes for job, progress in notes if progress and progress.job == job.id)


def run_here(plan: Plan, folder: Folder) -> Result | Standing:
    """A plan of one run, in this process."""
    [item] = plan.items
    if _unfinished(plan, folder, relabel=False):
        session = Session(plan.resources, plan.inputs.datasets)
        session.engine(item.setups[0])  # A bad backbone or device is the user's mistake, not a failed run.
        with folder.lock(item.id), progress_bars() as bars:
            bar = bars.add_task(item.title, total=item.setups[0].tasks)
            attempt(folder, uuid.uuid4().hex, item, session, lambda done: bars.update(bar, completed=done))
    if folder.is_finished(item):
        return read_stored(Result, folder.result_path(item))
    progress = folder.progress(item)
    return Standing(item, "failed", (progress and progress.cause) or "Is the disk full?", folder.log_path(item))


def sweep_locally(plan: Plan, folder: Folder) -> Outcome:
    if not (todo := _unfinished(plan, folder)):
        return Outcome()
    seats = _seats(plan)
    _prepare(plan, todo)
    with _new_sweep(folder) as sweep:
        with folder.lock("plan"):
            earlier = folder.jobs()
            jobs = _record(plan, todo, folder, sweep, earlier, job_states(folder, earlier))
        log.info("Starting %d run(s) and analyses on %s.", len(todo), ", ".join(seat.device for seat in seats))
        with following(folder, jobs, _LOCAL_POLL_SECONDS) as tick:
            supervise(folder, jobs, seats, tick)
    return Outcome(jobs, [each for each in standings(folder, jobs) if each.state != "done"])


def sweep_on_slurm(plan: Plan, folder: Folder, cluster: Cluster, *, wait: bool, report: bool) -> Outcome:
    from acmap.benchmarks.execution.slurm.submit import (
        submit,
        submit_report,  # A local sweep has no need of submitit.
    )

    if not (todo := _unfinished(plan, folder)):
        return Outcome()
    _prepare(plan, todo)
    wanted = {item.id for item in todo}
    with _new_sweep(folder) as sweep, folder.lock("plan"):
        earlier = folder.jobs()
        states = job_states(folder, earlier)
        if UNKNOWN in states.values():
            raise SlurmError("Cannot tell what is queued already, so nothing was submitted. Try again later.")
        alive = [job for job in earlier if states[job.id].alive and not folder.cancel_path(job.sweep).exists()]
        taken = {each.item.id for each in standings(folder, alive, states) if each.state != "failed"}
        jobs = _record(plan, [item for item in todo if item.id not in taken], folder, sweep, earlier, states)
        if taken & wanted:
            log.info("%d run(s) and analyses are queued or running already.", len(taken & wanted))
        if jobs:
            submit(folder, jobs, cluster)
            if report:
                submit_report(folder, [*alive, *jobs], cluster)
    watched = [job.model_copy(update={"items": [i for i in job.items if i.id in wanted]}) for job in (*alive, *jobs)]
    watched = [job for job in watched if job.items]
    if wait and watched:
        with following(folder, watched, _SLURM_POLL_SECONDS) as still_at_work:
            while still_at_work():
                time.sleep(0.5)
    return Outcome(jobs, [each for each in standings(folder, watched) if each.state != "done"])


def _unfinished(plan: Plan, folder: Folder, *, relabel: bool = True) -> list[Item]:
    folder.create()
    todo = []
    for item in plan.items:
        if not folder.is_finished(item):
            todo.append(item)
        elif item.kind == "run" and relabel:  # A new label needs no new run.
            result = read_stored(Result, folder.result_path(item))
            if result.label != item.run.label:
                write_stored(folder.result_path(item), result.model_copy(update={"label": item.run.label}))
    if finished := len(plan.items) - len(todo):
        log.info("%d of %d run(s) and analyses are finished already.", finished, len(plan.items))
    return todo


def _prepare(plan: Plan, todo: list[Item]) -> None:
    """Find out now, and not on a node, whether the backbone loads; and weigh the items for the progress bar."""
    from acmap.engine.backbone.build import build_backbone  # timm and peft take seconds to import.

    for size in {take(Encoding, setup.run.protocol).image_size for item in todo for setup in item.setups}:
        build_backbone(plan.inputs.weights, size)
    passes = estimate(plan, todo).passes
    typical = max(1, sum(passes.values()) // max(1, len(passes)))
    for item in todo:
        item.weight = passes.get(item.id, typical) + typical / 20


def _seats(plan: Plan) -> list[Seat]:
    machine = plan.resources.machine
    device, gpus = devices.choose_device(machine.device), torch.cuda.device_count()
    if device.type != "cuda" or device.index is not None:
        return [Seat(str(device))]
    loaders = devices.loader_workers(device, sharing=gpus) if machine.workers is None else machine.workers
    return [Seat(f"cuda:{index}", loaders) for index in range(gpus)]


@contextmanager
def _new_sweep(folder: Folder) -> Iterator[str]:
    sweep = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{uuid.uuid4().hex[:6]}"  # Plan files sort by age.
    with folder.lock(sweep):
        yield sweep


def _record(
    plan: Plan, todo: list[Item], folder: Folder, sweep: str, earlier: list[Job], states: dict[str, Queued]
) -> list[Job]:
    """Write the new jobs down. Ended ones keep only what is still missing and was not planned anew under its name."""
    chosen, titles = {item.id for item in todo}, {item.title for item in plan.items}
    groups = [items for group in plan.groups if (items := [item for item in group if item.id in chosen])]
    jobs = [
        Job(id=f"{sweep}-{number:05}", sweep=sweep, items=items, resources=plan.resources)
        for number, items in enumerate(groups)
    ]
    for job in jobs:
        folder.save(job)
    for job in earlier:
        if not states[job.id].alive:
            job.items = [i for i in job.items if not (i.id in chosen or i.title in titles or folder.is_finished(i))]
            folder.save(job) if job.items else folder.job_path(job.id).unlink(missing_ok=True)
    return jobs
