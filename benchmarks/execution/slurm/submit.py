"""Submitting jobs through submitit."""

import math
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

import submitit
from submitit.core.utils import FailedJobError, UncompletedJobError

from acmap.benchmarks.execution.slurm.cluster import Cluster
from acmap.benchmarks.execution.slurm.squeue import (
    NO_CONTROLLER,
    SlurmError,
    call,
    controller_answers,
    own_job_count,
    queued_jobs,
)
from acmap.benchmarks.execution.supervisor import Seat, supervise
from acmap.benchmarks.jobs import Job
from acmap.benchmarks.output import Folder
from acmap.support.documents import read_stored
from acmap.support.errors import describe
from acmap.support.terminal import log, show_messages

_ARRAY_SIZE = 1000  # SLURM's usual MaxArraySize is 1001.
Answer = TypeVar("Answer")
_SHORT_MINUTES = 30
# sbatch lets SBATCH_NAME beat a script's options. These are the names that are not just the option's, by our key.
_VARIABLES = {
    "time": ["TIMELIMIT"],
    "memory": ["MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU"],
    "cpus": ["CPUS_PER_TASK", "CPUS_PER_GPU"],
    **dict.fromkeys(("gpus", "gres"), ("GRES", "GPUS", "GPUS_PER_NODE", "GPUS_PER_TASK")),
}
_ALWAYS_OURS = ("JOB_NAME", "ARRAY_INX", "OUTPUT", "ERROR", "OPEN_MODE", "SIGNAL", "WAIT", "NO_REQUEUE")


class _Work:
    """What a SLURM job runs. All its progress is on disk, so going on after a time-out is just starting again."""

    def __call__(self, out: str, job_ids: str) -> None:
        show_messages()
        log.info("Job %s has CUDA_VISIBLE_DEVICES=%s", job_ids, os.environ.get("CUDA_VISIBLE_DEVICES", ""))
        folder = Folder(Path(out))
        jobs = [read_stored(Job, folder.job_path(each)) for each in job_ids.split()]
        machine = jobs[0].resources.machine
        supervise(folder, jobs, [Seat(machine.device)] * machine.jobs_per_device)

    def checkpoint(self, out: str, job_ids: str) -> submitit.helpers.DelayedSubmission:
        return submitit.helpers.DelayedSubmission(self, out, job_ids)


def check_folder(folder: Folder) -> None:
    """SLURM accepts a job whose log path it cannot use, and then fails it without a word."""
    text = str(folder.path)
    if "%" in text or "\\" in text or not text.isprintable():
        raise SlurmError(f"SLURM cannot write logs in {text!r}. Choose an --out without %, \\ or line breaks.")


def slurm_job_count(jobs: int, per_device: int, room: int | None) -> int:
    """A SLURM job takes as many of ours as share a device, and more if only `room` may be queued."""
    return min(math.ceil(jobs / per_device), room or jobs)


def room_in_queue(cluster: Cluster, *, report: bool) -> int | None:
    if cluster.max_queued is None:
        return None
    if (room := cluster.max_queued - own_job_count()) < 1:
        raise SlurmError(f"You have max_queued = {cluster.max_queued} jobs in the queue already. Try again later.")
    return max(1, room - report)


def script(folder: Folder, cluster: Cluster, count: int) -> str:
    """What sbatch would be given for so many jobs. It needs no SLURM."""
    executor: Any = _executor(folder, cluster, folder.slurm_name, gpu=True, after=[])
    executor.parameters["map_count"] = min(count, _ARRAY_SIZE) if count > 1 else None
    return str(executor._make_submission_file_text(executor._submitit_command_str, ""))


def submit(folder: Folder, jobs: list[Job], cluster: Cluster, room: int | None = None) -> None:
    """Submit `jobs` as arrays, and record their SLURM ids."""
    count = slurm_job_count(len(jobs), jobs[0].resources.machine.jobs_per_device, room)
    bundles, name = [jobs[first::count] for first in range(count)], folder.slurm_name
    arrays: list[str] = []
    for start in range(0, len(bundles), _ARRAY_SIZE):
        part = bundles[start : start + _ARRAY_SIZE]
        # Each array waits for the one before, so that the limit on parallel jobs holds for the sweep.
        executor = _executor(folder, cluster, name, gpu=True, after=arrays[-1:])
        with _submitting(cluster):
            ids = [" ".join(job.id for job in together) for together in part]
            handles = executor.map_array(_Work(), [str(folder.path)] * len(part), ids)
        for together, handle in zip(part, handles, strict=True):
            for job in together:
                job.slurm_name, job.slurm_id = name, handle.job_id
                folder.save(job)
        arrays.append(handles[0].job_id.partition("_")[0])
    log.info("Submitted %d job(s) to SLURM as %s.", len(bundles), ", ".join(arrays))


def submit_report(folder: Folder, jobs: list[Job], cluster: Cluster) -> None:
    """A job that builds the report once `jobs` have ended, however they end."""
    name, after = f"{jobs[-1].slurm_name}-report", sorted({j.slurm_id.partition("_")[0] for j in jobs if j.slurm_id})
    build = submitit.helpers.CommandFunction([sys.executable, "-P", "-m", "acmap", "report", str(folder.path)])
    small = cluster.model_copy(update={"cpus": 1, "time": min(cluster.time, _SHORT_MINUTES)})
    for gpu in (False, True):  # Some partitions take no job without a GPU.
        try:
            with _submitting(small):
                _executor(folder, small, name, gpu=gpu, after=after).submit(build)
            return
        except SlurmError as error:
            refusal = error
    log.warning("%s\nThat was the report's job. Run `acmap report` when the others have ended.", refusal)


def run_on_a_node(folder: Folder, cluster: Cluster, arguments: list[str]) -> int:
    """Wait for an acmap command to run as a job, print what it printed, and give its exit status."""
    command = [sys.executable, "-P", "-m", "acmap", *arguments]
    ended = call_on_a_node(folder, cluster, partial(subprocess.run, command, capture_output=True, text=True))
    print(ended.stderr, end="", file=sys.stderr)
    print(ended.stdout, end="")
    return int(ended.returncode)


def call_on_a_node(folder: Folder, cluster: Cluster, function: Callable[[], Answer]) -> Answer:
    """Wait for a short job, and give what it returned."""
    check_folder(folder)
    if not controller_answers():
        raise SlurmError(NO_CONTROLLER)
    name, short = f"{folder.slurm_name}-once", cluster.model_copy(update={"time": min(cluster.time, _SHORT_MINUTES)})
    with _submitting(short):
        job = _executor(folder, short, name, gpu=True, after=[]).submit(function)
    log.info("Waiting for SLURM job %s. Its log will be %s", job.job_id, job.paths.stderr)
    try:
        while (queued := queued_jobs({name}).get(job.job_id)) and queued.alive and not job.paths.result_pickle.exists():
            time.sleep(1)
    except KeyboardInterrupt:
        call("scancel", job.job_id)
        raise
    if not job.paths.result_pickle.exists():
        raise SlurmError(f"Job {job.job_id} ended without an answer. See {job.paths.stderr}")
    try:
        answer: Answer = job.result()
    except UncompletedJobError as error:
        raise SlurmError(f"Job {job.job_id} failed ({describe(error)}). See {job.paths.stderr}") from None
    return answer


def _executor(folder: Folder, cluster: Cluster, name: str, *, gpu: bool, after: list[str]) -> submitit.SlurmExecutor:
    # Without srun there is no step to signal, so the signal goes to the script, which Python has replaced.
    own = {
        "requeue": True,
        "ntasks": cluster.ntasks,
        "signal": None if cluster.use_srun else f"B:USR2@{cluster.signal_seconds}",
    }
    extra = {key: value for key, value in {**own, **cluster.sbatch}.items() if value not in (None, False)}
    names_gpus = cluster.gres or any(key.startswith("gpus") for key in extra)
    options: dict[str, Any] = {
        "job_name": name,
        "partition": cluster.partition,
        "account": cluster.account,
        "qos": cluster.qos,
        "constraint": cluster.constraint,
        "wckey": None if "wckey" in extra else cluster.wckey,  # None also keeps out submitit's own.
        "use_srun": cluster.use_srun,
        "time": cluster.time,
        "cpus_per_task": cluster.cpus,
        "mem": None if any(key.startswith("mem-per") for key in extra) else cluster.memory,
        "gres": cluster.gres if gpu else None,
        "gpus_per_node": cluster.gpus if gpu and cluster.gpus and not names_gpus else None,
        "array_parallelism": cluster.max_parallel,
        "signal_delay_s": cluster.signal_seconds,
        "dependency": f"afterany:{':'.join(after)}" if after else None,
        "setup": cluster.setup,
        "additional_parameters": {key: value for key, value in extra.items() if gpu or "gpu" not in key},
        # Since SLURM 22.05, srun does not inherit the job's CPU count. It does inherit a site's --export=NONE.
        "srun_args": [f"--cpus-per-task={cluster.cpus}", "--export=ALL"],
    }
    python = f"{'' if cluster.use_srun else 'exec '}{shlex.quote(sys.executable)} -P"
    with _without_needing_srun():
        executor = submitit.SlurmExecutor(folder.logs / "slurm", max_num_timeout=cluster.requeues, python=python)
    executor.update_parameters(**options)
    return executor


def _without_needing_srun() -> AbstractContextManager[object]:
    return patch.object(submitit.SlurmExecutor, "affinity", return_value=2)


@contextmanager
def _submitting(cluster: Cluster) -> Iterator[None]:
    """The variables of a job that submits are not passed on, nor any that would beat what the cluster file states."""
    stated = (*cluster.model_fields_set, *cluster.sbatch)
    names = [name for key in stated for name in _VARIABLES.get(key, [key.upper().replace("-", "_")])]
    beaten = {f"SBATCH_{name}" for name in (*names, *_ALWAYS_OURS)}
    own = ("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS")
    kept = {key: value for key, value in os.environ.items() if key.startswith(own) and key not in beaten}
    with submitit.helpers.clean_env(), _without_needing_srun():
        os.environ.update(kept)
        try:
            yield
        except FailedJobError as error:
            reason = str(error).strip()
            key = " The key max_queued is for such a limit." if "MaxSubmit" in reason else ""
            way_out = f"Change the cluster file or --slurm, and try again.{key}"
            raise SlurmError(f"SLURM refused the job: {reason}\n{way_out}") from None
