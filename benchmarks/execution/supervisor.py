"""Running jobs in worker processes, so that a crash costs one run and not the sweep. Needs no torch."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from acmap.benchmarks.jobs import Job
from acmap.benchmarks.output import Folder
from acmap.support.terminal import log

START_ANOTHER = 75  # the exit status of a worker that has recorded a failure and no longer trusts itself
_POLL_SECONDS = 0.2


class Seat(NamedTuple):
    """A place for one worker."""

    device: str
    loaders: int | None = None


def supervise(
    folder: Folder, jobs: list[Job], seats: Sequence[Seat], on_tick: Callable[[], object] | None = None
) -> None:
    """Return when every item has been tried, or the sweep is cancelled."""
    for job in jobs:
        for item in job.items:  # A requeued job tries again what its interruption broke.
            if (progress := folder.progress(item)) and progress.state == "failed":
                folder.progress_path(item).unlink(missing_ok=True)
    workers = {seat: _start(folder, jobs, seat) for seat in seats[: len(jobs)]}
    try:
        while workers and not folder.cancel_path(jobs[0].sweep).exists():
            time.sleep(_POLL_SECONDS)
            for seat, worker in list(workers.items()):
                if worker.poll() is not None:
                    _stop(workers.pop(seat))
                    if worker.returncode == START_ANOTHER or (worker.returncode and _blame(folder, jobs, worker)):
                        workers[seat] = _start(folder, jobs, seat)
            if on_tick:
                on_tick()
    finally:
        for worker in workers.values():
            _stop(worker)


def _start(folder: Folder, jobs: list[Job], seat: Seat) -> subprocess.Popen[bytes]:
    # -P, because a `datasets` folder in the working directory would shadow Hugging Face's.
    command = [sys.executable, "-P", "-m", "acmap.benchmarks.execution.worker", str(folder.path), seat.device]
    loaders = "" if seat.loaders is None else str(seat.loaders)
    return subprocess.Popen([*command, loaders, *(job.id for job in jobs)], stdin=subprocess.PIPE, stdout=2)


def _stop(worker: subprocess.Popen[bytes]) -> None:
    worker.kill()
    worker.communicate()


def _blame(folder: Folder, jobs: list[Job], worker: subprocess.Popen[bytes]) -> bool:
    """Mark the item that a dead worker was doing as failed. Only then would a new worker get further."""
    cause = f"The worker ended with status {worker.returncode}"
    with suppress(ValueError):
        cause = f"The worker was killed by {signal.Signals(-worker.returncode).name}"
    if worker.returncode == -signal.SIGKILL:
        cause += ", which often means too little memory"
    for job in jobs:
        for item in job.items:
            progress = folder.progress(item)
            if progress and (progress.job, progress.worker, progress.state) == (job.id, worker.pid, "running"):
                return folder.fail(item, progress, cause, cause)
    log.warning("%s.", cause)
    return False
