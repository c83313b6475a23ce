"""Running jobs in worker processes, so that a crash costs one run and not the sweep. Needs no torch."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from acmap.benchmarks.jobs import Item, Job, Progress
from acmap.benchmarks.output import Folder
from acmap.support.process import considerate_environment
from acmap.support.terminal import log

START_ANOTHER = 75  # the exit status of a worker that has recorded a failure and no longer trusts itself
BAD_DEVICE = 76  # of one whose device cannot work; it has noted why in its item's progress
WORKER_COUNTS = "ACMAP_COMPANY"  # tells a worker how many there are on its device, and on the machine
_POLL_SECONDS = 0.1


class Seat(NamedTuple):
    """A place for one worker."""

    device: str
    loaders: int | None = None


def supervise(
    folder: Folder, jobs: list[Job], seats: Sequence[Seat], on_tick: Callable[[], object] | None = None
) -> None:
    """Return when every item has been tried, or the sweep is cancelled."""
    items = [item for job in jobs for item in job.items]
    for item in items:  # A requeued job tries again what its interruption broke.
        if (progress := folder.progress(item)) and progress.state == "failed":
            folder.progress_path(item).unlink(missing_ok=True)
    seats = seats[: len(items)]
    usable = _WorkerPool(folder, jobs, seats).work(on_tick)
    if len(set(seats)) < len(seats) and any(item.kind == "timing" for item in items):
        # Workers that share a device leave the timings to one alone.
        _WorkerPool(folder, jobs, usable[:1]).work(on_tick)


class _WorkerPool:
    def __init__(self, folder: Folder, jobs: list[Job], seats: Sequence[Seat]) -> None:
        self._folder, self._jobs, self._seats = folder, jobs, dict(enumerate(seats))
        self._workers: dict[int, subprocess.Popen[bytes]] = {}

    def work(self, on_tick: Callable[[], object] | None) -> list[Seat]:
        """Gives the seats whose device works."""
        try:
            self._fill_seats()
            while self._workers and not self._folder.cancel_path(self._jobs[0].sweep).exists():
                time.sleep(_POLL_SECONDS)
                if ended := [number for number, worker in self._workers.items() if worker.poll() is not None]:
                    self._ended(ended[0])
                if on_tick:
                    on_tick()
        finally:
            for worker in self._workers.values():
                _stop(worker)
        return list(self._seats.values())

    def _fill_seats(self) -> None:
        for number in self._seats.keys() - self._workers.keys():
            self._start(number)

    def _start(self, number: int) -> None:
        seat, seats = self._seats[number], list(self._seats.values())
        # -P, because a `datasets` folder in the working directory would shadow Hugging Face's.
        command = [sys.executable, "-P", "-m", "acmap.benchmarks.execution", str(self._folder.path), seat.device]
        command += ["" if seat.loaders is None else str(seat.loaders), *(job.id for job in self._jobs)]
        environment = {**considerate_environment(), WORKER_COUNTS: f"{seats.count(seat)} {len(seats)}"}
        self._workers[number] = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=2, env=environment, process_group=0
        )

    def _ended(self, number: int) -> None:
        worker = self._workers.pop(number)
        _stop(worker)
        left = self._left_running(worker)
        if worker.returncode == BAD_DEVICE:
            self._retire(self._seats[number], left[1].cause if left else "The device does not work.")
            return
        is_on_record = worker.returncode == START_ANOTHER
        if left and not is_on_record:
            item, progress = left
            is_on_record = self._folder.fail(item, progress, _cause(worker), details=_cause(worker))
        if is_on_record:
            self._start(number)  # A new worker passes over the failed item.
        elif worker.returncode:
            log.warning("%s.", _cause(worker))

    def _left_running(self, worker: subprocess.Popen[bytes]) -> tuple[Item, Progress] | None:
        for job in self._jobs:
            for item in job.items:
                progress = self._folder.progress(item)
                if progress and (progress.job, progress.worker, progress.state) == (job.id, worker.pid, "running"):
                    return item, progress
        return None

    def _retire(self, seat: Seat, cause: str) -> None:
        for number in [number for number, each in self._seats.items() if each == seat]:
            del self._seats[number]
            if number in self._workers:
                _stop(self._workers.pop(number))
        if self._seats:
            log.warning("%s is retired, and its jobs go to the others: %s", seat.device, cause)
            self._fill_seats()
            return
        for job in self._jobs:
            for item in job.items:
                if not self._folder.is_finished(item):
                    self._folder.fail(item, Progress(job=job.id), cause, cause)


def _stop(worker: subprocess.Popen[bytes]) -> None:
    """With its loaders, which would go on holding its locks."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(worker.pid, signal.SIGKILL)
    worker.communicate()


def _cause(worker: subprocess.Popen[bytes]) -> str:
    with suppress(ValueError):
        hint = ", which often means too little memory" if worker.returncode == -signal.SIGKILL else ""
        return f"The worker was killed by {signal.Signals(-worker.returncode).name}{hint}"
    return f"The worker ended with status {worker.returncode}"
