"""Carrying out a plan: what is finished or queued is left alone, and the rest runs here or on SLURM."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any

import torch

from acmap.benchmarks.execution.attempt import attempt
from acmap.benchmarks.execution.cancelling import cancellable
from acmap.benchmarks.execution.progress import following
from acmap.benchmarks.execution.slurm.cluster import Cluster
from acmap.benchmarks.execution.slurm.squeue import Queued, SlurmError
from acmap.benchmarks.execution.status import UNKNOWN, Outcome, RunStatus, job_states, statuses
from acmap.benchmarks.execution.supervisor import Seat, supervise
from acmap.benchmarks.jobs import Item, Job
from acmap.benchmarks.output import Folder, read_all
from acmap.benchmarks.plan import Plan
from acmap.benchmarks.results import Result
from acmap.benchmarks.session import Session
from acmap.engine import devices
from acmap.engine.cache_folder import making_room
from acmap.engine.settings import Encoding
from acmap.methods.base import require_suitable
from acmap.methods.registry import find_method
from acmap.support.documents import read_stored, take, write_stored
from acmap.support.errors import UserError, describe
from acmap.support.terminal import log, progress_bars

_LOCAL_POLL_SECONDS, _SLURM_POLL_SECONDS = 1, 5


def run_here(plan: Plan, folder: Folder) -> Result | RunStatus:
    """A plan of one run, in this process."""
    [item] = plan.items
    failures = sweep_in_this_process(plan, folder, relabel=False).unfinished
    return failures[0] if failures else read_stored(Result, folder.result_path(item))


def sweep_in_this_process(plan: Plan, folder: Folder, *, relabel: bool = True) -> Outcome:
    if not (todo := _unfinished(plan, folder, relabel=relabel)):
        return Outcome()
    session, failures = Session(plan.resources, plan.inputs.datasets), []
    # Last to first, so that the first run's engine stays loaded.
    pairings = {(each.run.backbone.name, each.method_source): each for item in reversed(todo) for each in item.setups}
    for setup in pairings.values():  # A bad backbone or device is the user's mistake, not a failed run.
        require_suitable(find_method(setup.method_source).kind, has_blocks=session.engine(setup).has_blocks)
    with _new_sweep(folder) as sweep:
        jobs = _record_local(plan, todo, folder, sweep)
        with cancellable(folder.cancel_path(sweep)) as check_cancelled:
            for job in jobs:
                for item in job.items:
                    failure = _do_here(folder, job, item, session, check_cancelled)
                    if failure:
                        failures.append(failure)
    if not failures:
        for job in jobs:
            folder.job_path(job.id).unlink(missing_ok=True)
    return Outcome(jobs, failures)


def _do_here(
    folder: Folder, job: Job, item: Item, session: Session, check_cancelled: Callable[[], None]
) -> RunStatus | None:
    errors: list[BaseException] = []

    def on_task(done: int) -> None:
        bars.update(bar, completed=done)
        check_cancelled()

    with folder.lock(item.id), progress_bars() as bars:
        bar = bars.add_task(item.title, total=item.setups[0].tasks)
        attempt(folder, job.id, item, session, on_task, errors.append)
    return RunStatus(item, "failed", describe(errors[0]), folder.log_path(item), error=errors[0]) if errors else None


def sweep_locally(plan: Plan, folder: Folder) -> Outcome:
    if _needs_this_process(plan):
        return sweep_in_this_process(plan, folder)
    if not (todo := _unfinished(plan, folder)):
        return Outcome()
    seats = _seats(plan)
    _prepare(plan, todo)
    with _new_sweep(folder) as sweep:
        jobs = _record_local(plan, todo, folder, sweep)
        log.info("Starting %d run(s) and analyses on %s.", len(todo), ", ".join(seat.device for seat in seats))
        with following(folder, jobs, _LOCAL_POLL_SECONDS) as tick:
            supervise(folder, jobs, seats, tick)
    return Outcome(jobs, [each for each in statuses(folder, jobs) if each.state != "done"])


def sweep_on_slurm(plan: Plan, folder: Folder, cluster: Cluster, *, wait: bool, report: bool) -> Outcome:
    from acmap.benchmarks.execution.slurm import submit  # A local sweep has no need of submitit.

    if _needs_this_process(plan):
        raise UserError("A SLURM job cannot find a class that is only in this process. Give it as FILE.py:Class.")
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
        taken = {each.item.id for each in statuses(folder, alive, states) if each.state not in ("failed", "done")}
        room = submit.room_in_queue(cluster, report=report) if wanted - taken else None
        jobs = _record(plan, [item for item in todo if item.id not in taken], folder, sweep, earlier, states)
        if taken & wanted:
            log.info("%d run(s) and analyses are queued or running already.", len(taken & wanted))
        if jobs:
            submit.submit(folder, jobs, cluster, room)
            if report:
                submit.submit_report(folder, [*alive, *jobs], cluster)
    watched = [job.model_copy(update={"items": [i for i in job.items if i.id in wanted]}) for job in (*alive, *jobs)]
    watched = [job for job in watched if job.items]
    if wait and watched:
        with following(folder, watched, _SLURM_POLL_SECONDS) as still_at_work:
            while still_at_work():
                time.sleep(0.5)
    return Outcome(jobs, [each for each in statuses(folder, watched) if each.state != "done"])


def _needs_this_process(plan: Plan) -> bool:
    sources = {setup.method_source for item in plan.items for setup in item.setups}
    return any(find_method(source).is_at_hand_only for source in sources)


def _unfinished(plan: Plan, folder: Folder, *, relabel: bool = True) -> list[Item]:
    folder.create()
    for item in [*folder.take_up_forced(plan.items), *(item for item in plan.items if item.runs_again)]:
        if not folder.is_locked(item.id):
            folder.remove_checkpoints(item)
    is_finished = {item.id: folder.is_finished(item) for item in plan.items}
    todo = [item for item in plan.items if not is_finished[item.id]]
    _warn_of_reuse([item for item in plan.items if is_finished[item.id] or folder.has_checkpoint(item)])
    if finished := len(plan.items) - len(todo):
        log.info("%d of %d run(s) and analyses are finished already.", finished, len(plan.items))
        _bring_up_to_date(plan, folder, relabel=relabel)
    return todo


def _warn_of_reuse(reused: list[Item]) -> None:
    methods = [find_method(source) for source in {setup.method_source for item in reused for setup in item.setups}]
    if titles := sorted({method.title for method in methods if not method.is_built_in}):
        log.warning(
            "Reusing earlier work of %s, whose files are unchanged. If a data file, an installed package or a module "
            "that it imports by a computed name has changed, pass --force.",
            ", ".join(titles),
        )


def _bring_up_to_date(plan: Plan, folder: Folder, *, relabel: bool) -> None:
    """A new label or grid needs no new run. Nor does going back to earlier code, which is then the latest again."""
    results = {result.id: result for result in read_all(Result, folder.runs)[0]}
    by_age = sorted(results.values(), key=lambda result: result.planned_at)
    latest_code = {result.method.name: (result.method.code, result.method.version) for result in by_age}
    for run in (item.run for item in plan.items if item.id in results and not item.replaces_earlier):
        stored = results[run.id]
        trials = run.trials_with(stored)
        names = {"label": run.label, "caption": run.caption, "trials": trials, "backbone": run.backbone}
        same_names = (stored.label, stored.trials, stored.backbone.label) == (run.label, trials, run.backbone.label)
        changes: dict[str, Any] = names if relabel and not same_names else {}
        if latest_code[run.method.name] != (run.method.code, run.method.version):
            changes["planned_at"] = run.planned_at
        if changes:
            changes["version"] = Result.model_fields["version"].default
            write_stored(folder.runs / f"{run.id}.json", stored.model_copy(update=changes))


def _prepare(plan: Plan, todo: list[Item]) -> None:
    """Find out now, and not on a node, whether the backbones load."""
    from acmap.engine.backbone.build import build_backbone, is_plain_vit  # timm and peft take seconds to import.

    weights = {each.name: each for each in plan.inputs.backbones.values()}
    sources: dict[tuple[str, int], set[str]] = {}
    for setup in (setup for item in todo for setup in item.setups):
        size = take(Encoding, setup.run.protocol).image_size
        sources.setdefault((setup.run.backbone.name, size), set()).add(setup.method_source)
    for (name, size), methods in sources.items():
        has_blocks = is_plain_vit(build_backbone(weights[name], size))
        for source in sorted(methods):
            require_suitable(find_method(source).kind, has_blocks=has_blocks)
    _weigh(plan)


def _weigh(plan: Plan) -> None:
    """Each item's share of the work, for the progress bar."""
    images = {dataset.fingerprint: dataset.counts[1] for dataset in plan.inputs.datasets.values()}
    for group in plan.groups:
        seen = set()
        for item in group:  # A method's later variants usually share the first one's training.
            run, kind = item.run, (item.run.method.name, str(item.run.method.settings.get("lr")))
            epochs = run.method.settings.get("epochs", 0) if item.kind == "run" and kind not in seen else 0
            item.weight = images[run.dataset.fingerprint] * (1 + (epochs if isinstance(epochs, int) else 0))
            seen.add(kind)


def _seats(plan: Plan) -> list[Seat]:
    machine = plan.resources.machine
    device = devices.choose_device(machine.device)
    every_gpu = device.type == "cuda" and device.index is None
    names = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if every_gpu else [str(device)]
    return [Seat(name) for name in names] * machine.jobs_per_device


@contextmanager
def _new_sweep(folder: Folder) -> Iterator[str]:
    sweep = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{uuid.uuid4().hex[:6]}"  # Plan files sort by age.
    with folder.lock(sweep):
        yield sweep


def _record_local(plan: Plan, todo: list[Item], folder: Folder, sweep: str) -> list[Job]:
    with folder.lock("plan"):
        earlier = folder.jobs()
        return _record(plan, todo, folder, sweep, earlier, job_states(folder, earlier))


def _record(
    plan: Plan, todo: list[Item], folder: Folder, sweep: str, earlier: list[Job], states: dict[str, Queued]
) -> list[Job]:
    """Write the new jobs down. Ended ones keep only what is still missing and was not planned anew under its name."""
    chosen, titles = {item.id for item in todo}, {item.title for item in plan.items}
    groups = [items for group in plan.groups if (items := [item for item in group if item.id in chosen])]
    jobs = [
        Job(id=f"{sweep}-{number:05}", sweep=sweep, items=items, resources=plan.resources, folder=str(folder.path))
        for number, items in enumerate(groups)
    ]
    for job in jobs:
        making_room(plan.resources.cache, partial(folder.save, job))
    for job in earlier:
        if not states[job.id].alive:
            job.items = [i for i in job.items if not (i.id in chosen or i.title in titles or folder.is_finished(i))]
            if job.items:
                folder.save(job)
            else:
                folder.job_path(job.id).unlink(missing_ok=True)
    return jobs
