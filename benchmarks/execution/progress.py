"""Showing a sweep's progress: a bar with the time remaining, and a line for each run that ends."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from acmap.benchmarks.execution.status import UNKNOWN, RunStatus, job_states, statuses
from acmap.benchmarks.jobs import Job
from acmap.benchmarks.output import Folder
from acmap.support.terminal import log, progress_bars


@contextmanager
def following(folder: Folder, jobs: list[Job], every_seconds: float) -> Iterator[Callable[[], bool]]:
    """Yields a function to call often. It returns whether any of the jobs may still be at work."""
    weights = {item.id: item.weight for job in jobs for item in job.items}
    settled: dict[str, RunStatus] = {}
    started, looked, alive = time.monotonic(), -every_seconds, True

    def look() -> None:
        nonlocal alive
        states = job_states(folder, jobs)
        alive = any(state.alive for state in states.values())
        open_jobs = [job.model_copy(update={"items": [i for i in job.items if i.id not in settled]}) for job in jobs]
        current = statuses(folder, open_jobs, states)
        share = sum(weights[each.item.id] * each.share_done for each in (*settled.values(), *current))
        share /= sum(weights.values())
        for each in current:
            if each.state in ("done", "failed"):
                settled[each.item.id] = each
                left = timedelta(seconds=round((time.monotonic() - started) * (1 - share) / share))
                remaining = f" (about {left} left)" if bars.disable and left else ""
                log.info("[%d/%d] %s: %s%s", len(settled), len(weights), each.state, each.item.title, remaining)
        if all(each.state == "done" for each in settled.values()) or UNKNOWN in states.values():
            alive = alive and len(settled) < len(weights)  # The files say enough, whatever the queue does.
        running = [each for each in current if each.state == "running"]
        doing = f"{running[0].item.title} {running[0].detail}" if len(running) == 1 else f"{len(running)} running"
        bars.update(bar, completed=share, description=doing)

    def tick() -> bool:
        nonlocal looked
        if time.monotonic() - looked >= every_seconds:
            look()
            looked = time.monotonic()
        return alive

    with progress_bars() as bars:
        bar = bars.add_task("Starting", total=1)
        yield tick
        look()
