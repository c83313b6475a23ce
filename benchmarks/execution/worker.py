"""A worker: it does the items of its jobs that no other has."""

import faulthandler
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

import torch
from filelock import Timeout

from acmap.benchmarks.execution.attempt import attempt as attempt
from acmap.benchmarks.execution.attempt import compute as compute
from acmap.benchmarks.execution.supervisor import START_ANOTHER, WORKER_COUNTS
from acmap.benchmarks.jobs import Job, Resources
from acmap.benchmarks.output import Folder
from acmap.benchmarks.session import Session
from acmap.engine import devices
from acmap.support.documents import read_stored
from acmap.support.errors import UserError
from acmap.support.process import leave
from acmap.support.terminal import show_messages


def _work_through(folder: Folder, job: Job, session: Session, *, wait: bool) -> None:
    """Without `wait`, an item that another worker has is passed over."""
    for item in job.items:
        if item.kind == "timing" and session.sharing > 1:
            continue
        with suppress(Timeout), folder.lock(item.id).acquire(blocking=wait):
            failed, machine = attempt(folder, job.id, item, session), session.resources.machine
            # A CUDA error or a dead loader process would fail every later run too.
            if failed and (machine.workers or any(e.device.type != "cpu" for e in session.engines.values())):
                leave(START_ANOTHER)


def _exit_with_supervisor() -> None:
    """The supervisor holds the other end of standard input, so even its SIGKILL leaves no orphan."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2, signal.SIGTTOU):
        signal.signal(number, signal.SIG_IGN)

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        if os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGKILL)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _take_share(resources: Resources, device: str, loaders: str, workers: int) -> Resources:
    """Of the machine's cores and memory."""
    machine = resources.machine
    torch.set_num_threads(max(1, min(torch.get_num_threads(), devices.allocated_cpus() // workers)))
    share = {
        "device": device,
        "pixels_gb": devices.pixel_memory(workers) / 1e9 if machine.pixels_gb is None else machine.pixels_gb,
    }
    with suppress(UserError, RuntimeError):  # The first run says what is wrong with the device.
        chosen = devices.choose_device(device)
        usual = devices.loader_workers(chosen, workers) if machine.workers is None else machine.workers
        share["workers"] = int(loaders) if loaders else usual
        if chosen.type == "cuda" and chosen.index:
            torch.cuda.set_device(chosen)
    return resources.model_copy(update={"machine": machine.model_copy(update=share)})


def main(out: str, device: str, loaders: str, *job_ids: str) -> None:
    _exit_with_supervisor()
    faulthandler.enable()
    show_messages()
    # A saturated softmax leaves gradients below 1e-38, on which Intel CPUs are four times slower. Threads inherit this.
    torch.set_flush_denormal(True)
    folder, (sharing, workers) = Folder(Path(out)), map(int, os.environ.get(WORKER_COUNTS, "1 1").split())
    jobs = [read_stored(Job, folder.job_path(job_id)) for job_id in job_ids]
    session = Session(_take_share(jobs[0].resources, device, loaders, workers), sharing=sharing)
    for job in jobs:  # Whole jobs first, whose items share work.
        with suppress(Timeout), folder.lock(job.id).acquire(blocking=False):
            _work_through(folder, job, session, wait=False)
    for wait in (False, True):  # Then what other workers have not begun; last, what they or other sweeps are doing.
        for job in jobs:
            _work_through(folder, job, session, wait=wait)
