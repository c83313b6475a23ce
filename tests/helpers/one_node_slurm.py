"""A real SLURM with one node and two make-believe GPUs, on loopback."""

import getpass
import ipaddress
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from commands import wait_until

_SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin"
# The scheduler's waits are cut short; by default a requeue alone takes two minutes.
_CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge.sock,cred_expire=5
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
KillWait=2
MailProg=/bin/true
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000 Gres=gpu:2
PartitionName=main Nodes=localhost Default=YES MaxTime=INFINITE State=UP
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.strip()


def queue_is_empty():
    return not slurm("squeue", "-h")


def _free_ports():
    with socket.socket() as first, socket.socket() as second:
        for each in (first, second):
            each.bind(("127.0.0.1", 0))
        return first.getsockname()[1], second.getsockname()[1]


@contextmanager
def _daemon(home, name, *arguments):
    with (home / f"{name}.log").open("w") as log:
        process = subprocess.Popen([shutil.which(name, path=_SEARCH_PATH), *arguments], stdout=log, stderr=log)
    try:
        yield
    finally:
        process.terminate()
        process.wait(60)


def _require_slurm():
    for name in ("slurmctld", "slurmd", "munged", "sbatch"):
        if not shutil.which(name, path=_SEARCH_PATH):
            pytest.skip(f"needs {name} (Debian packages: slurmctld slurmd slurm-client munge)")
    # The daemons listen on whatever the host's name resolves to.
    try:
        address = socket.gethostbyname(socket.gethostname())
    except OSError:
        address = None
    if address is None or ipaddress.ip_address(address) != ipaddress.ip_address("127.0.0.1"):
        pytest.skip("the host's name must resolve to 127.0.0.1; try under `unshare -u` with `hostname localhost`")


@contextmanager
def one_node_slurm():
    _require_slurm()
    with ExitStack() as stack:
        # munged needs a short path, below folders that everyone can enter.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp")))
        home.chmod(0o755)
        for name in ("state", "spool"):
            (home / name).mkdir()
        (home / "slurm.conf").write_text(_CONFIGURATION.format(home=home, user=getpass.getuser(), ports=_free_ports()))
        (home / "gpu0").symlink_to("/dev/null")
        (home / "gpu1").symlink_to("/dev/zero")
        (home / "gres.conf").write_text(f"Name=gpu File={home}/gpu[0-1]\n")
        (home / "munge.key").write_bytes(os.urandom(128))
        (home / "munge.key").chmod(0o600)
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", str(home / "slurm.conf"))
        files = {"key-file": "munge.key", "socket": "munge.sock", "pid-file": "munged.pid", "seed-file": "munged.seed"}
        stack.enter_context(_daemon(home, "munged", "-F", *(f"--{key}={home / name}" for key, name in files.items())))
        wait_until((home / "munge.sock").exists, 30)
        stack.enter_context(_daemon(home, "slurmctld", "-D"))
        stack.enter_context(_daemon(home, "slurmd", "-D", "-N", "localhost"))
        wait_until(lambda: slurm("sinfo", "-h", "-o", "%t") == "idle", 60)
        try:
            yield
        finally:
            slurm("scancel", "--me")
            wait_until(queue_is_empty, 60)
