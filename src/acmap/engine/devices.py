"""Choosing a device and what suits it."""

import os
import re
import resource
import sys
from contextlib import suppress
from pathlib import Path

import torch

from acmap.support.errors import UserError
from acmap.support.terminal import log

_MAX_LOADER_WORKERS = 12


def choose_device(name: str) -> torch.device:
    # device_count() also counts GPUs whose driver is too old for this torch.
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "auto" and not gpus and (torch.cuda.device_count() or os.environ.get("SLURM_JOB_GPUS")):
        log.warning("There is a GPU, but torch cannot use it. Check that the driver suits this build of torch.")
    available = {"cuda": gpus, "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    device = torch.device(next(kind for kind, count in available.items() if count) if name == "auto" else name)
    if (device.index or 0) >= available[device.type]:
        raise UserError(f"The device {name!r} is not available here. Use --device auto or --device cpu.")
    return device


def choose_precision(asked: str, device: torch.device) -> str:
    """bf16 only where it is in hardware: emulated, it is several times slower than fp32."""
    fast = asked == "auto" and device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16" if fast else "fp32"


def allocated_cpus() -> int:
    """The job's share of the machine, which os.cpu_count() overstates on a cluster."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    granted = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return min(usable, int(granted)) if granted.isdecimal() else usable


def loader_workers(device: torch.device, sharing: int = 1) -> int:
    """None on a CPU, where they would take cores from the backbone."""
    return 0 if device.type == "cpu" else min(_MAX_LOADER_WORKERS, max(0, allocated_cpus() // sharing - 1))


def take_peak_memory(device: torch.device, host_cache_bytes: int) -> int:
    """The most memory in use since the last call: the GPU's, or else the process's without its cache."""
    if device.type == "cuda":
        peak = torch.cuda.max_memory_allocated(device)
        torch.cuda.reset_peak_memory_stats(device)
        return peak
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    with suppress(OSError):  # Only Linux can start the count again.
        if found := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()):
            peak = int(found[1]) * 1024
        Path("/proc/self/clear_refs").write_text("5")
    return max(0, peak - host_cache_bytes)
