"""Seeds that belong to a unit of work, whatever ran before it."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from acmap.support.files import digest


def derive_seed(*parts: int | str) -> int:
    return int(digest(*parts)[:8], 16)


def _accelerator_generator(device: torch.device) -> torch.Generator | None:
    if device.type == "cuda":
        torch.cuda.init()
        return torch.cuda.default_generators[torch.cuda.current_device() if device.index is None else device.index]
    return torch.mps._get_default_mps_generator() if device.type == "mps" else None


def _torch_generators(device: torch.device | None) -> list[torch.Generator]:
    accelerator = _accelerator_generator(device) if device else None
    return [torch.default_generator, accelerator] if accelerator else [torch.default_generator]


def generator_states(device: torch.device | None) -> dict[str, Any]:
    """Of Python's, numpy's and torch's global generators, as numbers and tensors."""
    kind, keys, *position = np.random.get_state(legacy=True)
    return {
        "python": random.getstate(),
        "numpy": [kind, np.asarray(keys).tolist(), *position],
        "torch": [generator.get_state() for generator in _torch_generators(device)],
    }


def set_generator_states(states: dict[str, Any], device: torch.device | None) -> None:
    version, keys, gaussian = states["python"]
    random.setstate((version, tuple(keys), gaussian))
    np.random.set_state(tuple(states["numpy"]))
    for generator, state in zip(_torch_generators(device), states["torch"], strict=True):
        generator.set_state(state)


@contextmanager
def seeded_globals(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed Python's, numpy's and torch's global generators, the device's too, and give the caller's back afterwards."""
    before = generator_states(device)
    random.seed(seed)
    np.random.seed(seed)
    for generator in _torch_generators(device):
        generator.manual_seed(seed)
    try:
        yield
    finally:
        set_generator_states(before, device)
