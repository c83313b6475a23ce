"""Choosing a device and what suits it."""

import ctypes
import gc
import logging
import os
import platform
import re
import resource
import subprocess
import sys
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

from acmap.support.errors import DeviceError, UserError, describe
from acmap.support.terminal import say_once

_MAX_LOADER_WORKERS = 12
_MAX_PIXEL_BYTES = 5e9  # holds all of ImageNet-R at 224 px
_GRANTED_GPUS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS")


def choose_device(name: str) -> torch.device:
    with warnings.catch_warnings(action="ignore"):
        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not gpus and (name.startswith("cuda") or (name == "auto" and any(map(os.environ.get, _GRANTED_GPUS)))):
        raise DeviceError(f"A GPU was asked for, but is not available to torch. {gpu_advice()}")
    if not gpus and name == "auto" and torch.cuda.device_count():  # It also counts GPUs whose driver is too old.
        say_once(logging.WARNING, f"There is a GPU, but torch cannot use it. {gpu_advice()}")
    available = {"cuda": gpus, "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    device = torch.device(next(kind for kind, count in available.items() if count) if name == "auto" else name)
    if (device.index or 0) >= available[device.type]:
        raise UserError(f"The device {name!r} is not available here. Use --device auto or --device cpu.")
    return device


def usable_device(name: str) -> torch.device:
    """`choose_device`, with an index, once it has computed something: torch also lists GPUs that it has no code for."""
    device = choose_device(name)
    try:
        probe = torch.ones(8, 8, device=device)
        float((probe @ probe).relu().sum())
    except RuntimeError as error:
        advice = "Another process may be filling it." if "memory" in str(error) else gpu_advice()
        raise DeviceError(f"The device {device} does not work ({describe(error)}). {advice}") from None
    return probe.device


def blames_the_device(error: BaseException) -> bool:
    """Also true of a GPU that ran out of memory because other processes hold most of it."""
    if isinstance(error, torch.OutOfMemoryError) and torch.cuda.is_initialized():
        free, total = torch.cuda.mem_get_info()
        return bool(free + torch.cuda.memory_reserved() < total / 8)
    return isinstance(error, DeviceError)


def gpu_advice() -> str:
    cause = f"This torch is built for CUDA {torch.version.cuda}" if torch.version.cuda else "This torch has no CUDA"
    build = "cu126"  # It runs on GPUs back to the P100, and on any driver from 525.
    try:
        query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
        listing = subprocess.run(query, capture_output=True, text=True, timeout=15, check=True).stdout
        name, driver, capability = listing.splitlines()[0].split(", ")
        cause += f", and the GPU is a {name} with driver {driver}"
        if (major := int(driver.partition(".")[0])) < 525:
            build = "cu118"
        elif float(capability) >= 10:
            build = "cu130" if major >= 580 else "cu128"
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        cause += ", and nvidia-smi shows no GPU or no driver"
    command = f"pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/{build}"
    return f"{cause}. For a torch that fits, run `{command}`; to do without the GPU, pass --device cpu."


def has_bf16(device: torch.device) -> bool:
    """In hardware: emulated, it is several times slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and re.search(r"\b(avx512_)?bf16\b", _cpu_info()) is not None


def choose_precision(asked: str, device: torch.device) -> str:
    if asked == "fp32" or not has_bf16(device):
        return "fp32"
    if asked == "auto" and device.type == "cpu":
        say_once(logging.INFO, "This CPU has bf16, so --set precision=fast should be about twice as fast.")
        return "fp32"
    return "bf16"


def synchronise(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif device.type == "mps":
        torch.mps.synchronize()


@cache
def _cpu_info() -> str:
    with suppress(OSError):
        return Path("/proc/cpuinfo").read_text()
    return ""


def processor_name() -> str:
    found = re.search(r"model name\s*: (.+)", _cpu_info())
    return found[1] if found else platform.processor() or platform.machine()


def describe_hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{processor_name()}, {'MPS' if device.type == 'mps' else f'{torch.get_num_threads()} thread(s)'}"


def allocated_cpus() -> int:
    """The job's share of the machine, which os.cpu_count() overstates on a cluster."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    granted = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return min(usable, int(granted)) if granted.isdecimal() else usable


def loader_workers(device: torch.device, sharing: int = 1) -> int:
    """None on a CPU, where they would take cores from the backbone."""
    return 0 if device.type == "cpu" else min(_MAX_LOADER_WORKERS, max(0, allocated_cpus() // sharing - 1))


def pixel_memory(sharing: int = 1) -> float:
    """Bytes for decoded images: a quarter of this worker's share of the job's memory, up to a limit."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for variable, count in (("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", allocated_cpus())):
        if (megabytes := os.environ.get(variable, "")).isdecimal() and int(megabytes):
            memory = min(memory, int(megabytes) * count * 2**20)
    return min(_MAX_PIXEL_BYTES, memory / sharing / 4)


def release_memory() -> None:
    """Give freed memory back to the system, where the C library would keep it."""
    gc.collect()
    with suppress(AttributeError):  # Only glibc has it.
        ctypes.CDLL(None).malloc_trim(0)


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
