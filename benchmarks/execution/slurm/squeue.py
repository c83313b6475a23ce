"""Asking SLURM about jobs. It needs no accounting, and never waits long."""

import os
import subprocess
from typing import NamedTuple

from acmap.support.errors import UserError

_TIMEOUT_SECONDS = 15
NO_CONTROLLER = "No SLURM controller answers `scontrol ping`. Use a login node, or pass --cluster local."
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "SPECIAL_EXIT", "TIMEOUT"),
}


class SlurmError(UserError):
    pass


class Queued(NamedTuple):
    state: str
    reason: str

    @property
    def alive(self) -> bool:
        return self.state not in _ENDED


def call(*command: str) -> str:
    # A site's SQUEUE_PARTITION and the like would hide our jobs.
    plain = {key: value for key, value in os.environ.items() if not key.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS, check=False, env=plain)
    except FileNotFoundError:
        raise SlurmError(f"There is no {command[0]} here. Use a login node of the cluster.") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"SLURM did not answer {command[0]} within {_TIMEOUT_SECONDS} s.") from None
    if done.returncode:
        raise SlurmError(f"{command[0]} failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout


def controller_answers() -> bool:
    try:
        return " is UP" in call("scontrol", "ping")
    except SlurmError:
        return False


def own_job_count() -> int:
    """All of this user's jobs, with each task of an array."""
    return len(call("squeue", "-a", "-r", "-h", "-o", "%i", f"--user={os.getuid()}").split())


def queued_jobs(names: set[str]) -> dict[str, Queued]:
    """By job id. SLURM forgets a job some minutes after it ends."""
    if not names:
        return {}
    listing = call("squeue", "-a", "-r", "-h", "-t", "all", "-o", "%i|%T|%r", f"--name={','.join(sorted(names))}")
    rows = [line.strip().split("|", 2) for line in listing.splitlines() if line.count("|") >= 2]
    return {job: Queued(state, reason) for job, state, reason in rows}
