"""Submitting jobs through submitit."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from acmap.benchmarks.execution.slurm.cluster import Cluster
from acmap.benchmarks.execution.slurm.squeue import SlurmError
from acmap.benchmarks.execution.supervisor import Seat, supervise
from acmap.benchmarks.jobs import Job
from acmap.benchmarks.output import Folder
from acmap.support.documents import read_stored
from acmap.support.files import digest
from acmap.support.terminal import log, show_messages

_ARRAY_SIZE = 1000  # SLURM's usual MaxArraySize is 1001.
_REPORT_MINUTES = 30


class _Work:
    """What a SLURM job runs. All its progress is on disk, so going on after a time-out is just starting again."""

    def __call__(self, out: str, job_id: str) -> None:
        show_messages()
        log.info("Job %s has CUDA_VISIBLE_DEVICES=%s", job_id, os.environ.get("CUDA_VISIBLE_DEVICES", ""))
        folder = Folder(Path(out))
        job = read_stored(Job, folder.job_path(job_id))
        supervise(folder, [job], [Seat(job.resources.machine.device)])

    def checkpoint(self, out: str, job_id: str) -> submitit.helpers.DelayedSubmission:
        return submitit.helpers.DelayedSubmission(self, out, job_id)


def check_folder(folder: Folder) -> None:
    """SLURM accepts a job whose log path it cannot use, and then fails it without a word."""
    text = str(folder.path)
    if "%" in text or "\\" in text or not text.isprintable():
        raise SlurmError(f"SLURM cannot write logs in {text!r}. Choose an --out without %, \\ or line breaks.")


def submit(folder: Folder, jobs: list[Job], cluster: Cluster) -> None:
    """Submit `jobs` as arrays, and record their SLURM ids."""
    name = f"acmap-{digest(str(folder.path))[:8]}"
    arrays: list[str] = []
    for start in range(0, len(jobs), _ARRAY_SIZE):
        part = jobs[start : start + _ARRAY_SIZE]
        # Each array waits for the one before, so that the limit on parallel jobs holds for the sweep.
        executor = _executor(folder, cluster, name, gpu=True, after=arrays[-1:])
        with _submitting():
            handles = executor.map_array(_Work(), [str(folder.path)] * len(part), [job.id for job in part])
        for job, handle in zip(part, handles, strict=True):
            job.slurm_name, job.slurm_id = name, handle.job_id
            folder.save(job)
        arrays.append(handles[0].job_id.partition("_")[0])
    log.info("Submitted %d job(s) to SLURM as %s.", len(jobs), ", ".join(arrays))


def submit_report(folder: Folder, jobs: list[Job], cluster: Cluster) -> None:
    """A job that builds the report once `jobs` have ended, however they end."""
    name, after = f"{jobs[-1].slurm_name}-report", sorted({j.slurm_id.partition("_")[0] for j in jobs if j.slurm_id})
    build = submitit.helpers.CommandFunction([sys.executable, "-P", "-m", "acmap", "report", str(folder.path)])
    small = cluster.model_copy(update={"cpus": 1, "time": min(cluster.time, _REPORT_MINUTES)})
    for gpu in (False, True):  # Some partitions take no job without a GPU.
        try:
            with _submitting():
                _executor(folder, small, name, gpu=gpu, after=after).submit(build)
            return
        except SlurmError as error:
            refusal = error
    log.warning("%s\nThat was the report's job. Run `acmap report` when the others have ended.", refusal)


def _executor(folder: Folder, cluster: Cluster, name: str, *, gpu: bool, after: list[str]) -> submitit.SlurmExecutor:
    extra = {key: value for key, value in {"requeue": True, **cluster.sbatch}.items() if value is not False}
    names_gpus = cluster.gres or any(key.startswith("gpus") for key in extra)
    options: dict[str, Any] = {
        "job_name": name,
        "partition": cluster.partition,
        "account": cluster.account,
        "qos": cluster.qos,
        "constraint": cluster.constraint,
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
        # Since SLURM 22.05, srun does not inherit the job's CPU count.
        "srun_args": [f"--cpus-per-task={cluster.cpus}"],
    }
    python = f"{shlex.quote(sys.executable)} -P"
    executor = submitit.SlurmExecutor(folder.logs / "slurm", max_num_timeout=cluster.requeues, python=python)
    executor.update_parameters(**{key: value for key, value in options.items() if value is not None})
    return executor


@contextmanager
def _submitting() -> Iterator[None]:
    """Submitting from inside a job must not pass on that job's SLURM variables, only the user's own."""
    own = {
        key: value for key, value in os.environ.items() if key.startswith(("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS"))
    }
    with submitit.helpers.clean_env():
        os.environ.update(own)
        try:
            yield
        except FailedJobError as error:
            raise SlurmError(
                f"SLURM refused the job: {str(error).strip()}\nChange the cluster file or --slurm, and try again."
            ) from None
